//! Cluster API: each MachineDeployment is one group.

mod group;

use concertina_sdk::{
    CloudError, Description, ErrorKind, Group, Machine, NoSettings, Provider, TemplateSource, Value, json, provider::*,
};

/// A MachineSet that shrinks deletes the Machines that carry it first.
const DELETE_ANNOTATION: &str = "cluster.x-k8s.io/delete-machine";

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `v1beta1` by default.
    version: Option<String>,
    /// Of the MachineDeployments; all namespaces by default.
    namespace: String,
}

struct ClusterApi;

impl Provider for ClusterApi {
    type Settings = Settings;

    const GRANT: &str = r#"{"kubernetes": [
        {"apiGroup": "cluster.x-k8s.io", "resources": ["machinedeployments"], "verbs": ["list"]},
        {"apiGroup": "cluster.x-k8s.io", "resources": ["machinedeployments/scale"], "verbs": ["get", "update"]},
        {"apiGroup": "cluster.x-k8s.io", "resources": ["machines"], "verbs": ["get", "list", "update"]}]}"#;

    fn list(settings: &Settings, cloud: &Cloud) -> Result<Vec<NodeGroup>, CloudError> {
        let (api, discovery) = (Api { settings, cloud }, cloud.discovery());
        let (deployments, machines) =
            (api.list("machinedeployments", &settings.namespace, "")?, api.list("machines", &settings.namespace, "")?);
        Ok(deployments.iter().map(|deployment| group::node_group(deployment, &machines, &discovery)).collect())
    }

    fn grow(settings: &Settings, cloud: &Cloud, id: &str, expected: u32, target: u32, _: &str) -> Started {
        let api = Api { settings, cloud };
        let scale = api.call("get", "machinedeployments/scale", id, None)?;
        if must_grow(group::replicas(&scale), expected, target)? { api.resize(id, scale, target) } else { Ok(None) }
    }

    fn delete(settings: &Settings, cloud: &Cloud, id: &str, machine: &str, _: &str) -> Started {
        Api { settings, cloud }.shrink(id, false, |listed| listed["metadata"]["name"] == machine)
    }

    fn withdraw(settings: &Settings, cloud: &Cloud, id: &str, _: &str) -> Started {
        Api { settings, cloud }.shrink(id, true, |listed| group::failure(listed).is_some())
    }
}

impl TemplateSource for ClusterApi {
    type Settings = NoSettings;

    fn describe(_: &NoSettings, group: &Group, _: &Machine) -> Result<Option<Description>, String> {
        (group.provider == "cluster-api").then(|| group::describe(&group.tags)).transpose()
    }
}

concertina_sdk::export!(ClusterApi: Provider, TemplateSource);

struct Api<'a> {
    settings: &'a Settings,
    cloud: &'a Cloud,
}

impl Api<'_> {
    fn request(&self, verb: &str, resource: &str, namespace: &str, name: &str) -> KubernetesRequest {
        let version = format!("cluster.x-k8s.io/{}", self.settings.version.as_deref().unwrap_or("v1beta1"));
        KubernetesRequest::new(verb, &version, resource, namespace, name)
    }

    /// `id` is `namespace/name`.
    fn call(&self, verb: &str, resource: &str, id: &str, body: Option<&Value>) -> Result<Value, CloudError> {
        let (namespace, name) = id.split_once('/').unwrap_or_default();
        self.cloud
            .kubernetes(body.into_iter().fold(self.request(verb, resource, namespace, name), KubernetesRequest::json))?
            .success()
    }

    fn list(&self, resource: &str, namespace: &str, selector: &str) -> Result<Vec<Value>, CloudError> {
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let request = self.request("list", resource, namespace, "").query("labelSelector", selector);
            let page = self.cloud.kubernetes(request.query("limit", "500").query("continue", &token))?.success()?;
            all.extend(page["items"].as_array().into_iter().flatten().cloned());
            token = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            if token.is_empty() {
                return Ok(all);
            }
        }
    }

    /// The scale carries its version, so a change by someone else makes this fail.
    fn resize(&self, id: &str, mut scale: Value, replicas: u32) -> Started {
        scale["spec"] = json!({"replicas": replicas});
        self.call("update", "machinedeployments/scale", id, Some(&scale)).map(|_| None)
    }

    /// Marks the doomed Machines, then lowers the size to the number of the others.
    fn shrink(&self, id: &str, may_be_unfilled: bool, is_doomed: impl Fn(&Value) -> bool) -> Started {
        let (namespace, name) = id.split_once('/').unwrap_or_default();
        let scale = self.call("get", "machinedeployments/scale", id, None)?;
        let machines = self.list("machines", namespace, &format!("{}={name}", group::DEPLOYMENT_LABEL))?;
        let live: Vec<&Value> =
            machines.iter().filter(|machine| machine["metadata"]["deletionTimestamp"].is_null()).collect();
        let (doomed, spared): (Vec<&Value>, Vec<&Value>) = live.iter().partition(|machine| is_doomed(machine));
        let replicas = group::replicas(&scale) as usize;
        if doomed.is_empty() && (!may_be_unfilled || spared.len() >= replicas) {
            return Ok(None);
        }
        // While counts differ or another Machine is marked, the MachineSet might pick another victim.
        let is_marked = |machine: &&Value| !machine["metadata"]["annotations"][DELETE_ANNOTATION].is_null();
        if live.len() > replicas || (live.len() < replicas && !may_be_unfilled) || spared.iter().any(is_marked) {
            return Err(CloudError::new(
                ErrorKind::Conflict,
                "the MachineDeployment is changing, or another of its Machines is marked for deletion",
            ));
        }
        let mark = |is_marked: bool| {
            let mut ids = doomed
                .iter()
                .map(|machine| format!("{namespace}/{}", machine["metadata"]["name"].as_str().unwrap_or_default()));
            // Cluster Autoscaler's role has update and no patch.
            ids.try_for_each(|id| {
                let mut machine = self.call("get", "machines", &id, None)?;
                let mut annotations = machine["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
                annotations.remove(DELETE_ANNOTATION);
                annotations.extend(is_marked.then(|| (DELETE_ANNOTATION.into(), "concertina".into())));
                machine["metadata"]["annotations"] = annotations.into();
                self.call("update", "machines", &id, Some(&machine)).map(drop)
            })
        };
        match mark(true).and_then(|()| self.resize(id, scale, spared.len() as u32)) {
            // After a passing fault the size may have gone down, and then the marks must stay.
            Err(error) if error.kind != ErrorKind::Passing => mark(false).and(Err(error)),
            outcome => outcome,
        }
    }
}
