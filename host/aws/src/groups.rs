//! Auto Scaling groups as the model's groups. Whatever is wrong with one costs only that one.

use std::collections::BTreeSet;

use concertina_core::model::*;
use serde_json::Value;

use crate::{
    Discovery, Inventory,
    catalogue::{BUILT_IN, InstanceType},
    documents::{Activity, Asg, AsgInstance, Launch, number},
    inventory::Answer,
    machine::machine,
};

const ENABLED_TAG: &str = "k8s.io/cluster-autoscaler/enabled";
/// The root volume of EKS's images.
const DEFAULT_DISK_GIB: i64 = 20;
const REFRESHING: [&str; 5] = ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"];
const BALANCING_IGNORES: [&str; 12] = [
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "beta.kubernetes.io/fluentd-ds-ready",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/nodegroup-image",
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
    "k8s.amazonaws.com/eniConfig",
    "kops.k8s.io/instancegroup",
    "lifecycle",
    "topology.ebs.csi.aws.com/zone",
    "topology.k8s.aws/zone-id",
];

impl Inventory {
    /// Every group but those that opt out.
    pub fn groups(&self, discovery: &Discovery) -> Vec<Group> {
        let group = |asg: &Asg| match self.ignores_group_protection {
            true => self.group(&asg.clone().without_group_protection(), discovery),
            false => self.group(asg, discovery),
        };
        self.groups.values().filter_map(group).collect()
    }

    fn spot_share(&self, asg: &Asg, nodegroup: &Value) -> SpotShare {
        let distribution = asg.mixed_instances_policy.as_ref().map(|policy| &policy.instances_distribution);
        match distribution.and_then(|it| it.on_demand_percentage_above_base_capacity) {
            _ if nodegroup["capacityType"] == "SPOT" || self.launch_of(asg).is_ok_and(|it| it.is_spot) => {
                SpotShare::All
            }
            Some(0) => SpotShare::All,
            Some(1..100) => SpotShare::Some,
            _ => SpotShare::None,
        }
    }

    fn group(&self, asg: &Asg, discovery: &Discovery) -> Option<Group> {
        let described = asg.nodegroup().and_then(|key| self.nodegroups.get(&key));
        let nodegroup = described.and_then(|answer| answer.as_ref().ok()).unwrap_or(&Value::Null);
        if opts_out(asg, nodegroup) {
            return None;
        }
        let mut zones: Vec<Zone> = asg.availability_zones.iter().map(|name| zone(name)).collect();
        zones.sort_by(|a, b| a.name.cmp(&b.name));
        let mut group = Group {
            name: asg.auto_scaling_group_name.clone(),
            id: asg.auto_scaling_group_name.clone(),
            provider: crate::NAME.into(),
            aliases: asg.nodegroup().map(|(_, name)| name).into_iter().collect(),
            target: asg.desired_capacity,
            bounds: Some((asg.min_size, asg.max_size)),
            cloud_min: asg.min_size,
            cloud_max: Some(asg.max_size),
            zones,
            balances_zones: true,
            shows_deletions: true,
            rebalances_zones: asg.availability_zones.len() > 1 && !is_suspended(asg, "AZRebalance"),
            replaces_interrupted: asg.capacity_rebalance && !is_suspended(asg, "Launch"),
            spot: self.spot_share(asg, nodegroup),
            instances: asg.instances.iter().map(|listed| instance(listed, asg)).collect(),
            tags: asg.tags.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect(),
            balancing_ignores: BALANCING_IGNORES.map(Sym::from).into(),
            frozen: why_frozen(asg, nodegroup),
            cannot_shrink: why_not_shrunk(nodegroup),
            ..Group::default()
        };
        group.discovered = discovery.matches(&group.tags);
        match (described, group.aliases.first()) {
            (Some(Ok(nodegroup)), _) => {
                group.documents.insert("eks-nodegroup".into(), nodegroup.to_string());
                group.tags.extend(nodegroup["tags"][PRICE_TAG].as_str().map(|price| (PRICE_TAG.into(), price.into())));
            }
            (Some(Err(why)), _) if asg.nodegroup().is_some_and(|key| self.unavailable.contains(&key)) => {
                group.warnings.push(format!("its nodes and tags stand in for its EKS node group: {why}"));
            }
            // It may opt the group out, or be in an update.
            (Some(Err(why)), _) => group.undescribed = Some(format!("its EKS node group cannot be read: {why}")),
            (None, Some(name)) => group.warnings.push(format!(
                "the labels and taints of its EKS node group are unknown; add the output of `aws eks describe-nodegroup --nodegroup-name {name}`"
            )),
            (None, None) => {}
        }
        if asg.new_instances_protected_from_scale_in && !self.ignores_group_protection {
            group.warnings.push(
                "it protects all new instances from scale-in, so none is removed; to remove them all the same, pass \
                 --ignore-group-scale-in-protection"
                    .into(),
            );
        }
        if is_weighted(asg) {
            group.target = group.live_instances().count() as u32;
        }
        if let Err(why) = self.add_machines(&mut group, asg, nodegroup) {
            group.machines.clear();
            group.cannot_grow = Some(why);
        }
        if is_suspended(asg, "Launch") {
            group.cannot_grow =
                Some("its Launch process is suspended; resume it with `aws autoscaling resume-processes`".into());
        }
        match self.refreshes.get(&group.name) {
            Some(Ok(status)) if REFRESHING.contains(&status.as_str()) => {
                group.cannot_shrink.get_or_insert(format!("its instance refresh is {status}"));
            }
            Some(Err(why)) => group.warnings.push(format!("its renewal would not wait for an instance refresh: {why}")),
            _ => {}
        }
        if let Some(why) = self.unread_warm_pools.get(&group.name) {
            group.warnings.push(format!("the Nodes of its warm pool will count as unready: {why}"));
        }
        match self.activities.get(&group.name) {
            Some(Ok(activities)) => (group.launch_error, group.launching) = read_activities(activities),
            Some(Err(why)) => group.warnings.push(format!("a failed launch will show only as a timeout: {why}")),
            None => {}
        }
        Some(group)
    }

    pub(crate) fn launch_of(&self, asg: &Asg) -> Answer<&Launch> {
        match (asg.template(), &asg.launch_configuration_name) {
            (Some(template), _) => self.template(template),
            (None, Some(name)) => self.configurations.get(name).map_or_else(
                || Err(format!("launch configuration {name} is not in the files; add the output of `aws autoscaling describe-launch-configurations`")),
                |answer| answer.as_ref().map_err(Clone::clone),
            ),
            (None, None) => Err("it has neither a launch template nor a launch configuration".into()),
        }
    }

    fn add_machines(&self, group: &mut Group, asg: &Asg, nodegroup: &Value) -> Answer<()> {
        let ami_type = nodegroup["amiType"].as_str().unwrap_or_default();
        let base = self.launch_of(asg);
        // Overrides or instances name the types, and nodes show the rest.
        let unread = Launch::default();
        let running = asg.instances.iter().map(|instance| &instance.instance_type).filter(|name| !name.is_empty());
        let running: BTreeSet<&String> = running.collect();
        let base = match base {
            Err(why) if !asg.overrides().is_empty() || !running.is_empty() => {
                group.warnings.push(format!("its disk size is a guess: {why}"));
                group.instances.iter_mut().for_each(|instance| instance.launch_config.clear());
                &unread
            }
            base => base?,
        };
        group.launch_config.clone_from(&base.identity);
        // What `$Latest` stands for is read only now and then, so an instance can be ahead of it.
        if asg.template().is_some_and(|template| template.version.as_deref() == Some("$Latest")) {
            let version =
                |config: &str| config.rsplit_once(':').map(|(id, it)| (id.to_owned(), it.parse::<u64>().ok()));
            let is_ahead =
                |own: &str| version(own).zip(version(&base.identity)).is_some_and(|(a, b)| a.0 == b.0 && a.1 > b.1);
            for instance in group.instances.iter_mut().filter(|it| is_ahead(&it.launch_config)) {
                instance.launch_config.clear();
            }
        }
        let mut choices = Vec::new();
        for choice in asg.overrides() {
            let own = choice.launch_template_specification.as_ref().filter(|_| *base != unread);
            let launch = own.map_or(Ok(base), |own| self.template(own))?;
            choices.push((choice.instance_type.as_ref(), choice.instance_requirements.as_ref(), launch));
        }
        if choices.is_empty() && *base == unread {
            choices.extend(running.into_iter().map(|name| (Some(name), None, base)));
        } else if choices.is_empty() {
            choices.push((base.instance_type.as_ref(), base.requirements.as_ref(), base));
        }
        for (name, requirements, launch) in choices {
            let kinds: Vec<&InstanceType> = match (name, requirements) {
                (Some(name), _) => vec![self.instance_type(name)?],
                (None, Some(requirements)) => {
                    let arch = self.likely_arch(asg, requirements, ami_type).unwrap_or_else(|| {
                        group.warnings.push(
                            "it is taken to be amd64; state it in the node-template tag label/kubernetes.io/arch"
                                .into(),
                        );
                        "amd64"
                    });
                    BUILT_IN.values().filter(|kind| kind.arch == arch && kind.meets(requirements)).collect()
                }
                (None, None) => Vec::new(),
            };
            let disk = disk_gib(launch, ami_type).or(number(&nodegroup["diskSize"])).unwrap_or(DEFAULT_DISK_GIB);
            let eks_sets_pods = ami_type.starts_with("AL2") || ami_type.starts_with("BOTTLEROCKET");
            group.machines.extend(kinds.into_iter().map(|kind| machine(kind, launch, disk, eks_sets_pods)));
        }
        let gpus = || group.machines.iter().map(|machine| machine.capacity.gpu().map(|(resource, _)| resource));
        if let Some(resource) = gpus().flatten().next().filter(|first| gpus().any(|other| other != Some(first))) {
            group.warnings.push(format!(
                "only some of its instance types have {resource}, so it promises none; allow only such types"
            ));
        }
        if group.machines.is_empty() {
            Err("it names no instance type, and no known type meets its requirements".into())
        } else {
            Ok(())
        }
    }
}

pub(crate) fn opts_out(asg: &Asg, nodegroup: &Value) -> bool {
    [asg.tag(ENABLED_TAG), nodegroup["tags"][ENABLED_TAG].as_str()]
        .into_iter()
        .flatten()
        .any(|value| value.trim().eq_ignore_ascii_case("false"))
}

fn is_suspended(asg: &Asg, process: &str) -> bool {
    asg.suspended_processes.iter().any(|suspended| suspended.process_name == process)
}

fn is_weighted(asg: &Asg) -> bool {
    asg.desired_capacity_type.as_deref().is_some_and(|unit| unit != "units")
        || asg.overrides().iter().any(|choice| choice.weighted_capacity.as_deref().is_some_and(|weight| weight != "1"))
}

pub(crate) fn why_frozen(asg: &Asg, nodegroup: &Value) -> Option<String> {
    match nodegroup["status"].as_str() {
        _ if is_weighted(asg) => Some(
            "its desired capacity is not a count of nodes; remove its weights, or set its capacity type to units"
                .into(),
        ),
        _ if asg.status.as_ref().is_some_and(|status| !status.is_empty()) => Some("it is being deleted".into()),
        Some(status @ ("CREATING" | "DELETING")) => {
            Some(format!("its EKS node group is {status}, and EKS sets its size until that ends"))
        }
        _ => None,
    }
}

/// EKS expects the group to grow during an update, and picks the nodes that go.
pub(crate) fn why_not_shrunk(nodegroup: &Value) -> Option<String> {
    (nodegroup["status"] == "UPDATING").then(|| "its EKS node group is UPDATING".into())
}

/// The volume that pods use: the root one, or Bottlerocket's second.
fn disk_gib(launch: &Launch, ami_type: &str) -> Option<i64> {
    let size =
        |names: &[&str]| launch.disks.iter().find(|(device, _)| names.contains(&device.as_str())).map(|(_, gib)| *gib);
    let (root, second) = (size(&["/dev/xvda", "/dev/sda1"]), size(&["/dev/xvdb"]));
    if ami_type.starts_with("BOTTLEROCKET") || (second.is_some() && root.is_some_and(|gib| gib < 8)) {
        second
    } else {
        root
    }
}

fn zone(name: &str) -> Zone {
    // `us-east-1a`, and for a Local Zone `us-west-2-lax-1a`.
    let digits = name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len());
    let region = &name[..name[digits..].find(|c: char| !c.is_ascii_digit()).map_or(name.len(), |end| digits + end)];
    Zone {
        name: name.into(),
        labels: [(ZONE, name), (REGION, region), ("topology.ebs.csi.aws.com/zone", name)].into_iter().collect(),
    }
}

pub(crate) fn instance(listed: &AsgInstance, asg: &Asg) -> Instance {
    let phase = listed.lifecycle_state.split(':').next().unwrap_or_default();
    let (state, is_known) = match phase {
        "Pending" => (InstanceState::Starting, true),
        "InService" => (InstanceState::Running, true),
        "Terminating" | "Terminated" => (InstanceState::Terminating, true),
        "Standby" | "EnteringStandby" | "Detaching" | "Detached" | "Warmed" => (InstanceState::SetAside, true),
        // It may still count towards the desired capacity, so it must neither look missing nor be touched.
        _ => (InstanceState::Running, false),
    };
    let versioned = listed.launch_template.as_ref().and_then(|template| {
        let version = template.version.as_ref().filter(|version| version.parse::<u64>().is_ok())?;
        Some(format!("{}:{version}", template.launch_template_id.as_ref()?))
    });
    Instance {
        id: listed.instance_id.clone(),
        provider_id: format!("aws:///{}/{}", listed.availability_zone, listed.instance_id).to_lowercase(),
        zone: listed.availability_zone.as_str().into(),
        machine: listed.instance_type.clone(),
        state,
        protected: listed.protected_from_scale_in || !is_known,
        launch_config: versioned
            .or(listed.launch_configuration_name.clone())
            .filter(|_| asg.templates().count() <= 1)
            .unwrap_or_default(),
        error: None,
    }
}

/// Why the latest launch failed, and whether any is in progress.
pub(crate) fn read_activities(activities: &[Activity]) -> (Option<CloudError>, bool) {
    const KINDS: [(ErrorKind, &[&str]); 3] = [
        (
            ErrorKind::Quota,
            &[
                "limitexceeded",
                "countexceeded",
                "count exceeded",
                "vcpu limit",
                "quota",
                "freeaddresses",
                "free addresses",
            ],
        ),
        (ErrorKind::NoCapacity, &["capacity", "maxpricetoolow"]),
        (ErrorKind::Permission, &["not authorized", "unauthorized", "accessdenied"]),
    ];
    let is_launch = |text: &str| text.starts_with("Launching") && !text.contains("into warm pool");
    let launches = || activities.iter().filter(|activity| is_launch(&activity.description));
    let latest = launches().rev().max_by_key(|activity| activity.start_time);
    let error =
        latest.filter(|activity| matches!(activity.status_code.as_str(), "Failed" | "Cancelled")).map(|activity| {
            // AWS gives a failed launch only as free text.
            let text = activity.status_message.to_lowercase();
            let kind = KINDS
                .iter()
                .find(|(_, words)| words.iter().any(|word| text.contains(word)))
                .map_or(ErrorKind::Invalid, |(kind, _)| *kind);
            CloudError { kind, message: one_line(&activity.status_message, 600), at: activity.start_time }
        });
    (error, launches().any(|activity| !matches!(activity.status_code.as_str(), "Successful" | "Failed" | "Cancelled")))
}
