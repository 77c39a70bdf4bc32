//! One pass of the loop.

use std::sync::Arc;

use concertina_core::{
    Request,
    memory::{LONG_REST, Memory, RemovalStep},
    model::{Group, Snapshot, digest},
    plan::Plan,
    provider::{Provider, Selection},
    settings::Settings,
    time::{Duration, Timestamp, after},
};

use crate::{Action, Clock, ClusterApi, Describer, Plugins, View, track::track};

#[derive(Clone)]
pub struct Options {
    pub settings: Settings,
    pub selection: Selection,
    /// The longest time between passes, and between listings of the cloud.
    pub scan_interval: Duration,
    /// Decide, and change nothing.
    pub dry_run: bool,
    pub seed: u64,
    pub own_pod: Option<String>,
}

pub struct Controller<'a> {
    pub(crate) cluster: &'a mut dyn ClusterApi,
    pub(crate) provider: &'a mut dyn Provider,
    pub(crate) clock: &'a dyn Clock,
    pub(crate) options: &'a Options,
    pub(crate) memory: Memory,
    pub(crate) actions: Vec<Action>,
    /// When the cloud was last asked. `None` after a change, so that it is asked again.
    pub(crate) listed_at: Option<Timestamp>,
    saved: Memory,
    listing: Vec<Group>,
    /// With the time of the first failure in a row.
    listing_error: Option<(String, Timestamp)>,
    is_cloud_lost: bool,
    describer: Describer,
}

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
}

/// How often a drain is advanced.
const DRAIN_STEP: Duration = Duration::from_secs(1);
/// A listing that fails for less than this is waited out.
const CLOUD_PATIENCE: Duration = Duration::from_mins(2);

impl<'a> Controller<'a> {
    pub fn new(
        cluster: &'a mut dyn ClusterApi,
        provider: &'a mut dyn Provider,
        clock: &'a dyn Clock,
        options: &'a Options,
        memory: Memory,
    ) -> Self {
        let (actions, listing, listing_error, describer) = Default::default();
        Self {
            cluster,
            provider,
            clock,
            options,
            saved: memory.clone(),
            memory,
            actions,
            listed_at: None,
            listing,
            listing_error,
            is_cloud_lost: false,
            describer,
        }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Reads the cluster and the cloud, and changes neither.
    pub fn observe(&mut self, plugins: &mut dyn Plugins) -> (Snapshot, Timestamp) {
        let asked = self.clock.now();
        if self.listed_at.is_none_or(|at| asked.duration_since(at) >= self.options.scan_interval || asked < at) {
            self.poll_operations();
            self.listed_at = Some(asked);
            let since = self.listing_error.as_ref().map_or(asked, |(_, since)| *since);
            self.listing_error =
                self.provider.list().map(|groups| self.listing = groups).err().map(|error| (error.message, since));
        }
        // The cluster is read second, so that a node whose instance was listed is not missed.
        let View { cluster, stale, mut warnings } = self.cluster.view();
        let now = self.clock.now();
        warnings.extend(plugins.refresh(&cluster));
        let unlisted =
            self.listing_error.as_ref().map(|(why, _)| format!("the cloud's groups could not be listed: {why}"));
        self.is_cloud_lost = stale.is_none()
            && self.listing_error.as_ref().is_some_and(|(_, since)| now.duration_since(*since) >= CLOUD_PATIENCE);
        let mut unmatched = Vec::new();
        let mut groups = self.options.selection.apply(self.listing.clone(), &cluster, &mut unmatched);
        self.describer.describe(&mut groups, plugins, &mut self.memory, now);
        match &unlisted {
            Some(why) => {
                groups.iter_mut().for_each(|group| group.frozen = Some(why.clone()));
                warnings.push(why.clone());
            }
            None => warnings.extend(unmatched),
        }
        warnings.extend(stale.iter().map(|why| format!("nothing is changed for now: {why}")));
        let stale = stale.or(unlisted);
        if stale.is_none() {
            self.actions.extend(track(&mut self.memory, &mut groups, &cluster, &self.options.settings, now));
        }
        let snapshot = Snapshot { cluster, groups, live: true, stale, own_pod: self.options.own_pod.clone(), warnings };
        if snapshot.stale.is_none() {
            self.track_removals(&snapshot, now);
        }
        (snapshot, now)
    }

    pub fn pass(&mut self, plugins: &mut dyn Plugins) -> Report {
        let (snapshot, now) = self.observe(plugins);
        let Options { settings, seed, dry_run, scan_interval, .. } = self.options;
        let request =
            Request { snapshot: &snapshot, memory: Some(&self.memory), settings, now, seed: *seed, focus: None };
        let plan = concertina_core::plan(request, &plugins.advisors());

        if snapshot.stale.is_none() {
            self.remember(&snapshot, &plan, now);
            if !dry_run {
                self.withdraw_failed(&snapshot);
                self.grow(&snapshot, &plan, now);
                self.give_up_unregistered(&snapshot, now);
                self.follow_plan(&snapshot, &plan, now);
                let is_steered = self.sync_marks(&snapshot, &plan, now);
                self.advance_removals(&snapshot, is_steered);
                self.save();
            }
        } else if self.is_cloud_lost && !dry_run {
            self.release_nodes(&snapshot, &plan, now);
        }

        let actions = std::mem::take(&mut self.actions);
        let memory = &self.memory;
        let is_draining = memory.removals.values().any(|removal| removal.step < RemovalStep::TerminateUnsure);
        let has_news =
            actions.iter().any(|action| !matches!(action, Action::CallFailed { .. } | Action::GiveUpFailed { .. }));
        let regular = after(self.listed_at.unwrap_or(now), *scan_interval);
        let soon = (!dry_run && snapshot.stale.is_none() && (is_draining || has_news)).then(|| after(now, DRAIN_STEP));
        let settled = actions.is_empty()
            && memory.removals.is_empty()
            && memory.moves.is_empty()
            && memory.landings.is_empty()
            && memory
                .groups
                .values()
                .all(|group| group.request.is_none() && group.operations.is_empty() && group.unregistered.is_empty())
            && plan.scale_ups.is_empty()
            && snapshot.stale.is_none();
        let next_pass = [soon, plan.revisit_at].into_iter().flatten().fold(regular, Timestamp::min);
        let explains = snapshot.stale.is_none() || self.is_cloud_lost;
        Report { now, snapshot: Arc::new(snapshot), plan: Arc::new(plan), actions, next_pass, settled, explains }
    }

    /// No node can be bought or removed, so those that were being drained are needed back in service.
    fn release_nodes(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) {
        for (node, removal) in self.memory.removals.clone() {
            if removal.step < RemovalStep::TerminateUnsure {
                self.roll_back(&node, "its cloud cannot be read".into(), false);
            }
        }
        self.sync_marks(snapshot, plan, now);
    }

    fn remember(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) {
        let memory = &mut self.memory;
        for status in &plan.groups {
            let known = memory.groups.entry(status.name.clone()).or_default();
            known.lessons.clone_from(&status.lessons);
            known.packing.clone_from(&status.packing);
            known.bought_for.retain(|key| snapshot.cluster.pods.get(key.as_str()).is_some_and(|pod| pod.is_unplaced()));
        }
        let waiting = plan.kept_nodes.iter().filter(|kept| kept.unneeded).map(|kept| &kept.node);
        let unneeded = waiting.chain(plan.scale_downs.iter().map(|down| &down.node));
        memory.unneeded =
            unneeded.map(|node| (node.clone(), memory.unneeded.get(node).copied().unwrap_or(now))).collect();
        let recheck = self.options.settings.scale_down.recheck_timeout;
        memory.rolled_back.retain(|_, failure| {
            now.duration_since(failure.at) < if failure.taint_was_ignored { LONG_REST.max(recheck) } else { recheck }
        });
    }

    /// Whether what is in memory is also stored. An intent is stored before it is acted on.
    pub(crate) fn save(&mut self) -> bool {
        if self.memory != self.saved && self.cluster.may_act() {
            match self.cluster.save_memory(&self.memory) {
                Ok(()) => self.saved.clone_from(&self.memory),
                Err(why) => self.call_failed("store what it remembers", why, false),
            }
        }
        self.memory == self.saved && self.cluster.may_act()
    }

    pub(crate) fn call_failed(&mut self, what: impl Into<String>, why: impl ToString, to_cloud: bool) {
        self.actions.push(Action::CallFailed { what: what.into(), why: why.to_string(), to_cloud });
    }
}

/// An idempotency key in the form of a UUID, the same for the same intent.
pub(crate) fn key_for(intent: &str, subject: &str, at: Timestamp) -> String {
    let (a, b) = (digest(&format!("{intent} {subject} {at}")), digest(&format!("{at} {subject} {intent}")));
    format!("{}-{}-4{}-8{}-{}", &a[..8], &a[8..12], &a[13..], &b[..3], &b[4..])
}
