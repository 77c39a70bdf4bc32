//! What is known of an account, and reading it from the AWS CLI's output.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    catalogue::{BUILT_IN, InstanceType},
    documents::{Activity, Asg, Launch, TemplateRef, items, number},
};

/// An answer, or why there is none and the fix.
pub(crate) type Answer<T> = Result<T, String>;

#[derive(Default)]
pub struct Inventory {
    pub(crate) groups: BTreeMap<String, Asg>,
    pub(crate) templates: BTreeMap<TemplateRef, Answer<Launch>>,
    pub(crate) configurations: BTreeMap<String, Answer<Launch>>,
    pub(crate) types: BTreeMap<String, Answer<InstanceType>>,
    /// By cluster and name.
    pub(crate) nodegroups: BTreeMap<(String, String), Answer<Value>>,
    /// Those of them that the role may not read, or that EKS has long failed to answer for.
    pub(crate) unavailable: BTreeSet<(String, String)>,
    pub(crate) activities: BTreeMap<String, Answer<Vec<Activity>>>,
    /// By group: the status of an instance refresh.
    pub(crate) refreshes: BTreeMap<String, Answer<String>>,
    /// By group: why its warm pool could not be read.
    pub(crate) unread_warm_pools: BTreeMap<String, String>,
    /// From files, where a group's `$Latest` or `$Default` is yet to be looked up.
    template_versions: Vec<(Value, Launch)>,
    /// The name of each group that was read twice with different content. The later one stands.
    pub conflicts: Vec<String>,
    /// From `--ignore-group-scale-in-protection`.
    pub ignores_group_protection: bool,
}

impl Inventory {
    /// The top-level keys of the commands' output that [`read`](Self::read) understands.
    pub const KEYS: [&str; 7] = [
        "AutoScalingGroups",
        "LaunchConfigurations",
        "Activities",
        "LaunchTemplateVersions",
        "InstanceTypes",
        "InstanceRefreshes",
        "nodegroup",
    ];

    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    pub fn read(&mut self, document: &Value) -> Result<(), String> {
        for key in Self::KEYS[..6].iter().filter(|key| document.get(key).is_some()) {
            let entries = document[key]
                .as_array()
                .ok_or_else(|| format!("{key} is not a list; save the command's output unedited"))?;
            for (index, entry) in entries.iter().enumerate() {
                self.read_entry(key, entry)
                    .map_err(|why| format!("{key}[{index}]: {why}; save the command's output unedited"))?;
            }
        }
        if let Some(nodegroup) = document.get("nodegroup") {
            let name = |field: &str| {
                nodegroup[field].as_str().map(String::from).ok_or_else(|| format!("nodegroup has no {field}"))
            };
            let used = ["nodegroupName", "status", "amiType", "capacityType", "diskSize", "labels", "taints", "tags"];
            let kept: serde_json::Map<_, _> =
                used.into_iter().map(|field| (field.into(), nodegroup[field].clone())).collect();
            self.nodegroups.insert((name("clusterName")?, name("nodegroupName")?), Ok(kept.into()));
        }
        Ok(())
    }

    fn read_entry(&mut self, key: &str, entry: &Value) -> Result<(), String> {
        match key {
            "AutoScalingGroups" => {
                let group: Asg = serde_path_to_error::deserialize(entry).map_err(|error| error.to_string())?;
                let name = group.auto_scaling_group_name.clone();
                if self.groups.insert(name.clone(), group.clone()).is_some_and(|earlier| earlier != group) {
                    self.conflicts.push(format!("group {name}"));
                }
            }
            "LaunchConfigurations" => {
                let name = entry["LaunchConfigurationName"].as_str().ok_or("it has no LaunchConfigurationName")?;
                self.configurations.insert(name.into(), Ok(Launch::read(name.into(), entry)));
            }
            "Activities" => {
                let activity = Activity::deserialize(entry).map_err(|error| error.to_string())?;
                let of_group =
                    self.activities.entry(activity.auto_scaling_group_name.clone()).or_insert(Ok(Vec::new()));
                of_group.iter_mut().for_each(|activities| activities.push(activity.clone()));
            }
            "InstanceRefreshes" => {
                let field = |name: &str| entry[name].as_str().map(String::from).ok_or(format!("it has no {name}"));
                // The latest comes first.
                self.refreshes.entry(field("AutoScalingGroupName")?).or_insert(Ok(field("Status")?));
            }
            "LaunchTemplateVersions" => {
                let head = json!([
                    entry["LaunchTemplateId"],
                    entry["LaunchTemplateName"],
                    entry["VersionNumber"],
                    entry["DefaultVersion"]
                ]);
                self.template_versions.push((head, Launch::of_template_version(entry)));
            }
            _ => {
                let kind = InstanceType::read(entry).ok_or("it lacks its name, vCPUs, memory or network limits")?;
                self.types.insert(kind.name.clone(), Ok(kind));
            }
        }
        Ok(())
    }

    pub(crate) fn template(&self, wanted: &TemplateRef) -> Answer<&Launch> {
        if let Some(answer) = self.templates.get(wanted) {
            return answer.as_ref().map_err(Clone::clone);
        }
        let is_named = |head: &Value| match &wanted.launch_template_id {
            Some(id) => head[0] == **id,
            None => head[1].as_str() == wanted.launch_template_name.as_deref(),
        };
        let version = wanted.version.as_deref().filter(|version| !version.is_empty()).unwrap_or("$Default");
        let is_version = |head: &Value| match version {
            "$Latest" => true,
            "$Default" => head[3] == true,
            exact => number(&head[2]) == exact.parse().ok(),
        };
        let found = self.template_versions.iter().filter(|(head, _)| is_named(head) && is_version(head));
        found.max_by_key(|(head, _)| number(&head[2])).map(|(_, launch)| launch).ok_or_else(|| {
            let name = wanted.launch_template_id.as_ref().or(wanted.launch_template_name.as_ref()).map_or("", String::as_str);
            format!("version {version} of launch template {name} is not in the files; add the output of `aws ec2 describe-launch-template-versions`")
        })
    }

    pub(crate) fn instance_type(&self, name: &str) -> Answer<&InstanceType> {
        match (self.types.get(name), BUILT_IN.get(name)) {
            (Some(Ok(known)), _) | (_, Some(known)) => Ok(known),
            (Some(Err(why)), _) => Err(format!("instance type {name} is unknown: {why}")),
            (None, None) => Err(format!(
                "instance type {name} is unknown; add the output of `aws ec2 describe-instance-types --instance-types {name}`"
            )),
        }
    }

    /// The architecture of a group that picks its types by attributes. Its image decides, and that is not read.
    pub(crate) fn likely_arch(&self, group: &Asg, requirements: &Value, ami_type: &str) -> Option<&str> {
        let makers = items(&requirements["CpuManufacturers"]);
        let graviton = makers.iter().filter(|maker| *maker == "amazon-web-services").count();
        let running = group.instances.iter().find_map(|instance| self.instance_type(&instance.instance_type).ok());
        let tagged = group.tag("k8s.io/cluster-autoscaler/node-template/label/kubernetes.io/arch");
        match tagged.or(running.map(|kind| kind.arch.as_str())) {
            Some(arch) => Some(if arch == "arm64" { "arm64" } else { "amd64" }),
            None if ami_type.contains("ARM_64") || (graviton > 0 && graviton == makers.len()) => Some("arm64"),
            None if ami_type.contains("x86_64") || (graviton == 0 && !makers.is_empty()) => Some("amd64"),
            None => None,
        }
    }
}
