//! Brings memory up to date with what the cloud and the cluster show, before anything is decided.

use std::{collections::BTreeSet, sync::Arc};

use concertina_core::{
    memory::{Backoff, GroupMemory, Memory, OperationPurpose, Unregistered},
    model::{CloudError, Cluster, ErrorKind, Group, Node, Readiness, digest},
    settings::{BackoffPolicy, GroupOptions, Settings},
    time::{Duration, Timestamp, after, show_duration},
};

use crate::Action;

/// How long a cloud's reads may take to show our own change.
pub(crate) const READ_LAG: Duration = Duration::from_secs(60);
/// How far the cloud's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_secs(10);
/// How long the lessons of a group that is no longer managed are kept.
const KEEP_ABSENT: Duration = Duration::from_hours(24 * 30);

pub(crate) fn options_of(group: &Group, settings: &Settings) -> GroupOptions {
    let stated = group.machines.iter().flat_map(|machine| &machine.descriptions).flat_map(|said| said.options.clone());
    settings.group_defaults.with(&stated.collect(), drop)
}

/// Also raises a group's target to that of a request which its listing does not show yet.
pub(crate) fn track(
    memory: &mut Memory,
    groups: &mut [Group],
    cluster: &Cluster,
    settings: &Settings,
    now: Timestamp,
) -> Vec<Action> {
    let provider_ids = cluster.provider_ids();
    let node_digests: BTreeSet<String> = provider_ids.iter().map(|id| digest(id)).collect();
    let mut actions = Vec::new();
    for group in groups.iter_mut() {
        let known = memory.groups.entry(group.name.clone()).or_default();
        known.absent_since = None;
        if known.failure.as_ref().is_some_and(|(backoff, _)| backoff.is_forgotten(&settings.backoff, now)) {
            known.failure = None;
        }
        track_instances(known, group, &provider_ids, &node_digests, now);
        track_request(known, group, now);
        // In a frozen group too, or pods would wait for its capacity for as long as it is frozen.
        actions.extend(track_failure(known, group, settings, now));
        if group.frozen.is_none() {
            actions.extend(track_stillborn(known, group, cluster, settings, now));
        }
    }
    memory.groups.retain(|name, known| {
        if groups.iter().any(|group| group.name == *name) {
            return true;
        }
        let since = known.absent_since.unwrap_or(now);
        *known = GroupMemory {
            absent_since: Some(since),
            lessons: std::mem::take(&mut known.lessons),
            ..GroupMemory::default()
        };
        now.duration_since(since) < KEEP_ABSENT && !known.lessons.machines.is_empty()
    });
    actions
}

fn track_instances(
    known: &mut GroupMemory,
    group: &Group,
    provider_ids: &BTreeSet<&str>,
    node_digests: &BTreeSet<String>,
    now: Timestamp,
) {
    let mut listed = BTreeSet::new();
    for instance in group.instances.iter().filter(|instance| !instance.provider_id.is_empty()) {
        let id = digest(&instance.provider_id);
        if provider_ids.contains(instance.provider_id.as_str()) && !known.registered.contains(&id) {
            known.registered.insert(id.clone());
            known.has_had_node = true;
        }
        listed.insert(id);
    }
    known.registered.retain(|id| listed.contains(id) || node_digests.contains(id));

    let first_seen = Unregistered { since: now, asked_for: known.request.is_some(), given_up: None };
    let never_nodes =
        group.live_instances().filter(|instance| !known.registered.contains(&digest(&instance.provider_id)));
    let waiting = never_nodes.map(|i| (i.id.clone(), known.unregistered.get(&i.id).unwrap_or(&first_seen).clone()));
    known.unregistered = waiting.collect();
}

fn track_request(known: &mut GroupMemory, group: &mut Group, now: Timestamp) {
    let is_growing = known.operations.iter().any(|operation| operation.purpose == OperationPurpose::Grow);
    let Some(request) = &mut known.request else { return };
    let is_recent = is_growing || now.duration_since(request.at) < READ_LAG;
    if group.target >= request.target {
        request.confirmed = true;
    } else if (is_recent || !request.confirmed) && group.target >= request.from {
        group.target = request.target;
    } else {
        // Someone else has lowered the size since.
        known.request = None;
        return;
    }
    if group.unfilled() > 0
        || !group.live_instances().all(|instance| !instance.zone.is_empty() || request.needed_zones.is_empty())
    {
        return;
    }
    for (zone, needed) in std::mem::take(&mut request.needed_zones) {
        let previous = known.missed_zones.remove(&zone);
        if group.live_instances().filter(|instance| instance.zone == zone).count() < needed as usize {
            // One miss may be chance. From the second on, the zone is left alone for ever longer.
            let policy = BackoffPolicy {
                initial: Duration::from_mins(10),
                max: Duration::from_hours(6),
                reset: Duration::from_hours(24),
            };
            let backoff = previous
                .map_or(Backoff { failed_at: now, wait: Duration::ZERO }, |p| Backoff::next(Some(p), &policy, now));
            known.missed_zones.insert(zone, backoff);
        }
    }
    if !is_recent && known.unregistered.values().all(|instance| instance.given_up.is_some()) {
        known.request = None;
    }
}

fn track_failure(known: &mut GroupMemory, group: &Group, settings: &Settings, now: Timestamp) -> Option<Action> {
    if group.unfilled() == 0 {
        (known.unfilled_since, known.must_withdraw) = (None, false);
        return None;
    }
    let since = *known.unfilled_since.get_or_insert(now);
    if known.failure.as_ref().is_some_and(|(backoff, _)| backoff.holds(now)) {
        return None;
    }
    let asked = known.request.as_ref().map_or(after(since, -READ_LAG), |request| after(request.at, -CLOCK_SKEW));
    let patience = options_of(group, settings).max_provision_time;
    let error = match group.failure_since(Some(asked)) {
        Some(error) => error.clone(),
        None if now.duration_since(since) < patience => return None,
        None => {
            CloudError::new(ErrorKind::Timeout, format!("no instance was launched within {}", show_duration(patience)))
        }
    };
    // Capacity that someone else asked for, and that has not visibly failed, is theirs to withdraw.
    known.must_withdraw = known.request.is_some() || error.kind != ErrorKind::Timeout;
    Some(fail(known, &group.name, error, group.unfilled(), settings, now))
}

/// An instance that never becomes a node, or a node that never becomes usable, backs its group off once.
fn track_stillborn(
    known: &mut GroupMemory,
    group: &Group,
    cluster: &Cluster,
    settings: &Settings,
    now: Timestamp,
) -> Option<Action> {
    let (last_grown, options) = (known.last_grown?, options_of(group, settings));
    let failed_at = known.failure.as_ref().map(|(backoff, _)| backoff.failed_at);
    let has_just_run_out = |since: Timestamp, patience: Duration| {
        let deadline = after(since, patience);
        let is_recent = now.duration_since(last_grown) < patience.saturating_add(settings.backoff.max)
            && now.duration_since(deadline) < settings.backoff.max;
        deadline <= now && is_recent && failed_at.is_none_or(|at| at < deadline)
    };
    let unregistered =
        known.unregistered.iter().find(|(_, waiting)| has_just_run_out(waiting.since, options.max_provision_time));
    let is_stillborn = |node: &&Arc<Node>| {
        let was_never_ready =
            node.readiness != Readiness::Ready && node.since.duration_since(node.created) < Duration::from_mins(2);
        let is_still_tainted =
            node.readiness == Readiness::Ready && node.taints.iter().any(|taint| settings.taints.is_startup(taint));
        (was_never_ready || is_still_tainted)
            && has_just_run_out(node.created, options.max_startup_time)
            && group.live_instances().any(|instance| instance.provider_id == node.provider_id)
    };
    let message = match unregistered {
        Some((id, _)) => {
            format!("instance {id} did not become a node within {}", show_duration(options.max_provision_time))
        }
        None => format!(
            "node {} did not become usable within {}",
            cluster.nodes.values().find(is_stillborn)?.name,
            show_duration(options.max_startup_time)
        ),
    };
    Some(fail(known, &group.name, CloudError::new(ErrorKind::Timeout, message), 1, settings, now))
}

/// Backs the group off.
pub(crate) fn fail(
    known: &mut GroupMemory,
    group: &str,
    error: CloudError,
    nodes: u32,
    settings: &Settings,
    now: Timestamp,
) -> Action {
    let at_once = known.request.take().is_some_and(|request| !request.confirmed);
    known.failure = Some((
        Backoff::next(known.failure.as_ref().map(|(backoff, _)| *backoff), &settings.backoff, now),
        error.clone(),
    ));
    Action::LaunchFailed { group: group.into(), error, nodes, at_once }
}
