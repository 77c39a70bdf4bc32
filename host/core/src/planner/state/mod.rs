//! Where things stand before anything is decided: each node's status, and each [group's](GroupState).

mod group;

use std::borrow::Cow;

pub(super) use group::{GroupState, OpenWindow};
use index_vec::{IndexVec, define_index_type};
use rustc_hash::FxHashMap;

use super::{Request, evidence::ClusterEvidence, pods::SortedPods};
use crate::{
    cause::{Due, Warning},
    model::*,
    plan::NodeCounts,
    schedule::Schedule,
    settings::Settings,
    template::count_gpus,
    time::Timestamp,
    unregistered::{NodeIdentity, UnclaimedNodes},
};

define_index_type! { pub struct GroupId = usize; }
define_index_type! {
    /// A Node that the cluster has.
    pub struct ExistingId = usize;
}
define_index_type! {
    /// One of a group's zones.
    pub struct ZoneId = usize;
}

pub(super) struct ClusterState<'a> {
    pub groups: IndexVec<GroupId, GroupState<'a>>,
    pub nodes: IndexVec<ExistingId, ExistingNode<'a>>,
    pub counts: NodeCounts,
    pub healthy: bool,
    pub warnings: Vec<Warning>,
    /// When the next node falls due.
    pub revisit_at: Option<Timestamp>,
}

pub(super) struct ExistingNode<'a> {
    pub node: &'a Node,
    pub member: Option<Member<'a>>,
    pub status: NodeStatus,
    /// Its kubelet is Ready and it has no start-up taint, whatever is being done to it.
    pub is_ready: bool,
    /// Another Node has the same provider id, so its instance may run pods that this one does not show.
    pub shares_provider_id: bool,
    /// The GPUs that it offers as devices.
    pub device_gpus: i64,
    pub due: Option<Box<Due>>,
    /// The cloud will take it too soon for its drain to wait for a new node.
    pub is_urgent: bool,
    /// No pod is moved to it by choice, since it may not work there.
    pub is_suspect: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub group: GroupId,
    pub instance: &'a Instance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeStatus {
    Ready,
    /// Not usable yet. It is simulated as its group's template.
    Starting,
    Unready,
    /// Concertina is draining it, and could still stop.
    Draining,
    /// Its instance is terminating or gone.
    Gone,
}

impl<'a> ClusterState<'a> {
    pub fn new(request: Request<'a>, pods: &SortedPods) -> Self {
        let Snapshot { cluster, groups: listed, .. } = request.snapshot;
        let mut members = FxHashMap::with_capacity_and_hasher(cluster.nodes.len(), Default::default());
        for (index, group) in listed.iter().enumerate() {
            for instance in group.instances.iter().filter(|instance| !instance.provider_id.is_empty()) {
                members.insert(instance.provider_id.as_str(), Member { group: GroupId::new(index), instance });
            }
        }
        let mut nodes_per_id: FxHashMap<&str, u32> =
            FxHashMap::with_capacity_and_hasher(members.len(), Default::default());
        for node in cluster.nodes.values() {
            *nodes_per_id.entry(&node.provider_id).or_default() += 1;
        }
        let mut own_nodes: IndexVec<GroupId, Vec<ExistingId>> = listed.iter().map(|_| Vec::new()).collect();
        let mut nodes = IndexVec::with_capacity(cluster.nodes.len());
        for node in cluster.nodes.values() {
            let member = members.get(node.provider_id.as_str()).copied();
            let id = nodes.push(ExistingNode::new(request, node, member, nodes_per_id[node.provider_id.as_str()] > 1));
            if let Some(member) = member {
                own_nodes[member.group].push(id);
            }
        }

        let open = |schedule: &'a Schedule| Some(OpenWindow { schedule, opened: schedule.window.opened(request.now)? });
        let windows: Vec<OpenWindow> = request.settings.schedules.iter().filter_map(open).collect();
        let shown = ClusterEvidence::new(cluster, pods);
        for existing in nodes.iter_mut().filter(|_| shown.has_devices) {
            existing.device_gpus =
                shown.pools(existing.node).iter().map(|it| count_gpus(it.driver(), it.devices())).sum();
        }
        let mut warnings = Vec::new();
        let mut groups = IndexVec::new();
        for (listed, own_nodes) in listed.iter().zip(&own_nodes) {
            let mut warn = |problem| warnings.push(Warning::Group(listed.name.clone(), problem));
            let mut group = GroupState::new(request, listed, own_nodes, &mut nodes, &shown, &mut warn);
            group.apply_bounds(&windows, &mut warn);
            group.count_coming(request.now, |instance| {
                instance.provider_id.is_empty() || !nodes_per_id.contains_key(&*instance.provider_id)
            });
            groups.push(group);
        }

        let mut counts = NodeCounts::default();
        for node in nodes.iter().filter(|node| !node.is_parked()) {
            counts.count(node.status);
        }
        counts.unregistered = groups.iter().map(|group| group.counts.unregistered).sum();
        counts.long_unregistered = groups.iter().map(|group| group.counts.long_unregistered).sum();
        if counts.long_unregistered > 0 {
            warnings.extend(unclaimed_node(request, &groups));
        }
        if request.snapshot.stale.is_none() {
            warnings.extend(unmatched_globs(request));
        }
        let healthy = counts.is_healthy(request.settings);
        let mut state = Self { groups, nodes, counts, healthy, warnings, revisit_at: None };
        state.find_due_nodes(request);
        state
    }
}

fn unmatched_globs(Request { snapshot, settings, .. }: Request) -> Vec<Warning> {
    let mut entries = Vec::from_iter(settings.schedules.iter().map(|it| (format!("schedule {}", it.name), &it.groups)));
    entries.extend(settings.floors.iter().map(|it| ("a floor".into(), &it.groups)));
    entries.extend(settings.node_budgets.iter().map(|it| (format!("node budget {}", it.name), &it.groups)));
    entries.extend(settings.renewals.iter().map(|it| ("a renewal".into(), &it.groups)));
    entries.extend(settings.repairs.iter().map(|it| ("a repair".into(), &it.groups)));
    entries
        .extend(settings.headroom.iter().filter_map(|it| Some((format!("headroom {}", it.name), it.groups.as_ref()?))));
    let mut warnings = Vec::new();
    for (entry, globs) in entries {
        warnings.extend(
            globs.unmatched(&snapshot.groups).map(|glob| Warning::UnmatchedGlob { entry: entry.clone(), glob }),
        );
    }
    warnings
}

/// Names a Node that keeps an overdue instance from being terminated.
fn unclaimed_node(request: Request, groups: &IndexVec<GroupId, GroupState>) -> Option<Warning> {
    let nodes = request.snapshot.cluster.nodes.values().map(|node| NodeIdentity::of(node));
    let unclaimed = UnclaimedNodes::new(&request.snapshot.groups, nodes, request.memory);
    for group in groups.iter().filter(|group| group.counts.long_unregistered > 0) {
        for instance in group.listed.live_instances() {
            if let Some(node) = group.memory.and_then(|known| unclaimed.could_be(instance, known)) {
                return Some(Warning::UnclaimedNode { node: node.name.into(), provider_id: node.provider_id.into() });
            }
        }
    }
    None
}

impl<'a> ExistingNode<'a> {
    /// Whether it is still starting is decided later, with its group's template.
    fn new(request: Request, node: &'a Node, member: Option<Member<'a>>, shares_provider_id: bool) -> Self {
        let removal = request.memory.and_then(|memory| memory.removals.get(&*node.name));
        let instance_is_gone = match member {
            Some(member) => member.instance.state == InstanceState::Terminating,
            None => request.memory.is_some_and(|memory| memory.has_left_its_group(&node.provider_id)),
        };
        let is_ready = node.readiness == Readiness::Ready
            && !node.taints.iter().any(|taint| request.settings.taints.is_startup(taint));
        let status = match removal {
            _ if instance_is_gone || node.deleting => NodeStatus::Gone,
            Some(removal) if removal.step.is_sent() => NodeStatus::Gone,
            Some(_) => NodeStatus::Draining,
            None if is_ready => NodeStatus::Ready,
            None => NodeStatus::Unready,
        };
        Self {
            node,
            member,
            status,
            is_ready,
            shares_provider_id,
            device_gpus: 0,
            due: None,
            is_urgent: false,
            is_suspect: false,
        }
    }

    pub fn group(&self) -> Option<GroupId> {
        self.member.map(|member| member.group)
    }

    /// As limits count it.
    pub fn capacity(&self) -> Cow<'a, Resources> {
        let mut capacity = Cow::Borrowed(&self.node.capacity);
        if self.device_gpus > 0 && self.device_gpus > capacity.get(NVIDIA_GPU) {
            capacity.to_mut().set(NVIDIA_GPU, self.device_gpus);
        }
        capacity
    }

    /// It has had its time to start, and is not gone.
    pub fn is_settled(&self) -> bool {
        !matches!(self.status, NodeStatus::Starting | NodeStatus::Gone) && !self.is_parked()
    }

    /// Its instance is stopped on purpose, as in a warm pool, so it says nothing about the cluster's health.
    fn is_parked(&self) -> bool {
        self.status == NodeStatus::Unready && self.member.is_some_and(|it| it.instance.state == InstanceState::SetAside)
    }

    /// It takes pods, or would if Concertina stopped draining it. Floors count these, in growth and in removal.
    pub fn is_usable(&self) -> bool {
        matches!(self.status, NodeStatus::Ready | NodeStatus::Draining)
            && self.is_ready
            && !self.node.is_closed_by_others()
    }
}

impl NodeCounts {
    pub(super) fn is_healthy(&self, settings: &Settings) -> bool {
        let (limits, nodes) = (&settings.scale_down, self.ready + self.starting + self.unready + self.leaving);
        self.unready <= limits.ok_unready_count
            || f64::from(self.unready) * 100.0 <= limits.max_unready_percent * f64::from(nodes)
    }
    fn count(&mut self, status: NodeStatus) {
        match status {
            NodeStatus::Ready => self.ready += 1,
            NodeStatus::Starting => self.starting += 1,
            NodeStatus::Unready => self.unready += 1,
            NodeStatus::Draining | NodeStatus::Gone => self.leaving += 1,
        }
    }
}
