//! Where things stand before anything is decided: each group's bounds and template, and each node's state.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Request, overhead::overheads};
use crate::{
    memory::{GroupMemory, Lessons, RemovalStep},
    model::*,
    plan::NodeCounts,
    policy::{Failure, Price},
    schedule::Schedule,
    settings::GroupOptions,
    template::{Overhead, Sample, Template, Waiting, learn, price_of},
    time::{Duration, Timestamp},
};

/// How long a new node has to gain the labels, and lose the taints, that stand between it and its pod.
const SETTLING: Duration = Duration::from_secs(60);

pub(super) struct Survey<'a> {
    pub groups: Vec<GroupView<'a>>,
    pub nodes: Vec<NodeView<'a>>,
    pub counts: NodeCounts,
    pub healthy: bool,
    pub warnings: Vec<String>,
}

pub(super) struct GroupView<'a> {
    pub group: &'a Group,
    pub memory: Option<&'a GroupMemory>,
    pub template: Arc<Template>,
    pub lessons: Lessons,
    pub options: GroupOptions,
    pub price: Price,
    pub min: u32,
    pub max: u32,
    /// The open windows that set `min` and `max`, the latter with its opening time.
    pub min_window: Option<&'a Schedule>,
    pub max_window: Option<(&'a Schedule, Timestamp)>,
    /// It cannot launch now.
    pub failing: Option<Failure>,
    /// Its latest failure, which may be over, and when that was.
    pub last_failure: Option<(Timestamp, Failure)>,
    pub counts: NodeCounts,
    /// Instances on their way to becoming nodes.
    pub booting: Vec<&'a Instance>,
    /// Capacity on its way that has no instance yet.
    pub promised: u32,
}

pub(super) struct NodeView<'a> {
    pub node: &'a Node,
    pub member: Option<(usize, &'a Instance)>,
    pub state: NodeState,
    /// Another Node has the same provider id, so its instance may run pods that this one does not show.
    pub has_twin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeState {
    Ready,
    /// Not usable yet. It is simulated as its group's template.
    Starting,
    Unready,
    /// Concertina is draining it, and could still stop.
    Draining,
    /// Its instance is terminating or gone.
    Gone,
}

impl<'a> Survey<'a> {
    pub fn new(request: Request<'a>) -> Self {
        let Snapshot { cluster, groups, .. } = request.snapshot;
        let mut members = FxHashMap::default();
        for (index, group) in groups.iter().enumerate() {
            let known = group.instances.iter().filter(|instance| !instance.provider_id.is_empty());
            members.extend(known.map(|instance| (instance.provider_id.as_str(), (index, instance))));
        }
        let mut nodes_per_id: FxHashMap<&str, u32> = FxHashMap::default();
        cluster.nodes.values().for_each(|node| *nodes_per_id.entry(&node.provider_id).or_default() += 1);
        let overheads = overheads(cluster);
        let mut of_group = vec![Vec::new(); groups.len()];
        let mut nodes = Vec::with_capacity(cluster.nodes.len());
        for node in cluster.nodes.values() {
            let member = members.get(node.provider_id.as_str()).copied();
            if let Some((group, _)) = member {
                of_group[group].push(nodes.len());
            }
            let state = first_impression(request, node, member.map(|(_, instance)| instance));
            nodes.push(NodeView { node, member, state, has_twin: nodes_per_id[node.provider_id.as_str()] > 1 });
        }

        let schedules = request.settings.schedules.iter();
        let windows: Vec<_> =
            schedules.filter_map(|schedule| Some((schedule, schedule.opened(request.now)?))).collect();
        let mut warnings = Vec::new();
        let mut views = Vec::new();
        for (group, own_nodes) in groups.iter().zip(&of_group) {
            let mut warn = |warning: String| warnings.push(format!("group {}: {warning}", group.name));
            let mut view = GroupView::new(request, group, own_nodes, &mut nodes, &overheads, &mut warn);
            view.apply_bounds(&windows, &mut warn);
            view.count_coming(request.now, |instance| {
                instance.provider_id.is_empty() || !nodes_per_id.contains_key(&*instance.provider_id)
            });
            views.push(view);
        }

        let overdue = views.iter().filter(|view| view.counts.long_unregistered > 0);
        let overdue = overdue.flat_map(|view| view.group.live_instances());
        let overdue: Vec<_> = overdue.filter(|instance| !nodes_per_id.contains_key(&*instance.provider_id)).collect();
        let is_suspect = |view: &&NodeView| {
            view.member.is_none() && overdue.iter().any(|instance| instance.could_have(&view.node.provider_id))
        };
        warnings.extend(nodes.iter().find(is_suspect).map(|NodeView { node, .. }| {
            format!(
                "node {} has the providerID {:?}, which matches no instance; let a cloud controller manager set it",
                node.name, node.provider_id
            )
        }));
        let mut counts = NodeCounts::default();
        nodes.iter().for_each(|node| counts.count(node.state));
        counts.unregistered = views.iter().map(|view| view.counts.unregistered).sum();
        counts.long_unregistered = views.iter().map(|view| view.counts.long_unregistered).sum();
        let limits = &request.settings.scale_down;
        let healthy = counts.unready <= limits.ok_unready_count
            || f64::from(counts.unready) * 100.0 <= limits.max_unready_percent * nodes.len() as f64;
        Self { groups: views, nodes, counts, healthy, warnings }
    }
}

/// A node's state before its group's template is known.
fn first_impression(request: Request, node: &Node, instance: Option<&Instance>) -> NodeState {
    let step = request.memory.and_then(|memory| memory.removals.get(&*node.name)).map(|removal| removal.step);
    let lost_its_instance = || {
        let id = digest(&node.provider_id);
        request.memory.is_some_and(|memory| memory.groups.values().any(|group| group.registered.contains(&id)))
    };
    let is_gone = instance.map_or_else(lost_its_instance, |instance| instance.state == InstanceState::Terminating);
    let has_startup_taint = node.taints.iter().any(|taint| request.settings.taints.is_startup(taint));
    match step {
        _ if is_gone || node.deleting => NodeState::Gone,
        Some(step) if step >= RemovalStep::TerminateUnsure => NodeState::Gone,
        Some(_) => NodeState::Draining,
        None if node.readiness == Readiness::Ready && !has_startup_taint => NodeState::Ready,
        None => NodeState::Unready,
    }
}

impl NodeCounts {
    fn count(&mut self, state: NodeState) {
        *match state {
            NodeState::Ready => &mut self.ready,
            NodeState::Starting => &mut self.starting,
            NodeState::Unready => &mut self.unready,
            NodeState::Draining | NodeState::Gone => &mut self.leaving,
        } += 1;
    }
}

impl<'a> GroupView<'a> {
    fn new(
        request: Request<'a>,
        group: &'a Group,
        own_nodes: &[usize],
        nodes: &mut [NodeView<'a>],
        overheads: &FxHashMap<&Sym, Overhead>,
        mut warn: impl FnMut(String),
    ) -> Self {
        let Request { snapshot: Snapshot { cluster, .. }, settings, now, .. } = request;
        let memory = request.memory.and_then(|memory| memory.groups.get(&group.name));
        let known = memory.map(|memory| &memory.lessons);
        let bought_for =
            memory.iter().flat_map(|memory| &memory.bought_for).filter_map(|key| cluster.pods.get(key.as_str()));
        let refused = bought_for.filter(|pod| pod.is_unplaced() && pod.unschedulable);
        let waiting: Vec<Waiting> = refused.map(|pod| Waiting::new(pod, cluster)).collect();
        let remembered = learn(group, known, &[], &[], &settings.taints);
        let expected = Template::build(group, &remembered, &settings.taints);
        let options = settings.group_defaults.with(&expected.options, &mut warn);

        let mut counts = NodeCounts::default();
        let mut samples = Vec::new();
        for index in own_nodes {
            let NodeView { node, member: Some((_, instance)), state, .. } = &mut nodes[*index] else { continue };
            let is_young = now.duration_since(node.created) < options.max_startup_time
                && instance.state != InstanceState::SetAside;
            match state {
                NodeState::Unready if is_young && node.readiness != Readiness::Unreachable => {
                    *state = NodeState::Starting
                }
                NodeState::Ready if is_young && is_settling(node, &expected, &waiting, now) => {
                    *state = NodeState::Starting
                }
                // Whoever cordons a node often taints it too.
                NodeState::Ready if !node.cordoned => {
                    samples.push(Sample {
                        node,
                        instance,
                        overhead: overheads.get(&node.name).cloned().unwrap_or_default(),
                        attach_limits: cluster.attach_limits.get(&*node.name).map(|l| &**l),
                    });
                }
                _ => {}
            }
            counts.count(*state);
        }
        let lessons = learn(group, known, &samples, &waiting, &settings.taints);
        let template =
            if lessons == remembered { expected } else { Template::build(group, &lessons, &settings.taints) };
        group.warnings.iter().chain(&template.warnings).cloned().for_each(&mut warn);
        group.frozen.iter().for_each(|why| warn(format!("it is left as it is: {why}")));
        group.cannot_grow.iter().for_each(|why| warn(format!("it cannot grow: {why}")));

        let failure =
            |error: &CloudError, retry_at| Failure { group: group.name.clone(), error: error.clone(), retry_at };
        let last_failure = match request.memory {
            None => group.failure_since(None).map(|error| (error.at.unwrap_or(now), failure(error, None))),
            Some(_) => {
                memory.and_then(|m| m.failure.as_ref()).map(|(b, error)| (b.failed_at, failure(error, Some(b.until()))))
            }
        };
        Self {
            group,
            memory,
            price: price_of(group, &template.node().capacity, &mut warn),
            template: Arc::new(template),
            lessons,
            options,
            min: 0,
            max: 0,
            min_window: None,
            max_window: None,
            failing: last_failure.clone().map(|(_, f)| f).filter(|failure| failure.retry_at.is_none_or(|at| now < at)),
            last_failure,
            counts,
            booting: Vec::new(),
            promised: 0,
        }
    }

    fn apply_bounds(&mut self, windows: &[(&'a Schedule, Timestamp)], mut warn: impl FnMut(String)) {
        let group = self.group;
        (self.min, self.max) = group.bounds.unwrap_or((group.target, group.target));
        if let Some(cloud_max) = group.cloud_max.filter(|cloud_max| self.max > *cloud_max) {
            warn(format!(
                "its maximum is {cloud_max}, not {}, since the cloud allows no more; raise it there",
                self.max
            ));
        }
        // Where windows overlap, the later in the file wins.
        for (schedule, opened) in windows.iter().copied().filter(|(schedule, _)| schedule.groups.matches(group)) {
            if let Some(min) = schedule.min_size {
                (self.min, self.min_window) = (min, Some(schedule));
                if min > self.max && self.max_window.is_some() {
                    (self.max, self.max_window) = (group.bounds.map_or(min, |(_, max)| max), None);
                }
            }
            if let Some(max) = schedule.max_size {
                (self.min, self.max, self.max_window) = (self.min.min(max), max, Some((schedule, opened)));
            }
        }
        self.max = self.max.min(group.cloud_max.unwrap_or(u32::MAX));
        self.min = self.min.min(self.max).max(group.cloud_min);
    }

    fn count_coming(&mut self, now: Timestamp, has_no_node: impl Fn(&Instance) -> bool) {
        let group = self.group;
        for instance in group.live_instances().filter(|instance| instance.error.is_none() && has_no_node(instance)) {
            let waited = self.memory.and_then(|memory| memory.unregistered.get(&instance.id));
            let was_node = self.memory.is_some_and(|memory| memory.registered.contains(&digest(&instance.provider_id)));
            if was_node
                || waited.is_some_and(|w| {
                    w.given_up.is_some() || now.duration_since(w.since) >= self.options.max_provision_time
                })
            {
                self.counts.long_unregistered += 1;
            } else {
                self.booting.push(instance);
            }
        }
        self.booting.sort_by_key(|instance| &instance.id);
        if self.failing.is_none() && group.cannot_grow.is_none() {
            // Bounded, so that an absurd size from a file or a plugin cannot exhaust memory.
            self.promised = group.unfilled().min(20_000);
        }
        self.counts.unregistered = self.booting.len() as u32 + self.promised;
    }

    pub fn zone_index(&self, name: &str) -> Option<usize> {
        self.group.zones.iter().position(|zone| &*zone.name == name)
    }
}

/// Ready, but its device plugin has not reported, or what labels and untaints it has not run.
fn is_settling(node: &Node, expected: &Template, waiting: &[Waiting], now: Timestamp) -> bool {
    let lacks_device = expected.node().allocatable.extended.iter().any(|(name, _)| node.allocatable.get(name) == 0);
    let refuses = |pod: &Waiting| pod.is_kept_off(expected.node(), node);
    lacks_device || (now.duration_since(node.since) < SETTLING && waiting.iter().any(refuses))
}
