//! The simulated cluster of one plan, with the nodes that are coming and those that the plan adds.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Request, blockers,
    survey::{GroupView, NodeState, NodeView, Survey},
};
use crate::{
    memory::NodeLoad,
    model::*,
    policy::{Advisors, GroupFacts},
    sched::{Checkpoint, ClassId, Classes, NodeId, Refusal, World},
    settings::Limits,
    time::Timestamp,
};

pub(super) struct Stage<'a> {
    pub request: Request<'a>,
    pub advisors: &'a Advisors<'a>,
    pub survey: &'a Survey<'a>,
    pub groups: &'a [GroupView<'a>],
    pub facts: Arc<[GroupFacts]>,
    pub world: World<'a>,
    /// What each of the world's nodes stands for.
    pub places: Vec<Place<'a>>,
    /// In the order of the survey's nodes.
    pub hosts: Vec<Host<'a>>,
    pub growth: Vec<Growth>,
    pub totals: Totals,
    pub unplaced: Vec<Resident<'a>>,
    /// For each class, the budgets that select it, as indices into the cluster's budgets.
    pub budgets_of: Vec<Vec<usize>>,
    /// For advice: buy as if there were no limits.
    pub unlimited: bool,
    pub rounds: u64,
    pub warnings: Vec<String>,
    pub revisit_at: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Existing {
        host: usize,
    },
    Coming {
        group: usize,
        instance: Option<&'a Instance>,
        host: Option<usize>,
    },
    /// `pinned` when it serves a pod only if it lands in that zone.
    Planned {
        group: usize,
        zone: usize,
        nth_in_zone: u32,
        pinned: bool,
    },
}

pub(super) type Resident<'a> = (&'a Pod, ClassId);

/// A real node in the simulation.
#[derive(Default)]
pub(super) struct Host<'a> {
    pub id: NodeId,
    /// Without finished and expendable pods.
    pub pods: Vec<Resident<'a>>,
    expendable: Vec<ClassId>,
    pub utilization: Utilization,
    /// A pod that this plan puts here.
    pub needed_by: Option<&'a Pod>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Utilization {
    pub resource: &'static str,
    pub share: f64,
    pub threshold: f64,
}

#[derive(Default)]
pub(super) struct Growth {
    pub added: u32,
    pub packing: Vec<NodeLoad>,
    /// Instances in each zone, those coming and planned included.
    pub zone_sizes: Vec<u32>,
    /// For each zone, the DaemonSet pods that a new node runs.
    daemons: Vec<Vec<ClassId>>,
    /// What a new node offers in any zone, after its DaemonSet pods.
    pub room: Resources,
    pub overfull: Option<String>,
    pub notes: Vec<String>,
    pub sample_pods: Vec<String>,
}

/// What the cluster limits count.
#[derive(Clone, Default)]
pub(super) struct Totals {
    pub nodes: i64,
    pub cpu: i64,
    pub memory: i64,
    /// In the order of [`Limits::gpus`].
    pub gpus: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Limit {
    GroupMax,
    Flag(&'static str),
}

#[derive(Clone, Copy)]
pub(super) struct Mark(Checkpoint, usize);

impl Totals {
    pub fn add(&mut self, node: &Node, limits: &Limits, times: i64) {
        self.nodes += times;
        self.cpu = self.cpu.saturating_add(node.capacity.cpu().saturating_mul(times));
        self.memory = self.memory.saturating_add(node.capacity.memory().saturating_mul(times));
        self.gpus.resize(limits.gpus.len(), 0);
        for (total, (kind, _)) in self.gpus.iter_mut().zip(&limits.gpus) {
            *total = total.saturating_add(gpus_of_kind(node, kind).saturating_mul(times));
        }
    }
}

pub(super) fn gpus_of_kind(node: &Node, kind: &str) -> i64 {
    let is_labelled = || node.labels.iter().any(|(key, value)| key.ends_with("accelerator") && &**value == kind);
    node.capacity.gpu().filter(|(resource, _)| *resource == kind || is_labelled()).map_or(0, |(_, count)| count)
}

impl<'a> Stage<'a> {
    pub fn new(request: Request<'a>, survey: &'a Survey<'a>, advisors: &'a Advisors<'a>) -> Self {
        let cluster = &request.snapshot.cluster;
        let mut classes = Classes::new(cluster);
        let mut hosts: Vec<Host> = survey.nodes.iter().map(|_| Host::default()).collect();
        let by_name: FxHashMap<&Sym, usize> =
            survey.nodes.iter().enumerate().map(|(i, view)| (&view.node.name, i)).collect();
        let (mut unplaced, mut nominated) = (Vec::new(), Vec::new());
        for pod in cluster.pods.values().filter(|pod| pod.phase != Phase::Finished) {
            let class = classes.of_pod(pod);
            let expendable = pod.shape.priority < request.settings.scale_up.expendable_below;
            match pod.node.as_ref().and_then(|name| by_name.get(name)) {
                Some(host) if expendable => hosts[*host].expendable.push(class),
                Some(host) => hosts[*host].pods.push((pod, class)),
                None if pod.is_unplaced() => {
                    unplaced.push((&**pod, class));
                    let host = pod.nominated.as_ref().and_then(|name| by_name.get(name)).filter(|_| !expendable);
                    nominated.extend(host.map(|host| (&**pod, class, *host)));
                }
                None => {}
            }
        }
        let daemons: Vec<ClassId> = cluster.daemon_sets.values().map(|shape| classes.of_shape(shape)).collect();
        let mut budgets_of = vec![Vec::new(); classes.count()];
        for (index, budget) in cluster.budgets.values().enumerate() {
            classes.matching(&budget.pods).into_iter().for_each(|class| budgets_of[class].push(index));
        }
        let mut stage = Self {
            request,
            advisors,
            survey,
            groups: &survey.groups,
            facts: survey.groups.iter().map(facts).collect(),
            world: World::new(classes),
            places: Vec::new(),
            hosts,
            growth: Vec::new(),
            totals: Totals::default(),
            unplaced,
            budgets_of,
            unlimited: false,
            rounds: 0,
            warnings: Vec::new(),
            revisit_at: None,
        };
        stage.growth = survey.groups.iter().map(|view| stage.growth_of(view, &daemons)).collect();
        stage.add_real_nodes();
        (0..survey.groups.len()).for_each(|group| stage.add_coming_nodes(group));
        for (pod, class, host) in nominated {
            stage.world.place(class, stage.hosts[host].id, 1);
            stage.hosts[host].needed_by = Some(pod);
        }
        stage.world.settle();
        stage
    }

    fn growth_of(&mut self, view: &'a GroupView<'a>, daemons: &[ClassId]) -> Growth {
        let nodes = &view.template.nodes;
        let mut growth =
            Growth { zone_sizes: vec![0; nodes.len()], room: nodes[0].allocatable.clone(), ..Growth::default() };
        for zone in view.group.live_instances().filter_map(|instance| view.zone_index(&instance.zone)) {
            growth.zone_sizes[zone] += 1;
        }
        for node in nodes {
            let landing: Vec<_> =
                daemons.iter().copied().filter(|class| self.world.admits(*class, node).is_ok()).collect();
            let before = self.world.checkpoint();
            let id = self.world.imagine_node(node, &view.template.attach_limits);
            for class in &landing {
                if let Err(refusal @ Refusal::Insufficient { .. }) = self.world.has_room(*class, id) {
                    let name = self.world.shape(*class).owner.as_ref().map_or("", |owner| &owner.name);
                    growth.overfull = Some(format!("{refusal} for DaemonSet {name}"));
                }
                self.world.place(*class, id, 1);
            }
            growth.room.lower_to(&self.world.free(id));
            self.world.roll_back(before);
            growth.daemons.push(landing);
        }
        if let Some(why) = growth.overfull.as_ref().filter(|_| view.group.cannot_grow.is_none()) {
            let group = &view.group.name;
            self.warnings
                .push(format!("group {group}: it takes no pods, since a new node {why}; use a larger machine"));
        }
        growth
    }

    /// Searches take the first node that fits, so nodes that will stay come first, and the fuller before the emptier.
    fn add_real_nodes(&mut self) {
        let Request { snapshot, settings, memory, .. } = self.request;
        let mut order = Vec::new();
        for (index, view) in self.survey.nodes.iter().enumerate() {
            let group = view.member.map(|(group, _)| &self.groups[group]);
            let utilization = group.map(|group| self.utilization(index, view, group)).unwrap_or_default();
            let could_go = group.is_some_and(|group| {
                let rules = blockers::Rules::new(settings, &group.options, self.request.now);
                utilization.share <= utilization.threshold
                    && view.node.pinned_by.is_none()
                    && group.group.target > group.min
                    && self.hosts[index]
                        .pods
                        .iter()
                        .all(|(pod, class)| rules.blocker(pod, !self.budgets_of[*class].is_empty()).is_none())
            });
            let has_timer = memory.is_some_and(|memory| memory.unneeded.contains_key(&*view.node.name));
            self.hosts[index].utilization = utilization;
            if view.state != NodeState::Starting {
                order.push((has_timer, could_go, -(utilization.share * 1e6) as i64, index));
            }
        }
        order.sort_unstable();
        for (.., index) in order {
            let NodeView { node, state, .. } = self.survey.nodes[index];
            let id = self.world.add_node(node, snapshot.cluster.attach_limits.get(&*node.name).map(|limits| &**limits));
            self.places.push(Place::Existing { host: index });
            let host = &mut self.hosts[index];
            host.id = id;
            host.pods.iter().for_each(|(_, class)| self.world.place(*class, id, 1));
            host.expendable.iter().for_each(|class| self.world.lend(*class, id));
            if state != NodeState::Ready {
                self.world.close(id);
            }
            self.totals.add(node, &settings.limits, (state != NodeState::Gone).into());
        }
    }

    fn utilization(&self, host: usize, view: &NodeView, group: &GroupView) -> Utilization {
        let gpu = view.node.allocatable.gpu().or(group.template.node().allocatable.gpu());
        let (mut used, mut ignored) = ([0.0; 3], [0.0; 3]);
        for (pod, _) in self.hosts[host].pods.iter().filter(|(pod, _)| !pod.is_long_gone(self.request.now)) {
            let Shape { requests, role, .. } = &*pod.shape;
            let is_ignored = (*role == Role::Daemon && group.options.ignore_daemon_utilization)
                || (*role == Role::Mirror && self.request.settings.scale_down.ignore_mirror_utilization);
            let amounts = [requests.cpu(), requests.memory(), gpu.map_or(0, |(name, _)| requests.get(name))];
            let sums = if is_ignored { &mut ignored } else { &mut used };
            sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount as f64);
        }
        let share = |index: usize, has: i64| used[index] / (has as f64 - ignored[index]).max(1.0);
        let (cpu, memory) = (share(0, view.node.allocatable.cpu()), share(1, view.node.allocatable.memory()));
        let threshold = group.options.utilization_threshold;
        match gpu {
            Some((_, count)) => Utilization {
                resource: "GPUs",
                share: share(2, count),
                threshold: group.options.gpu_utilization_threshold,
            },
            None if cpu >= memory => Utilization { resource: "CPU", share: cpu, threshold },
            None => Utilization { resource: "memory", share: memory, threshold },
        }
    }

    fn add_coming_nodes(&mut self, group: usize) {
        let view = &self.groups[group];
        let starting = self.survey.nodes.iter().enumerate().take(if view.counts.starting > 0 { usize::MAX } else { 0 });
        for (host, node) in starting.filter(|(_, node)| node.state == NodeState::Starting) {
            let Some((_, instance)) = node.member.filter(|(of, _)| *of == group) else { continue };
            let zone = view.zone_index(node.node.labels.value(ZONE).unwrap_or(&instance.zone)).unwrap_or(0);
            let id = self.imagine(group, zone, Place::Coming { group, instance: Some(instance), host: Some(host) });
            self.hosts[host].id = id;
            let bound = self.hosts[host].pods.iter().filter(|(pod, _)| pod.shape.role == Role::Workload);
            bound.for_each(|(_, class)| self.world.place(*class, id, 1));
        }
        let unzoned = view.booting.iter().map(|instance| Some(*instance));
        for instance in unzoned.chain((0..view.promised).map(|_| None)) {
            let zone = instance.and_then(|instance| view.zone_index(&instance.zone)).unwrap_or_else(|| {
                let zone = self.hoped_for_zone(group);
                self.growth[group].zone_sizes[zone] += 1;
                zone
            });
            self.imagine(group, zone, Place::Coming { group, instance, host: None });
        }
    }

    /// Where capacity that has no instance yet will land. Until the cloud says otherwise, it is where it is needed.
    fn hoped_for_zone(&self, group: usize) -> usize {
        let (view, sizes) = (&self.groups[group], &self.growth[group].zone_sizes);
        let mut needed =
            view.memory.and_then(|memory| memory.request.as_ref()).into_iter().flat_map(|r| &r.needed_zones);
        let short = needed.find_map(|(name, count)| view.zone_index(name).filter(|zone| sizes[*zone] < *count));
        short.unwrap_or_else(|| self.next_zones(group)[0])
    }

    /// The cloud lately failed to put a node in this zone.
    pub fn zone_is_out(&self, group: usize, zone: usize) -> bool {
        let view = &self.groups[group];
        let backoff =
            view.memory.zip(view.group.zones.get(zone)).and_then(|(memory, zone)| memory.missed_zones.get(&zone.name));
        backoff.is_some_and(|backoff| backoff.holds(self.request.now))
    }

    /// The zones in which the group's next instance may land. Never empty.
    pub fn next_zones(&self, group: usize) -> Vec<usize> {
        let sizes = &self.growth[group].zone_sizes;
        let balances = self.groups[group].group.balances_zones;
        let rank = |zone: usize| (self.zone_is_out(group, zone), if balances { sizes[zone] } else { 0 });
        let best = (0..sizes.len()).map(rank).min();
        (0..sizes.len()).filter(|zone| Some(rank(*zone)) == best).collect()
    }

    fn imagine(&mut self, group: usize, zone: usize, place: Place<'a>) -> NodeId {
        let template = &self.groups[group].template;
        let id = self.world.imagine_node(&template.nodes[zone], &template.attach_limits);
        self.growth[group].daemons[zone].iter().for_each(|class| self.world.place(*class, id, 1));
        self.totals.add(&template.nodes[zone], &self.request.settings.limits, 1);
        self.places.push(place);
        id
    }

    /// Adds a node to the plan, whatever the limits.
    pub fn buy(&mut self, group: usize, zone: usize) -> NodeId {
        let growth = &mut self.growth[group];
        growth.added += 1;
        growth.zone_sizes[zone] += 1;
        let nth_in_zone = growth.zone_sizes[zone];
        self.imagine(group, zone, Place::Planned { group, zone, nth_in_zone, pinned: false })
    }

    /// Whether a fresh node of the group would take a pod of the class.
    pub fn try_new_node(&mut self, group: usize, zone: usize, class: ClassId) -> Result<(), Refusal<'a>> {
        self.world.admits(class, &self.groups[group].template.nodes[zone])?;
        let mark = self.mark();
        let id = self.buy(group, zone);
        let verdict = self.world.has_room(class, id);
        self.roll_back(mark);
        verdict
    }

    pub fn mark(&self) -> Mark {
        Mark(self.world.checkpoint(), self.places.len())
    }

    pub fn roll_back(&mut self, Mark(checkpoint, places): Mark) {
        self.world.roll_back(checkpoint);
        for place in self.places.drain(places..) {
            if let Place::Planned { group, zone, .. } = place {
                self.growth[group].added -= 1;
                self.growth[group].zone_sizes[zone] -= 1;
                self.totals.add(&self.groups[group].template.nodes[zone], &self.request.settings.limits, -1);
            }
        }
    }

    /// No fault keeps the group from growing. Its limits may.
    pub fn can_launch(&self, group: usize) -> bool {
        let view = &self.groups[group];
        view.failing.is_none() && view.group.frozen.is_none() && view.group.cannot_grow.is_none()
    }

    /// How many more nodes the group may get, and the limit that says so.
    pub fn headroom(&self, group: usize) -> (u32, Limit) {
        let (view, added) = (&self.groups[group], i64::from(self.growth[group].added));
        let (settings, node) = (self.request.settings, view.template.node());
        let at_once = (i64::from(settings.scale_up.max_nodes_at_once) - added, Limit::Flag("--max-nodes-per-scaleup"));
        let limits = &settings.limits;
        let fits = |max: i64, used: i64, each: i64| max.saturating_sub(used).checked_div(each).unwrap_or(i64::MAX);
        let others = [
            (i64::from(view.max) - i64::from(view.group.target) - added, Limit::GroupMax),
            (
                limits.max_nodes.map_or(i64::MAX, |max| i64::from(max) - self.totals.nodes),
                Limit::Flag("--max-nodes-total"),
            ),
            (
                fits(limits.cores.end().saturating_mul(1000), self.totals.cpu, node.capacity.cpu()),
                Limit::Flag("--cores-total"),
            ),
            (
                fits(limits.memory_gib.end().saturating_mul(1 << 30), self.totals.memory, node.capacity.memory()),
                Limit::Flag("--memory-total"),
            ),
            (
                if settings.scale_up.from_zero || self.survey.counts.ready > 0 { i64::MAX } else { 0 },
                Limit::Flag("--scale-up-from-zero"),
            ),
        ];
        let gpus = limits.gpus.iter().enumerate().map(|(index, (kind, range))| {
            (
                fits(*range.end(), self.totals.gpus.get(index).copied().unwrap_or(0), gpus_of_kind(node, kind)),
                Limit::Flag("--gpu-total"),
            )
        });
        let binding = others.into_iter().chain(gpus).filter(|_| !self.unlimited).chain([at_once]);
        let (room, limit) = binding.min_by_key(|(room, _)| (*room).max(0)).unwrap_or(at_once);
        (room.max(0) as u32, limit)
    }

    pub fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn revisit(&mut self, at: Timestamp) {
        self.revisit_at = Some(self.revisit_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Notes that the plan counts on the node for this pod.
    pub fn rely_on(&mut self, node: NodeId, pod: &'a Pod) {
        if let Place::Existing { host } = self.places[node] {
            self.hosts[host].needed_by.get_or_insert(pod);
        }
    }
}

fn facts(view: &GroupView) -> GroupFacts {
    GroupFacts {
        name: view.group.name.clone(),
        min: view.min,
        max: view.max,
        labels: view.template.node().labels.clone(),
        tags: view.group.tags.clone(),
        zones: view.group.zones.iter().map(|zone| zone.name.to_string()).collect(),
        capacity: view.template.node().capacity.clone(),
        price: view.price,
    }
}

impl Growth {
    pub fn note(&mut self, note: String) {
        if self.notes.len() < 5 && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
