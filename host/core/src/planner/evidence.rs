//! What the cluster shows about its nodes, beyond the Nodes themselves, that templates learn from.

use std::collections::BTreeMap;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::{overhead::overheads, pods::SortedPods, state::ExistingId};
use crate::{model::*, template::Overhead};

/// AWS's zone names stand for other zones in each account. This label is the same in all.
const ZONE_ID: &str = "topology.k8s.aws/zone-id";

pub(super) struct ClusterEvidence<'a> {
    pub overheads: IndexVec<ExistingId, Overhead>,
    pub runs_workload: IndexVec<ExistingId, bool>,
    /// By host name.
    local_disks: FxHashMap<&'a str, Vec<LocalDisk>>,
    /// By the id of a node's name: the complete pools of devices that are its alone.
    pools: FxHashMap<usize, Vec<Pool<'a>>>,
    pub has_devices: bool,
    pub zone_ids: BTreeMap<Sym, Labels>,
}

impl<'a> ClusterEvidence<'a> {
    pub fn new(cluster: &'a Cluster, pods: &SortedPods) -> Self {
        let (mut zone_ids, id_key, zone_key) = (BTreeMap::new(), Sym::from(ZONE_ID), Sym::from(ZONE));
        for node in cluster.nodes.values() {
            if let Some(id) = node.labels.get(&id_key)
                && let Some(zone) = node.labels.get(&zone_key)
            {
                zone_ids.entry(zone.clone()).or_insert_with(|| [(ZONE_ID, id.clone())].into_iter().collect());
            }
        }
        let mut local_disks: FxHashMap<&str, Vec<LocalDisk>> = FxHashMap::default();
        for volume in cluster.volumes.values() {
            let is_static = cluster.storage_classes.get(&*volume.class).is_some_and(|class| class.driver.is_none());
            if let Some(host) = only_host(volume).filter(|_| is_static) {
                local_disks
                    .entry(host)
                    .or_default()
                    .push(LocalDisk { class: (&volume.class).into(), bytes: volume.bytes });
            }
        }
        local_disks.values_mut().for_each(|disks| disks.sort());
        let mut pools: FxHashMap<usize, Vec<Pool>> = FxHashMap::default();
        for pool in cluster.device_pools().into_iter().filter(Pool::is_complete) {
            if let Some(node) = pool.node() {
                pools.entry(node.id()).or_default().push(pool);
            }
        }
        let runs_workload = pods.running.iter().map(|own| own.iter().any(|it| it.role == Role::Workload)).collect();
        let (overheads, has_devices) = (overheads(cluster, pods), cluster.has_devices());
        Self { overheads, runs_workload, local_disks, pools, has_devices, zone_ids }
    }

    pub fn pools(&self, node: &Node) -> &[Pool<'a>] {
        self.pools.get(&node.name.id()).map_or(&[], Vec::as_slice)
    }

    /// The volumes, taken or not, that a provisioner has published for the node's own disks.
    pub fn local_disks(&self, node: &Node) -> &[LocalDisk] {
        if self.local_disks.is_empty() {
            return &[];
        }
        self.local_disks.get(node.labels.value(HOSTNAME).unwrap_or(&node.name)).map_or(&[], Vec::as_slice)
    }
}

fn only_host(volume: &Volume) -> Option<&str> {
    let [term] = &volume.node_affinity.as_ref()?.0[..] else { return None };
    let wanted = term.labels.iter().find(|wanted| &*wanted.key == HOSTNAME && wanted.operator == Operator::In)?;
    let [host] = &wanted.values[..] else { return None };
    Some(host)
}
