//! The loop's reads and writes on a real API server.

use concertina_controller::{ClusterApi, Eviction, View};
use concertina_core::{
    memory::Memory,
    model::{AVOID_TAINT, CANDIDATE_TAINT, Marks, Pod, REMOVAL_TAINT},
    time::Timestamp,
};
use k8s_openapi::{List, api::core::v1 as core};
use serde_json::{Value, json};

use crate::{Api, ApiError, Identity, Leadership, Watches, client::pod_path, convert::Convert};

const MEMORY_KEY: &str = "memory.json";

pub struct LiveCluster {
    api: Api,
    watches: Watches,
    namespace: String,
    memory_name: String,
    /// Cluster Autoscaler's role may update only its status ConfigMap, so memory goes there when its own is forbidden.
    status_name: String,
    memory_is_forbidden: bool,
    status_holds_memory: bool,
    /// The term that this replica may act in. `None` never acts.
    mandate: Option<(Leadership, u64)>,
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    /// Try again.
    #[error("the cluster cannot be read: {0}")]
    Unreachable(ApiError),
    #[error("ConfigMap {config_map}: {why}. To start afresh, remove its key {MEMORY_KEY}")]
    Unreadable { config_map: String, why: String },
}

impl LiveCluster {
    pub fn new(api: Api, watches: Watches, namespace: &str, memory_name: &str, status_name: &str) -> Self {
        let [namespace, memory_name, status_name] = [namespace, memory_name, status_name].map(String::from);
        Self {
            api,
            watches,
            namespace,
            memory_name,
            status_name,
            memory_is_forbidden: false,
            status_holds_memory: false,
            mandate: None,
        }
    }

    pub fn act_during(&mut self, leadership: Leadership, term: u64) {
        self.mandate = Some((leadership, term));
    }

    /// `None` when nothing is stored. Memory that cannot be read is an error, so that it is never overwritten.
    pub fn load_memory(&mut self) -> Result<Option<Memory>, MemoryError> {
        for name in [&self.status_name, &self.memory_name] {
            let found =
                match self.api.wait(self.api.find(&format!("/api/v1/namespaces/{}/configmaps/{name}", self.namespace)))
                {
                    Err(ApiError { code: 403, .. }) => None,
                    found => found.map_err(MemoryError::Unreachable)?,
                };
            if let Some(text) = found.as_ref().and_then(|object| object["data"][MEMORY_KEY].as_str()) {
                self.status_holds_memory = *name == self.status_name;
                let config_map = format!("{}/{name}", self.namespace);
                return Memory::from_json(text).map(Some).map_err(|why| MemoryError::Unreadable { config_map, why });
            }
        }
        Ok(None)
    }

    fn put_memory(&self, name: &str, text: Option<&str>) -> Result<(), ApiError> {
        // A write that meets a conflict reads again, and by then another replica may lead.
        self.api.wait(self.api.write_config_map(&self.namespace, name, |object| match text {
            _ if !self.may_act() => {}
            Some(text) => object["data"][MEMORY_KEY] = text.into(),
            None => drop(object["data"].as_object_mut().and_then(|data| data.remove(MEMORY_KEY))),
        }))
    }
}

fn delete_options(pod: &Pod, grace_seconds: u32) -> Value {
    json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.uid}})
}

impl ClusterApi for LiveCluster {
    fn view(&mut self) -> View {
        self.watches.view()
    }

    fn may_act(&self) -> bool {
        self.mandate.as_ref().is_some_and(|(leadership, term)| leadership.term() == Some(*term))
    }

    fn save_memory(&mut self, memory: &Memory) -> Result<(), String> {
        let text = serde_json::to_string(memory).map_err(|error| error.to_string())?;
        if !self.memory_is_forbidden {
            match self.put_memory(&self.memory_name, Some(&text)) {
                Err(ApiError { code: 403, .. }) => {
                    tracing::warn!(
                        "ConfigMap {} may not be updated, so memory is kept in {} instead",
                        self.memory_name,
                        self.status_name
                    );
                    self.memory_is_forbidden = true;
                }
                Ok(()) if self.status_holds_memory => {
                    self.put_memory(&self.status_name, None)?;
                    self.status_holds_memory = false;
                    return Ok(());
                }
                written => return Ok(written?),
            }
        }
        Ok(self.put_memory(&self.status_name, Some(&text))?)
    }

    fn set_marks(&mut self, node: &str, marks: Marks, now: Timestamp) -> Result<(), String> {
        let annotation = self.watches.identity().marks_annotation();
        let change = |node: &mut Value| self.may_act() && apply_marks(node, &annotation, marks, now);
        self.api.wait(self.api.update(&format!("/api/v1/nodes/{node}"), "", change))?;
        Ok(())
    }

    fn pods_on(&mut self, node: &str) -> Result<Vec<Pod>, String> {
        let list = self.api.wait(self.api.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")))?;
        let list: List<core::Pod> = serde_json::from_value(list).map_err(|error| error.to_string())?;
        list.items.iter().filter_map(|pod| pod.convert(&Identity::default()).transpose()).collect()
    }

    fn node_ids(&mut self) -> Result<Vec<(String, Timestamp)>, String> {
        let (mut ids, mut token) = (Vec::new(), String::new());
        loop {
            let mut page = self.api.wait(self.api.get(&format!("/api/v1/nodes?limit=250&continue={token}")))?;
            token = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            for node in page["items"].as_array_mut().into_iter().flatten() {
                let created = serde_json::from_value(node["metadata"]["creationTimestamp"].take());
                let id = node["spec"]["providerID"].as_str().unwrap_or_default().to_lowercase();
                ids.push((id, created.map_err(|error| error.to_string())?));
            }
            if token.is_empty() {
                return Ok(ids);
            }
        }
    }

    fn evict(&mut self, pod: &Pod, grace_seconds: u32) -> Eviction {
        let metadata = json!({"name": pod.name(), "namespace": pod.shape.namespace});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": delete_options(pod, grace_seconds)});
        match self.api.wait(self.api.send("POST", &format!("{}/eviction", pod_path(&pod.key)), &eviction)) {
            Ok(_) | Err(ApiError { code: 404, .. }) => Eviction::Done,
            // A 429 is also how the API server sheds load, and a pod under two budgets gets a 500.
            Err(ApiError { code: 429 | 500, message }) if message.to_lowercase().contains("budget") => {
                Eviction::Refused(message)
            }
            Err(error) => Eviction::Failed(error.message),
        }
    }

    fn delete_pod(&mut self, pod: &Pod, grace_seconds: u32) -> Result<(), String> {
        match self.api.wait(self.api.send("DELETE", &pod_path(&pod.key), &delete_options(pod, grace_seconds))) {
            Ok(_) | Err(ApiError { code: 404, .. }) => Ok(()),
            Err(error) => Err(error.message),
        }
    }
}

/// Whether the node changed. A taint or cordon that someone else set is neither claimed nor removed.
fn apply_marks(node: &mut Value, annotation: &str, marks: Marks, now: Timestamp) -> bool {
    let claimed = node["metadata"]["annotations"][annotation].as_str().unwrap_or_default().to_owned();
    let was_ours = |mark: &str| claimed.split(',').any(|claimed| claimed == mark);
    let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let mut owned = Vec::new();
    let wanted = [
        (REMOVAL_TAINT, "NoSchedule", marks.removal),
        (CANDIDATE_TAINT, "PreferNoSchedule", marks.candidate),
        (AVOID_TAINT, "PreferNoSchedule", marks.avoid),
    ];
    for (key, effect, is_wanted) in wanted {
        let is_present = taints.iter().any(|taint| taint["key"] == key);
        if is_wanted && !is_present {
            taints.push(json!({"key": key, "value": now.as_second().to_string(), "effect": effect}));
        } else if !is_wanted && was_ours(key) {
            taints.retain(|taint| taint["key"] != key);
        }
        owned.extend((is_wanted && (!is_present || was_ours(key))).then_some(key));
    }
    let is_cordoned = node["spec"]["unschedulable"] == true;
    let owns_cordon = marks.cordon && (!is_cordoned || was_ours("cordon"));
    owned.extend(owns_cordon.then_some("cordon"));
    let (owned, cordon) = (owned.join(","), owns_cordon || (is_cordoned && !was_ours("cordon")));
    if owned == claimed
        && cordon == is_cordoned
        && taints.len() == node["spec"]["taints"].as_array().map_or(0, Vec::len)
    {
        return false;
    }
    (node["spec"]["taints"], node["spec"]["unschedulable"]) = (taints.into(), cordon.into());
    node["metadata"]["annotations"][annotation] = owned.as_str().into();
    if owned.is_empty() {
        node["metadata"]["annotations"].as_object_mut().and_then(|annotations| annotations.remove(annotation));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAINING: Marks = Marks { removal: true, cordon: true, candidate: false, avoid: false };

    fn marked_and_cleared(spec: Value) -> Value {
        let mut node = json!({"metadata": {}, "spec": spec});
        apply_marks(&mut node, "ours", DRAINING, Timestamp::UNIX_EPOCH);
        assert_eq!(node["spec"]["unschedulable"], true);
        assert!(!apply_marks(&mut node, "ours", DRAINING, Timestamp::MAX), "marking twice writes twice");
        apply_marks(&mut node, "ours", Marks::default(), Timestamp::UNIX_EPOCH);
        assert_eq!(node["metadata"]["annotations"].get("ours"), None);
        node["spec"].take()
    }

    #[test]
    fn our_own_marks_come_off() {
        assert_eq!(marked_and_cleared(json!({})), json!({"taints": [], "unschedulable": false}));
    }

    #[test]
    fn the_marks_of_a_second_concertina_stay() {
        let mut node = json!({"metadata": {}, "spec": {}});
        apply_marks(&mut node, "theirs", DRAINING, Timestamp::UNIX_EPOCH);
        assert!(!apply_marks(&mut node, "ours", Marks::default(), Timestamp::UNIX_EPOCH));
    }

    #[test]
    fn an_operators_cordon_and_another_autoscalers_taint_stay() {
        for taints in [json!([]), json!([{"key": REMOVAL_TAINT, "effect": "NoSchedule"}])] {
            let spec = json!({"taints": taints, "unschedulable": true});
            assert_eq!(marked_and_cleared(spec.clone()), spec);
        }
    }
}
