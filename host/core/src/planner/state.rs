//! Where things stand before anything is decided: each group's bounds and template, and each node's status.

use std::{borrow::Cow, sync::Arc};

use index_vec::{IndexVec, define_index_type};
use rustc_hash::FxHashMap;

use super::{Request, evidence::ClusterEvidence, pods::SortedPods};
use crate::{
    cause::{Due, GroupProblem, LaunchProblem, Pause, Warning},
    memory::{GroupMemory, Learned, Rollout},
    model::*,
    plan::NodeCounts,
    policy::{Failure, Price},
    schedule::Schedule,
    settings::{GroupOptions, Settings},
    template::{Evidence, Sample, Template, Waiting, count_gpus, learn, price_of},
    time::{Duration, Timestamp},
    unregistered::{NodeIdentity, UnclaimedNodes},
};

/// How long a new node has to gain the labels, and lose the taints, that stand between it and its pod.
const SETTLING: Duration = Duration::from_secs(60);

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

pub(super) struct GroupState<'a> {
    pub listed: &'a Group,
    pub memory: Option<&'a GroupMemory>,
    pub template: Arc<Template>,
    pub learned: Learned,
    pub options: GroupOptions,
    pub price: Price,
    pub min: u32,
    pub max: u32,
    /// The open windows that set `min` and `max`.
    pub min_window: Option<&'a Schedule>,
    pub max_window: Option<OpenWindow<'a>>,
    /// It cannot launch now.
    pub failing: Option<Failure>,
    /// Its latest failure, which may be over.
    pub last_failure: Option<PastFailure>,
    /// A node that this pass found to be unusable.
    pub failed_launch: Option<CloudError>,
    pub counts: NodeCounts,
    /// Instances on their way to becoming nodes.
    pub booting: Vec<&'a Instance>,
    /// Capacity on its way that has no instance yet.
    pub requested: u32,
    pub rollout: Option<&'a Rollout>,
    /// Its nodes that are to be renewed.
    pub due: u32,
    pub repair_pause: Option<Pause>,
    pub has_young_unhealthy_node: bool,
    /// One of its nodes has a spot notice.
    pub is_being_reclaimed: bool,
    /// It would launch from where the cloud has just taken spot instances back.
    pub has_failing_pool: bool,
}

#[derive(Clone, Copy)]
pub(super) struct OpenWindow<'a> {
    pub schedule: &'a Schedule,
    pub opened: Timestamp,
}

pub(super) struct PastFailure {
    pub at: Timestamp,
    pub failure: Failure,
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

impl<'a> GroupState<'a> {
    fn new(
        request: Request<'a>,
        listed: &'a Group,
        own_nodes: &[ExistingId],
        nodes: &mut IndexVec<ExistingId, ExistingNode<'a>>,
        shown: &ClusterEvidence,
        mut warn: impl FnMut(GroupProblem),
    ) -> Self {
        let Request { snapshot: Snapshot { cluster, .. }, settings, now, .. } = request;
        let memory = request.memory.and_then(|memory| memory.groups.get(&listed.name));
        let bought_for =
            memory.iter().flat_map(|memory| &memory.bought_for).filter_map(|key| cluster.pods.get(key.as_str()));
        let refused = bought_for.filter(|pod| pod.is_unplaced() && pod.unschedulable);
        let waiting: Vec<Waiting> = refused.map(|pod| Waiting::new(pod, cluster)).collect();
        let known = memory.map_or(&Learned::default(), |memory| &memory.learned).valid_for(listed);
        let expected = std::cell::LazyCell::new(|| Template::build(listed, &known, &settings.taints));
        let options = settings.group_defaults.with(&listed.options, &mut warn);

        let mut counts = NodeCounts::default();
        let mut samples = Vec::new();
        for id in own_nodes {
            let ExistingNode { node, member: Some(Member { instance, .. }), status, .. } = &mut nodes[*id] else {
                continue;
            };
            let is_young = now.duration_since(node.created) < options.max_startup_time
                && instance.state != InstanceState::SetAside;
            match status {
                NodeStatus::Unready if is_young && node.readiness != Readiness::Unreachable => {
                    *status = NodeStatus::Starting;
                }
                NodeStatus::Ready if is_young && is_settling(node, shown, &expected, &waiting, now) => {
                    *status = NodeStatus::Starting;
                }
                // Whoever cordons a node often taints it too.
                NodeStatus::Ready if !node.cordoned => samples.push(Sample {
                    node,
                    instance,
                    overhead: shown.overheads[*id].clone(),
                    runs_workload: shown.runs_workload[*id],
                    local_disks: shown.local_disks(node),
                    pools: shown.pools(node),
                    attach_limits: cluster.attach_limits.get(&*node.name).map(|limits| &**limits),
                }),
                _ => {}
            }
            let node = &nodes[*id];
            if !node.is_parked() {
                counts.count(node.status);
            }
        }
        let evidence = Evidence {
            group: listed,
            samples: &samples,
            waiting: &waiting,
            zone_ids: &shown.zone_ids,
            has_devices: shown.has_devices,
            transient: &settings.taints,
            now,
        };
        let learned = learn(&known, &evidence);
        let template = Template::build(listed, &learned, &settings.taints);
        for problem in problems(listed, &template) {
            warn(problem);
        }

        let unusable =
            learned.suspected.iter().find(|shown| shown.lifetime.is_none() && !known.suspected.contains(shown));
        let failed_launch = unusable.map(|shown| CloudError::from(LaunchProblem::RefusesItsPod(shown.clone())));
        let failed = |at, error: &CloudError, retry_at| PastFailure {
            at,
            failure: Failure { group: listed.name.clone(), error: error.clone(), retry_at },
        };
        let last_failure = match (&failed_launch, request.memory) {
            (Some(error), _) => Some(failed(now, error, None)),
            (None, None) => listed.failure_since(None).map(|error| failed(error.at.unwrap_or(now), error, None)),
            (None, Some(_)) => memory
                .and_then(|memory| memory.failure.as_ref())
                .map(|(backoff, error)| failed(backoff.failed_at, error, Some(backoff.until()))),
        };
        let failing = last_failure.as_ref().map(|past| past.failure.clone());
        Self {
            listed,
            memory,
            price: price_of(listed, &template.node().capacity, &mut warn),
            template: Arc::new(template),
            learned,
            options,
            min: 0,
            max: 0,
            min_window: None,
            max_window: None,
            failing: failing.filter(|failure| failure.retry_at.is_none_or(|at| now < at)),
            last_failure,
            failed_launch,
            counts,
            booting: Vec::new(),
            requested: 0,
            rollout: None,
            due: 0,
            repair_pause: None,
            has_young_unhealthy_node: false,
            is_being_reclaimed: false,
            has_failing_pool: false,
        }
    }

    fn apply_bounds(&mut self, windows: &[OpenWindow<'a>], mut warn: impl FnMut(GroupProblem)) {
        let listed = self.listed;
        (self.min, self.max) = listed.bounds.unwrap_or((listed.target, listed.target));
        if let Some(cloud_max) = listed.cloud_max.filter(|cloud_max| self.max > *cloud_max) {
            warn(GroupProblem::MaxAboveCloud { max: self.max, cloud_max });
        }
        // Where windows overlap, the later in the file wins.
        for window in windows.iter().filter(|window| window.schedule.groups.matches(listed)) {
            if let Some(min) = window.schedule.min_size {
                self.min = min;
                self.min_window = Some(window.schedule);
                if min > self.max && self.max_window.is_some() {
                    self.max = listed.bounds.map_or(min, |(_, max)| max);
                    self.max_window = None;
                }
            }
            if let Some(max) = window.schedule.max_size {
                self.min = self.min.min(max);
                self.max = max;
                self.max_window = Some(*window);
            }
        }
        self.max = self.max.min(listed.cloud_max.unwrap_or(u32::MAX));
        self.min = self.min.min(self.max).max(listed.cloud_min);
    }

    fn count_coming(&mut self, now: Timestamp, has_no_node: impl Fn(&Instance) -> bool) {
        let listed = self.listed;
        for instance in listed.live_instances().filter(|instance| instance.error.is_none() && has_no_node(instance)) {
            let was_node = self.memory.is_some_and(|memory| memory.registered.contains(&digest(&instance.provider_id)));
            let is_overdue =
                self.memory.and_then(|memory| memory.unregistered.get(&instance.id)).is_some_and(|waiting| {
                    waiting.terminated_at.is_some()
                        || now.duration_since(waiting.since) >= self.options.max_provision_time
                });
            if was_node || is_overdue {
                self.counts.long_unregistered += 1;
            } else {
                self.booting.push(instance);
            }
        }
        self.booting.sort_by_key(|instance| &instance.id);
        if self.failing.is_none() && listed.cannot_grow.is_none() {
            // Bounded, so that an absurd size from a file or a plugin cannot exhaust memory.
            self.requested = listed.unfilled().min(20_000);
        }
        self.counts.unregistered = self.booting.len() as u32 + self.requested;
    }

    /// Never empty.
    pub fn zones(&self) -> impl ExactSizeIterator<Item = ZoneId> + Clone + use<> {
        (0..self.template.nodes.len()).map(ZoneId::new)
    }

    /// While it may not shrink, an instance that never joined cannot be terminated, and more would pile up beside it.
    pub fn why_unable_to_grow(&self) -> Option<&'a String> {
        let is_piling_up = self.listed.cannot_shrink.as_ref().filter(|_| self.counts.long_unregistered > 0);
        self.listed.frozen.as_ref().or(self.listed.cannot_grow.as_ref()).or(is_piling_up)
    }

    pub fn stopped_renewal(&self) -> Option<&'a String> {
        self.rollout?.stopped.as_ref()
    }

    /// A node that it launched now would probably be [suspect](ExistingNode::is_suspect).
    pub fn launches_suspects(&self) -> bool {
        self.rollout.is_some_and(Rollout::is_in_doubt) || self.has_young_unhealthy_node
    }

    pub fn spans_zones(&self) -> bool {
        self.zones().len() > 1
    }

    pub fn zone_named(&self, name: &str) -> Option<ZoneId> {
        self.listed.zones.iter().position(|zone| &*zone.name == name).map(ZoneId::new)
    }

    pub fn template_in(&self, zone: ZoneId) -> &Node {
        &self.template.nodes[zone.index()]
    }
}

fn problems(listed: &Group, template: &Template) -> Vec<GroupProblem> {
    let mut problems: Vec<_> = listed.warnings.iter().cloned().map(GroupProblem::Stated).collect();
    problems.extend_from_slice(&template.problems);
    problems.extend(listed.frozen.clone().map(GroupProblem::Frozen));
    problems.extend(listed.cannot_grow.clone().map(GroupProblem::CannotGrow));
    if listed.frozen.is_none() {
        problems.extend(listed.cannot_shrink.clone().map(GroupProblem::CannotShrink));
        problems.extend(listed.undescribed.clone().map(GroupProblem::Undescribed));
    }
    problems
}

/// Ready, but its device plugin, device driver or disk provisioner has not reported, or what labels and untaints it has not run.
fn is_settling(node: &Node, shown: &ClusterEvidence, expected: &Template, waiting: &[Waiting], now: Timestamp) -> bool {
    let pools = |driver: &str| shown.pools(node).iter().filter(|pool| &**pool.driver() == driver).count();
    // A template may have its GPUs both ways, and either will do.
    let Node { allocatable, slices, .. } = expected.node();
    let has_gpus =
        allocatable.get(NVIDIA_GPU) > 0 && (node.allocatable.has_maker_of(NVIDIA_GPU) || pools(NVIDIA_DRIVER) > 0);
    let lacks_resource =
        |(name, _): &(Sym, i64)| !(node.allocatable.has_maker_of(name) || (has_gpus && &**name == NVIDIA_GPU));
    let lacks_pool = |Slice { driver, .. }: &Slice| {
        pools(driver) < slices.iter().filter(|it| it.driver == *driver).count()
            && !(has_gpus && &**driver == NVIDIA_DRIVER)
    };
    let lacks_device =
        allocatable.extended.iter().any(lacks_resource) || (shown.has_devices && slices.iter().any(lacks_pool));
    let lacks_disk = shown.local_disks(node).len() < expected.node().local_disks.len();
    let is_tainted = node.taints.iter().any(|taint| expected.lifted.contains(taint));
    let refuses = |pod: &Waiting| pod.is_kept_off(expected.node(), node);
    lacks_device
        || lacks_disk
        || is_tainted
        || (now.duration_since(node.since) < SETTLING && waiting.iter().any(refuses))
}
