//! Everything that one decision is made from.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::*;

/// Objects by `name` or `namespace/name`. Cloning one copies no object.
pub type Store<T> = BTreeMap<Arc<str>, Arc<T>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Snapshot {
    pub cluster: Cluster,
    /// The managed groups, sorted by name.
    pub groups: Vec<Group>,
    /// Taken from a running cluster, where only the scheduler says which pods are pending.
    pub live: bool,
    /// Why the view may be out of date or incomplete. Nothing is removed on such a view.
    pub stale: Option<String>,
    /// `namespace/name` of Concertina's own pod.
    pub own_pod: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    pub nodes: Store<Node>,
    pub pods: Store<Pod>,
    pub daemon_sets: Store<SharedShape>,
    pub budgets: Store<Budget>,
    pub namespaces: Store<Labels>,
    pub claims: Store<Claim>,
    pub volumes: Store<Volume>,
    pub storage_classes: Store<StorageClass>,
    /// By node name.
    pub attach_limits: Store<AttachLimits>,
    pub csi_drivers: Store<CsiDriver>,
    /// Only those that hold a plugin or its settings.
    pub config_maps: Store<ConfigMap>,
}

impl Cluster {
    pub fn system_pods(&self) -> impl Iterator<Item = &Pod> {
        let from = (std::ops::Bound::Included("kube-system/"), std::ops::Bound::Unbounded);
        self.pods.range::<str, _>(from).map(|(_, pod)| &**pod).take_while(|pod| pod.shape.is_system())
    }
    /// The lower-case provider ids of all nodes.
    pub fn provider_ids(&self) -> BTreeSet<&str> {
        self.nodes.values().map(|node| node.provider_id.as_str()).filter(|id| !id.is_empty()).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Budget {
    /// It selects in the budget's own namespace.
    pub pods: PodQuery,
    pub allowed: i32,
    /// The Eviction API lets a pod that is not Ready go without using the budget.
    pub frees_unready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiDriver {
    pub tracks_capacity: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    pub uid: String,
    pub holds_plugin: bool,
    pub data: BTreeMap<String, String>,
    /// In base64.
    pub binary_data: BTreeMap<String, String>,
}
