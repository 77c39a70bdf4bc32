//! Where one group stands: its template, its bounds, its failures and the nodes on their way.

use std::sync::Arc;

use index_vec::IndexVec;

use super::{ExistingId, ExistingNode, Member, NodeStatus, ZoneId};
use crate::{
    cause::{GroupProblem, LaunchProblem, Pause},
    memory::{GroupMemory, Learned, Rollout},
    model::*,
    plan::NodeCounts,
    planner::{Request, evidence::ClusterEvidence},
    policy::{Failure, Price},
    schedule::Schedule,
    settings::GroupOptions,
    template::{Evidence, Sample, Template, Waiting, learn, price_of},
    time::{Duration, Timestamp},
};

/// How long a new node has to gain the labels, and lose the taints, that stand between it and its pod.
const SETTLING: Duration = Duration::from_secs(60);

pub(in crate::planner) struct GroupState<'a> {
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
pub(in crate::planner) struct OpenWindow<'a> {
    pub schedule: &'a Schedule,
    pub opened: Timestamp,
}

pub(in crate::planner) struct PastFailure {
    pub at: Timestamp,
    pub failure: Failure,
}

impl<'a> GroupState<'a> {
    pub(super) fn new(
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

    pub(super) fn apply_bounds(&mut self, windows: &[OpenWindow<'a>], mut warn: impl FnMut(GroupProblem)) {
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

    pub(super) fn count_coming(&mut self, now: Timestamp, has_no_node: impl Fn(&Instance) -> bool) {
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

    pub fn renewal_pause(&self) -> Option<Pause> {
        Some(Pause::RenewalStopped { group: self.listed.name.clone(), why: self.stopped_renewal()?.clone() })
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
