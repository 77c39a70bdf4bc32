//! One pass of the loop.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use concertina_core::{
    Request,
    memory::{GroupMemory, LONG_RETRY_DELAY, Memory},
    model::{Carried, CloudError, Snapshot, digest},
    plan::{Phase, Plan},
    policy::Advisors,
    provider::{Change, Provider, Selection},
    removal::Event,
    settings::Settings,
    time::{Duration, Timestamp, after},
};

use crate::{
    Action, Clock, ClusterApi, Describer, Lister, NoticeQueue, Plugins, View,
    listing::CloudView,
    steering::DrainSteering,
    store::Store,
    time_slice::Backlog,
    track::{Tracker, back_off},
};

/// How soon a pass follows one that changed something, and how often a drain is advanced.
const SOON: Duration = Duration::from_secs(1);

/// After calls that took this long, drains wait for a plan made on a fresh view.
const MAX_PLAN_AGE: Duration = Duration::from_secs(10);

/// How long a plugin that is gone can come back to its store.
const KEEP_STORE: Duration = Duration::from_hours(24 * 7);

#[derive(Clone, Default)]
pub struct Options {
    pub settings: Settings,
    pub selection: Selection,
    /// The longest time between passes, and between listings of the cloud.
    pub scan_interval: Duration,
    /// Decide, and change nothing.
    pub dry_run: bool,
    pub seed: u64,
    pub own_pod: Option<String>,
    /// The Lease is Cluster Autoscaler's own, so it has stopped, and nobody else will take its taints off.
    pub inherits_taints: bool,
}

pub struct Ports<'a> {
    pub cluster: &'a mut dyn ClusterApi,
    /// For changing calls.
    pub provider: &'a mut dyn Provider,
    pub lister: &'a mut dyn Lister,
    pub clock: &'a dyn Clock,
}

pub struct Controller<'a> {
    pub(crate) cluster: &'a mut dyn ClusterApi,
    pub(crate) provider: &'a mut dyn Provider,
    pub(crate) clock: &'a dyn Clock,
    pub(crate) options: &'a Options,
    pub(crate) memory: Memory,
    pub(crate) store: Store,
    pub(crate) cloud: CloudView,
    pub(crate) backlog: Backlog,
    pub(crate) steering: DrainSteering,
    pub(crate) actions: Vec<Action>,
    /// The nodes that still carry what Cluster Autoscaler left on them. `None` until the first look.
    pub(crate) inherited: Option<BTreeSet<String>>,
    pub(crate) notices: Option<&'a mut dyn NoticeQueue>,
    lister: &'a mut dyn Lister,
    describer: Describer,
    carried: Carried,
    is_cloud_lost: bool,
    has_put_off_drains: bool,
}

#[derive(Clone)]
pub struct Report {
    pub now: Timestamp,
    pub snapshot: Arc<Snapshot>,
    pub plan: Arc<Plan>,
    pub actions: Vec<Action>,
    /// When the next pass is due, if nothing changes in the cluster.
    pub next_pass: Timestamp,
    /// No change of ours is under way, so only time or the cluster can bring the next one.
    pub settled: bool,
    /// The plan's reasons are fit to show on pods: the view is current, or only the cloud is gone, and has been a while.
    pub explains: bool,
    /// Of memory, as it was last written.
    pub memory_bytes: usize,
    /// How long each phase of planning took.
    pub phases: Vec<(Phase, std::time::Duration)>,
}

impl<'a> Controller<'a> {
    pub fn new(Ports { cluster, provider, lister, clock }: Ports<'a>, options: &'a Options, memory: Memory) -> Self {
        Self {
            cluster,
            provider,
            clock,
            options,
            store: Store::holding(memory.clone()),
            memory,
            cloud: CloudView::default(),
            backlog: Backlog::default(),
            steering: DrainSteering::default(),
            actions: Vec::new(),
            inherited: None,
            notices: None,
            lister,
            describer: Describer::default(),
            carried: Carried::default(),
            is_cloud_lost: false,
            has_put_off_drains: false,
        }
    }

    pub fn read_notices_from(&mut self, queue: &'a mut dyn NoticeQueue) {
        self.notices = Some(queue);
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn pass(&mut self, plugins: &mut dyn Plugins) -> Report {
        self.store.begin_pass();
        self.backlog.begin_pass();
        let (snapshot, now) = self.observe(plugins);
        let Options { settings, seed, dry_run, .. } = self.options;
        let request =
            Request { snapshot: &snapshot, memory: Some(&self.memory), settings, now, seed: *seed, focus: None };
        let (advisors, mut begun) = (plugins.advisors(), Vec::new());
        let plan = concertina_core::plan_in_phases(request, &advisors, &mut |it| begun.push((it, Instant::now())));
        let ends = begun.iter().skip(1).map(|(_, at)| *at).chain([Instant::now()]);
        let phases = begun.iter().zip(ends).map(|((phase, start), end)| (*phase, end - *start)).collect();
        self.carried.clone_from(&plan.carried);

        if snapshot.stale.is_none() {
            self.remember(&snapshot, &plan, now);
            self.remember_stores(&plan, &advisors, now);
            if !dry_run {
                self.act(&snapshot, &plan, now);
            }
        } else if self.is_cloud_lost && !dry_run {
            // No node can be bought or removed, so those that were being drained are needed back in service.
            self.tell_removals(&snapshot, &Event::CloudLost);
            self.restore_pods(&snapshot);
            self.release_nodes(&snapshot);
            self.steering = DrainSteering::default();
            self.set_soft_taints(&snapshot, &plan);
        }
        Report { phases, ..self.report(snapshot, plan, now) }
    }

    /// Reads the cluster and the cloud, and changes neither.
    pub fn observe(&mut self, plugins: &mut dyn Plugins) -> (Snapshot, Timestamp) {
        self.list_cloud();
        let View { cluster, stale, lagging, mut warnings } = self.cluster.view();
        if self.cloud.idle_with_nodes.take_if(|nodes| *nodes != cluster.nodes.len()).is_some() {
            // The cluster is read after the listing that its change calls for.
            return self.observe(plugins);
        }
        let now = self.clock.now();
        warnings.extend(plugins.refresh(&cluster));
        warnings.extend(self.store.warning());
        let unlisted = self.cloud.why_stale(self.options.scan_interval, now);
        self.is_cloud_lost = stale.is_none() && unlisted.is_some() && self.cloud.is_lost(now);
        let mut unmatched = Vec::new();
        let mut groups = self.options.selection.apply(self.cloud.groups.clone(), &cluster, &mut unmatched);
        self.describer.describe(&mut groups, plugins, &mut self.memory, now);
        match &unlisted {
            Some(why) => {
                for group in &mut groups {
                    group.frozen = Some(why.clone());
                }
                warnings.push(why.clone());
            }
            None if groups.is_empty() && unmatched.is_empty() => warnings.push(format!(
                "none of the {} groups that the cloud lists is managed; give each bounds, such as with --nodes",
                self.cloud.groups.len()
            )),
            None => warnings.extend(unmatched),
        }
        warnings.extend(stale.iter().map(|why| format!("nothing is changed for now: {why}")));
        warnings
            .extend(lagging.iter().filter(|_| stale.is_none()).map(|why| format!("nothing is removed for now: {why}")));
        let mut snapshot = Snapshot {
            cluster,
            groups,
            live: true,
            stale: stale.or(unlisted),
            lagging,
            memory_error: self.store.lasting_failure(now),
            own_pod: self.options.own_pod.clone(),
            warnings,
            carried: self.carried.clone(),
            feeds: plugins.feeds(),
            answers: None,
        };
        if let Some(listed_at) = self.cloud.listed_at.filter(|_| snapshot.stale.is_none()) {
            let tracker = Tracker::new(&snapshot.cluster, &self.options.settings, listed_at, now);
            self.actions.extend(tracker.track(&mut self.memory, &mut snapshot.groups));
            let trouble = self.take_notices(&snapshot.groups, now);
            snapshot.warnings.extend(trouble);
            self.tell_removals(&snapshot, &Event::Listed(listed_at));
            self.check_placements(&snapshot, now);
            self.follow_replacements(&snapshot, now);
        }
        (snapshot, now)
    }

    fn list_cloud(&mut self) {
        self.take_listing();
        let now = self.clock.now();
        if self.cloud.is_due(self.options.scan_interval, now) {
            let operations = self.memory.groups.values().flat_map(|group| &group.operations);
            if self.lister.start(operations.map(|operation| operation.handle.clone()).collect(), now) {
                self.cloud.asked(now);
                self.take_listing();
            }
        }
    }

    fn take_listing(&mut self) {
        // One that an earlier term began may not show what another leader has done since.
        if let Some(listing) = self.lister.take().filter(|_| self.cloud.has_asked()) {
            self.follow_operations(listing.operations);
            self.cloud.answered(listing.began, listing.groups);
        }
    }

    fn remember(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) {
        let (memory, settings) = (&mut self.memory, &self.options.settings);
        memory.gangs.clone_from(&plan.gang_waits);
        for status in &plan.groups {
            let known = memory.groups.entry(status.name.clone()).or_default();
            known.learned.clone_from(&status.learned);
            known.packing.clone_from(&status.packing);
            known.reclaimed_at.take_if(|at| status.is_being_reclaimed && now.duration_since(*at).as_mins() >= 1);
            known.reclaimed_at = known.reclaimed_at.or(status.is_being_reclaimed.then_some(now));
            known.bought_for.retain(|key| snapshot.cluster.pods.get(key.as_str()).is_some_and(|pod| pod.is_unplaced()));
            if let Some(error) = &status.failed_launch {
                self.actions.push(back_off(known, &status.name, error.clone(), 1, settings, now));
            }
        }
        // A plan that paused every removal says nothing about which nodes are needed.
        if snapshot.lagging.is_none() {
            let waiting = plan.kept_nodes.iter().filter(|kept| kept.cause.is_unneeded()).map(|kept| &kept.node);
            let unneeded = waiting.chain(plan.scale_downs.iter().map(|down| &down.node));
            memory.unneeded =
                unneeded.map(|node| (node.clone(), memory.unneeded.get(node).copied().unwrap_or(now))).collect();
        }
        let recheck = settings.scale_down.recheck_timeout;
        memory.rolled_back.retain(|_, failure| {
            let delay = if failure.taint_was_ignored { LONG_RETRY_DELAY.max(recheck) } else { recheck };
            now.duration_since(failure.at) < delay
        });
    }

    fn remember_stores(&mut self, plan: &Plan, advisors: &Advisors, now: Timestamp) {
        let stores = &mut self.memory.plugin_stores;
        for (name, values) in &plan.plugin_stores {
            let store = stores.entry(name.clone()).or_default();
            store.values = values.clone();
            let is_absent = advisors.all().all(|advisor| advisor.name() != name);
            store.absent_since = is_absent.then(|| store.absent_since.unwrap_or(now));
        }
        stores.retain(|_, store| {
            !store.values.is_empty() && store.absent_since.is_none_or(|since| now.duration_since(since) < KEEP_STORE)
        });
    }

    /// Pending pods come first. Each step that calls out in a loop has a [time slice](crate::time_slice) of its own.
    fn act(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) {
        let may_remove = snapshot.lagging.is_none();
        self.nominate(snapshot, plan);
        let mut has_released = false;
        if may_remove {
            self.cancel_removals(snapshot, plan);
            self.restore_pods(snapshot);
            has_released = self.adopt_inherited_taints(snapshot) | self.release_nodes(snapshot);
        }
        // The plan did not count on a node that takes pods again. The next pass will.
        if !has_released {
            self.follow_refused_pods(snapshot, plan, now);
            self.grow(snapshot, plan, now);
        }
        self.withdraw_failed(snapshot);
        if may_remove {
            self.terminate_unregistered(snapshot, now);
            self.taint_late_nodes(snapshot);
            self.follow_renewals(snapshot, plan, now);
            self.follow_moves(plan, now);
            self.begin_removals(snapshot, plan, now);
            // A turn that was put off is still to be used.
            if self.options.settings.drain.steers && !self.has_put_off_drains {
                let is_draining = self.memory.removals.values().any(|it| !it.evict.is_empty() && it.urgency.is_none());
                self.steering.take_turn(snapshot, plan, is_draining, now);
            }
            let is_steered = self.set_soft_taints(snapshot, plan);
            // Never twice in a row, or a call that always hangs would stop every drain.
            self.has_put_off_drains = !self.has_put_off_drains && self.clock.now().duration_since(now) > MAX_PLAN_AGE;
            if !self.has_put_off_drains {
                self.advance_removals(snapshot, plan, is_steered);
            }
        }
        if self.save() {
            self.notices.iter_mut().for_each(|queue| queue.acknowledge());
        }
    }

    fn report(&mut self, snapshot: Snapshot, plan: Plan, now: Timestamp) -> Report {
        let actions = std::mem::take(&mut self.actions);
        let memory = &self.memory;
        let is_draining = memory.removals.values().any(|removal| !removal.step.is_sent()) || self.steering.is_active();
        let has_news = actions.iter().any(|action| !action.is_failed_call());
        let hurries = !self.options.dry_run
            && snapshot.stale.is_none()
            && (is_draining || has_news || self.backlog.exists || !plan.complete);
        let regular = self.cloud.next_due(self.options.scan_interval, now);
        let next_pass =
            [hurries.then(|| after(now, SOON)), plan.revisit_at].into_iter().flatten().fold(regular, Timestamp::min);
        let is_idle = |group: &GroupMemory| {
            group.absent_since.is_some()
                || (group.request.is_none() && group.operations.is_empty() && group.unregistered.is_empty())
        };
        let settled = actions.is_empty()
            && !self.backlog.exists
            && plan.complete
            && memory.removals.is_empty()
            && !self.steering.is_active()
            && memory.moves.is_empty()
            && memory.placement_checks.is_empty()
            && memory.groups.values().flat_map(|group| &group.rollout).all(|rollout| rollout.checks.is_empty())
            && memory.replacements.iter().all(|replacement| replacement.due <= now)
            && memory.groups.values().all(is_idle)
            && plan.scale_ups.is_empty()
            && snapshot.stale.is_none()
            && snapshot.lagging.is_none();
        let is_waiting =
            plan.pods.iter().any(|pod| pod.status) || !memory.unneeded.is_empty() || !plan.scale_downs.is_empty();
        let is_short = snapshot.groups.iter().any(|group| group.unfilled() > 0 || group.frozen.is_some());
        // Pods can be steered to a new Node only once a listing has its instance.
        let lacks_instance = plan.carried.assignments.iter().any(|it| it.instance.is_empty() && it.node.is_empty());
        let has_new_node = snapshot.cluster.nodes.values().any(|node| Some(node.created) > self.cloud.listed_at);
        let is_relisted = lacks_instance && has_new_node && self.cloud.relist_early(now);
        let next_pass = if is_relisted { now } else { next_pass };
        self.cloud.idle_with_nodes = (settled && !is_waiting && !is_short).then_some(snapshot.cluster.nodes.len());
        let explains = snapshot.stale.is_none() || self.is_cloud_lost;
        let (snapshot, plan) = (Arc::new(snapshot), Arc::new(plan));
        let memory_bytes = self.store.bytes;
        Report { now, snapshot, plan, actions, next_pass, settled, explains, memory_bytes, phases: Vec::new() }
    }

    pub(crate) fn known(&mut self, group: &str) -> &mut GroupMemory {
        self.memory.groups.entry(group.into()).or_default()
    }

    /// For a call to the cloud that is about to be made. The key is the same for the same intent, subject and time.
    pub(crate) fn change(&mut self, intent: &str, subject: &str, at: Timestamp, deadline: Option<Duration>) -> Change {
        self.cloud.is_outdated = true;
        let (a, b) = (digest(&format!("{intent} {subject} {at}")), digest(&format!("{at} {subject} {intent}")));
        let key = format!("{}-{}-4{}-8{}-{}", &a[..8], &a[8..12], &a[13..], &b[..3], &b[4..]);
        Change { key, is_repeat: false, nodes: Vec::new(), guard: self.cluster.write_guard(deadline) }
    }

    pub(crate) fn api_call_failed(&mut self, what: impl Into<String>, why: String) {
        self.actions.push(Action::CallFailed { what: what.into(), why, to_cloud: false });
    }

    pub(crate) fn cloud_call_failed(&mut self, what: String, error: &CloudError) {
        self.actions.push(Action::CallFailed { what, why: error.to_string(), to_cloud: true });
    }
}
