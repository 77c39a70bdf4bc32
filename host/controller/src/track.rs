//! Brings memory up to date with what the cloud and the cluster show, before anything is decided.

use std::collections::{BTreeSet, HashMap};

use concertina_core::{
    cause::LaunchProblem,
    memory::{Backoff, GroupMemory, Learned, Memory, OperationPurpose, Removal, RemovalStep, Unregistered},
    model::{CloudError, Cluster, ErrorKind, Group, Node, Readiness, digest},
    plan::RemovalReason,
    removal::may_be_deleting,
    settings::{BackoffPolicy, GroupOptions, Settings},
    time::{Duration, READ_LAG, Timestamp, after},
    unregistered::{NodeIdentity, UnclaimedNodes},
};

use crate::Action;

/// How far the cloud's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_secs(10);
/// The Node of a terminated instance stays Ready for a while. One that is Ready for this long was only detached.
const DETACHED_AFTER: Duration = Duration::from_mins(5);
/// How long the work in flight of a group that is not listed is kept.
const KEEP_WORK: Duration = Duration::from_hours(24);
/// The same for what was learned about it.
const KEEP_LEARNED: Duration = Duration::from_hours(24 * 30);
/// One miss of a zone may be chance. From the second on, the zone is left alone for ever longer.
const ZONE_BACKOFF: BackoffPolicy =
    BackoffPolicy { initial: Duration::from_mins(10), max: Duration::from_hours(6), reset: Duration::from_hours(24) };

pub(crate) struct Tracker<'a> {
    cluster: &'a Cluster,
    /// By the digest of their provider id.
    nodes: HashMap<String, &'a Node>,
    settings: &'a Settings,
    /// When the listing began.
    listed_at: Timestamp,
    now: Timestamp,
}

impl<'a> Tracker<'a> {
    pub fn new(cluster: &'a Cluster, settings: &'a Settings, listed_at: Timestamp, now: Timestamp) -> Self {
        let with_id = cluster.nodes.values().filter(|node| !node.provider_id.is_empty());
        Self {
            cluster,
            nodes: with_id.map(|node| (digest(&node.provider_id), &**node)).collect(),
            settings,
            listed_at,
            now,
        }
    }

    /// Also raises a group's target to that of a request which its listing does not show yet.
    pub fn track(&self, memory: &mut Memory, groups: &mut [Group]) -> Vec<Action> {
        let mut actions = Vec::new();
        let nodes = self.cluster.nodes.values().map(|node| NodeIdentity::of(node));
        let newest_unclaimed = UnclaimedNodes::new(groups, nodes, None).newest();
        for group in groups.iter_mut() {
            let known = memory.groups.entry(group.name.clone()).or_default();
            for (node, removal) in self.late_nodes(known, group) {
                memory.removals.entry(node).or_insert(removal);
            }
            let options = self.settings.group_defaults.with(&group.options, drop);
            known.absent_since = None;
            known.failure.take_if(|(backoff, _)| backoff.is_forgotten(&self.settings.backoff, self.now));
            known.history.trim(self.now);
            self.forget_if_asked(known, group);
            self.track_instances(known, group);
            actions.extend(self.track_request(known, group));
            if known.unregistered.is_empty() && group.unfilled() == 0 {
                known.newest_unclaimed = Some(newest_unclaimed);
            }
            // In a frozen group too, or pods would wait for its capacity for as long as it is frozen.
            actions.extend(self.track_unfilled(known, group, &options));
            if group.frozen.is_none() {
                actions.extend(self.track_failed_starts(known, group, &options));
            }
        }
        let listed: BTreeSet<&str> = groups.iter().map(|group| group.name.as_str()).collect();
        memory.groups.retain(|name, known| listed.contains(name.as_str()) || self.keep_absent(known));
        actions
    }

    /// One tag that is missing for one listing makes a group absent, so at first nothing of it is dropped.
    fn keep_absent(&self, known: &mut GroupMemory) -> bool {
        let since = *known.absent_since.get_or_insert(self.now);
        let absent = self.now.duration_since(since);
        if absent < KEEP_WORK {
            return true;
        }
        let (learned, forgotten_at) = (std::mem::take(&mut known.learned), known.forgotten_at);
        *known = GroupMemory { absent_since: Some(since), learned, forgotten_at, ..GroupMemory::default() };
        absent < KEEP_LEARNED && !known.learned.machines.is_empty()
    }

    fn forget_if_asked(&self, known: &mut GroupMemory, group: &Group) {
        let asked = self.cluster.config_maps.values().filter_map(|map| map.forget.get(&group.name)).max().copied();
        if asked.is_some() && asked != known.forgotten_at {
            known.forgotten_at = asked;
            known.learned = Learned::default();
            known.failure = None;
            known.rollout = None;
            known.missed_zones.clear();
        }
    }

    /// An instance that we gave up on can still join while the cloud deletes it. Its removal is then under way.
    fn late_nodes(&self, known: &mut GroupMemory, group: &Group) -> Vec<(String, Removal)> {
        let mut late = Vec::new();
        for instance in group.live_instances() {
            if let Some(&Unregistered { terminated_at: Some(sent), was_refused: false, .. }) =
                known.unregistered.get(&instance.id)
                && let Some(node) = self.nodes.get(&digest(&instance.provider_id))
                && may_be_deleting(group, sent, false, self.listed_at)
            {
                let (reason, step) = (RemovalReason::Unknown, RemovalStep::TerminateUnsure);
                let removal = Removal::new(&group.name, &instance.id, reason, step, sent);
                late.push((node.name.to_string(), Removal { was_counted: true, ..removal }));
                known.history.terminated.insert(digest(&instance.provider_id));
            }
        }
        late
    }

    fn track_instances(&self, known: &mut GroupMemory, group: &Group) {
        let with_id = group.instances.iter().filter(|instance| !instance.provider_id.is_empty());
        let listed: BTreeSet<String> = with_id.map(|instance| digest(&instance.provider_id)).collect();
        for (instance, waiting) in group.instances.iter().filter_map(|it| Some((it, known.unregistered.get(&it.id)?))) {
            if let Some(node) = self.nodes.get(&digest(&instance.provider_id)) {
                let seconds = node.created.duration_since(waiting.since).as_secs();
                known.history.boot_seconds.push(seconds.try_into().unwrap_or(0));
            }
        }
        for id in &listed {
            if self.nodes.contains_key(id) && !known.registered.contains(id) {
                known.registered.insert(id.clone());
                known.has_had_node = true;
            }
        }
        let earlier = std::mem::take(&mut known.departed);
        known.registered.retain(|id| {
            if listed.contains(id) {
                return true;
            }
            if !earlier.contains_key(id) && !known.history.terminated.remove(id) {
                known.history.interruptions.push(self.now);
            }
            let Some(node) = self.nodes.get(id) else { return false };
            let since = earlier.get(id).copied().unwrap_or(self.now);
            let is_detached = node.readiness == Readiness::Ready && self.now.duration_since(since) >= DETACHED_AFTER;
            if !is_detached {
                known.departed.insert(id.clone(), since);
            }
            !is_detached
        });

        let mut earlier = std::mem::take(&mut known.unregistered);
        let has_vanished = |id: &String, waiting: &mut Unregistered| {
            waiting.terminated_at.is_none() && group.live_instances().all(|instance| instance.id != *id)
        };
        known.vanished.extend(earlier.extract_if(.., has_vanished).map(|(_, waiting)| waiting.since));
        for instance in group.live_instances().filter(|it| !known.registered.contains(&digest(&it.provider_id))) {
            let waiting = earlier.remove(&instance.id).unwrap_or_else(|| Unregistered {
                since: known.vanished.pop().filter(|_| known.request.is_some()).unwrap_or(self.now),
                asked_for: known.request.is_some(),
                terminated_at: None,
                was_refused: false,
            });
            known.unregistered.insert(instance.id.clone(), waiting);
        }
        known.vanished.truncate(if known.request.is_some() { group.unfilled() as usize } else { 0 });
    }

    fn track_request(&self, known: &mut GroupMemory, group: &mut Group) -> Option<Action> {
        let is_growing = known.operations.iter().any(|operation| operation.purpose == OperationPurpose::Grow);
        let request = known.request.as_mut()?;
        let may_be_unshown = is_growing || self.listed_at.duration_since(request.at) < READ_LAG;
        if group.target >= request.target {
            request.confirmed |= self.listed_at >= request.at;
        } else if (may_be_unshown || !request.confirmed)
            && (group.target >= request.from || self.listed_at < request.at)
        {
            group.target = request.target;
        } else {
            // Someone else has lowered the size since.
            let (owner, nodes) = (group.size_owner.clone(), request.target.saturating_sub(request.from));
            let owner = owner.filter(|_| group.target <= request.from);
            known.request = None;
            let error = LaunchProblem::SizePutBack(owner?).into();
            return Some(back_off(known, &group.name, error, nodes, self.settings, self.now));
        }
        let zones_are_known = request.needed_zones.is_empty() || group.live_instances().all(|it| !it.zone.is_empty());
        if group.unfilled() > 0 || !zones_are_known {
            return None;
        }
        for (zone, needed) in std::mem::take(&mut request.needed_zones) {
            let previous = known.missed_zones.remove(&zone);
            if group.live_instances().filter(|instance| instance.zone == zone).count() < needed as usize {
                let first_miss = Backoff { failed_at: self.now, wait: Duration::ZERO };
                let backoff = previous.map_or(first_miss, |_| Backoff::next(previous, &ZONE_BACKOFF, self.now));
                known.missed_zones.insert(zone, backoff);
            }
        }
        if !may_be_unshown && known.unregistered.values().all(|instance| instance.terminated_at.is_some()) {
            known.request = None;
        }
        None
    }

    fn track_unfilled(&self, known: &mut GroupMemory, group: &Group, options: &GroupOptions) -> Option<Action> {
        if group.unfilled() == 0 {
            // A listing from before the failure says nothing about the capacity that a lost call may have asked for.
            if known.failure.as_ref().is_none_or(|(backoff, _)| self.listed_at >= backoff.failed_at) {
                known.must_withdraw = false;
            }
            known.unfilled_since = None;
            return None;
        }
        let since = *known.unfilled_since.get_or_insert(self.now);
        if known.failure.as_ref().is_some_and(|(backoff, _)| backoff.holds(self.now)) {
            return None;
        }
        let asked = known.request.as_ref().map_or(after(since, -READ_LAG), |request| after(request.at, -CLOCK_SKEW));
        let error = match group.failure_since(Some(asked)) {
            // The cloud goes on to the group's other zones, which takes it a while.
            Some(error)
                if tries_other_zones(group, error)
                    && self.now.duration_since(since) < options.max_provision_time / 15 =>
            {
                return None;
            }
            Some(error) => error.clone(),
            None if self.listed_at.duration_since(since) < options.max_provision_time => return None,
            None => LaunchProblem::NoInstance(options.max_provision_time).into(),
        };
        // Capacity that someone else asked for, and that has not visibly failed, is theirs to withdraw.
        known.must_withdraw = known.request.is_some() || error.kind != ErrorKind::Timeout;
        Some(back_off(known, &group.name, error, group.unfilled(), self.settings, self.now))
    }

    /// An instance that never becomes a node, or a node that never becomes usable, backs its group off once.
    fn track_failed_starts(&self, known: &mut GroupMemory, group: &Group, options: &GroupOptions) -> Option<Action> {
        let last_grown = known.last_grown.max(known.last_grown_for_move)?;
        let (now, longest_backoff) = (self.now, self.settings.backoff.max);
        let failed_at = known.failure.as_ref().map(|(backoff, _)| backoff.failed_at);
        let has_just_run_out = |since: Timestamp, timeout: Duration| {
            let deadline = after(since, timeout);
            let is_recent = now.duration_since(last_grown) < timeout.saturating_add(longest_backoff)
                && now.duration_since(deadline) < longest_backoff;
            deadline <= now && is_recent && failed_at.is_none_or(|at| at < deadline)
        };
        let has_failed_to_start = |node: &&Node| {
            let never_usable = match node.readiness {
                Readiness::Ready => node.taints.iter().any(|taint| self.settings.taints.is_startup(taint)),
                _ => node.since.duration_since(node.created) < Duration::from_mins(2),
            };
            never_usable
                && has_just_run_out(node.created, options.max_startup_time)
                && group.live_instances().any(|instance| instance.provider_id == node.provider_id)
        };
        let problem =
            match known.unregistered.iter().find(|(_, it)| has_just_run_out(it.since, options.max_provision_time)) {
                Some((id, _)) => LaunchProblem::NoNode { instance: id.clone(), within: options.max_provision_time },
                None => {
                    let node = self.cluster.nodes.values().map(|node| &**node).find(has_failed_to_start)?;
                    LaunchProblem::NeverUsable { node: node.name.clone(), within: options.max_startup_time }
                }
            };
        Some(back_off(known, &group.name, problem.into(), 1, self.settings, now))
    }
}

fn tries_other_zones(group: &Group, error: &CloudError) -> bool {
    error.kind == ErrorKind::NoCapacity && group.zones.len() > 1 && group.busy.is_none()
}

pub(crate) fn back_off(
    known: &mut GroupMemory,
    group: &str,
    error: CloudError,
    nodes: u32,
    settings: &Settings,
    now: Timestamp,
) -> Action {
    let at_once = known.request.take().is_some_and(|request| !request.confirmed);
    let previous = known.failure.as_ref().map(|(backoff, _)| *backoff);
    known.history.failures.push((now, error.kind));
    known.failure = Some((Backoff::next(previous, &settings.backoff, now), error.clone()));
    Action::LaunchFailed { group: group.into(), error, nodes, at_once }
}
