//! The steps of a removal that look at its pods: check them, evict them, wait for them.

use super::{Effect, Eviction, Observation, Transition, WATCH_LAG, roll_back, wait};
use crate::{
    blockers::{Blocker, Rules},
    cause::{Outage, ReplicaWait, StopCause},
    memory::{Removal, RemovalStep},
    model::{Node, Phase, Pod, Readiness, Role},
    pacing::{Method, Pacing},
    replicas::Workload,
    time::{Duration, after},
};

/// DaemonSet pods are evicted as a courtesy, so they get only this long.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(60);

/// Before a node is lost, a pod gets its grace period up to this, and a margin for its eviction to be made.
const LONGEST_LAST_GRACE: Duration = Duration::from_secs(60);
const EVICTION_MARGIN: Duration = Duration::from_secs(15);

pub(super) struct Drain<'a> {
    removal: Removal,
    node: &'a Node,
    pods: &'a [&'a Pod],
    rules: Rules<'a>,
    seen: &'a Observation<'a>,
}

impl<'a> Drain<'a> {
    pub fn new(removal: Removal, node: &'a Node, pods: &'a [&'a Pod], seen: &'a Observation<'a>) -> Self {
        let defaults = &seen.settings.group_defaults;
        let options = seen.group.map_or(defaults.clone(), |group| defaults.with(&group.options, drop));
        Self { removal, node, pods, rules: Rules::new(seen.settings, &options, seen.now), seen }
    }

    pub fn advance(mut self) -> Transition {
        if let Some(cause) = self.unexpected_pod().filter(|_| self.removal.urgency.is_none()) {
            return roll_back(cause, self.removal.step.has_begun());
        }
        let now = self.seen.now;
        if self.removal.step == RemovalStep::Tainted {
            self.removal = self.removal.at(RemovalStep::Draining, now);
        }
        if !self.is_empty() {
            // The last look before the terminate call can find a pod that the watch did not show.
            self.removal.step = RemovalStep::Draining;
            return self.evict_next();
        }
        if self.removal.urgency.is_some_and(|urgency| urgency.keeps_instance) {
            return wait(self.removal);
        }
        if self.removal.step == RemovalStep::Draining {
            self.removal = self.removal.at(RemovalStep::Drained, now);
            let daemons = self.daemons_to_evict();
            if !daemons.is_empty() {
                return (Some(self.removal), vec![Effect::EvictDaemons(daemons)]);
            }
        }
        if self.waits_after_drain() {
            return wait(self.removal);
        }
        let drained_at = self.removal.since;
        (Some(self.removal.at(RemovalStep::TerminateUnsure, now)), vec![Effect::Terminate { drained_at }])
    }

    pub fn is_empty(&self) -> bool {
        !self.pods.iter().any(|pod| self.waits_for(pod))
    }

    /// Only the pods that the plan found a place for may be evicted, and only while nothing protects them.
    fn unexpected_pod(&self) -> Option<StopCause> {
        let Removal { evict, started, forced_by, step, .. } = &self.removal;
        for pod in self.pods.iter().filter(|pod| self.rules.must_move(pod)) {
            let is_planned =
                evict.iter().any(|key| **key == *pod.key) && (pod.created <= *started || !step.has_begun());
            if !is_planned {
                let tolerates_taint = step.has_begun() && pod.shape.tolerates_removal();
                return Some(StopCause::PodLanded { pod: pod.key.clone(), tolerates_taint });
            }
            let mut blockers = self.rules.blockers(pod, true);
            if let Some(blocker) = blockers.find(|blocker| !(forced_by.is_some() && blocker.yields_to_force())) {
                return Some(StopCause::PodBlocks { pod: pod.key.clone(), reason: blocker.reason() });
            }
        }
        None
    }

    /// It must stop now to end in good order before its node is lost.
    fn is_out_of_time(&self, pod: &Pod) -> bool {
        let needs = Duration::from_secs(pod.shape.grace_seconds.into()).min(LONGEST_LAST_GRACE) + EVICTION_MARGIN;
        self.removal.urgency.and_then(|urgency| urgency.lost_at).is_some_and(|at| at <= after(self.seen.now, needs))
    }

    /// An urgent drain goes on around a pod that would roll any other back. One that came through the taint would come
    /// again.
    fn is_left_alone(&self, pod: &Pod) -> bool {
        let yields = |it: Blocker| it == Blocker::YoungSystemPod || (it.yields_to_loss() && self.is_out_of_time(pod));
        let is_back = pod.shape.tolerates_removal() && pod.created > self.removal.started;
        self.removal.urgency.is_some() && (is_back || !self.rules.blockers(pod, true).all(yields))
    }

    fn method(&self, pacing: &Pacing, pod: &Pod) -> Method {
        if self.is_out_of_time(pod) {
            let others =
                Workload::of(&pod.shape).map(|it| pacing.census.of(it).ready + u32::from(pod.released.is_some()));
            let is_last = pod.ready && !pod.shape.is_job() && others == Some(1);
            return if is_last { Method::EvictLast(Outage::Interrupted) } else { Method::Evict };
        }
        match pacing.method(pod, pacing.cluster.has_budget(pod)) {
            // Its workload would be down for as long as the new node boots.
            Method::EvictLast(_) if self.removal.urgency.is_some_and(|urgency| !urgency.has_room) => {
                Method::Wait { cause: ReplicaWait::Missing, due: None }
            }
            method => method,
        }
    }

    /// Takes on the pods of the lowest band that has any left, each as its [`Method`] says.
    fn evict_next(self) -> Transition {
        let Observation { cluster, census, memory, settings, now, stranded, .. } = *self.seen;
        let is_stranded = &|pod: &Pod| stranded.contains(&&*pod.key);
        let is_forced = self.removal.forced_by.is_some();
        let pacing = Pacing { cluster, census, memory: Some(memory), settings, now, is_forced, is_stranded };
        let mut pods: Vec<&Pod> = self.pods.to_vec();
        pods.retain(|pod| self.waits_for(pod) && !self.is_left_alone(pod));
        let band = pods.iter().map(|pod| self.band_of(pod)).min();
        pods.retain(|pod| !self.is_stopping(pod) && (Some(self.band_of(pod)) == band || self.is_out_of_time(pod)));
        pods.sort_by_key(|pod| (pod.ready, !self.rules.is_expendable(pod)));

        let (mut evictions, mut releases, mut moving, mut is_replacing) = (Vec::new(), Vec::new(), Vec::new(), false);
        for pod in pods {
            let (eviction, workload) = (self.eviction(pod), Workload::of(&pod.shape));
            match self.method(&pacing, pod) {
                Method::Evict => {
                    moving.push(workload);
                    // A window takes the replicas together that no node is coming for.
                    let is_sibling = |other: &&Eviction| other.pod.ready && Workload::of(&other.pod.shape) == workload;
                    let is_last = workload.map(|it| census.of(it)).is_some_and(|replicas| {
                        pod.ready
                            && replicas.newest_unready.is_some_and(is_stranded)
                            && evictions.iter().filter(is_sibling).count() + 1 >= replicas.ready as usize
                    });
                    evictions.push(Eviction { outage: is_last.then_some(Outage::NoRoomInWindow), ..eviction });
                }
                Method::EvictLast(outage) => evictions.push(Eviction { outage: Some(outage), ..eviction }),
                Method::EvictAlone if moving.contains(&workload) || self.has_unshown_eviction(workload) => {}
                Method::EvictAlone => {
                    moving.push(workload);
                    evictions
                        .push(Eviction { replacement: pacing.replacement_of(pod, eviction.grace_seconds), ..eviction });
                }
                Method::StartSuccessor => releases.push(pod.clone()),
                // The planner ends these two waits when they are overdue. Any other counts as a stall, and so does the
                // wait behind an eviction that was refused.
                Method::Wait { cause: ReplicaWait::Replacement(key), .. }
                    if memory.replacements.iter().any(|it| it.pod == key && it.pod_still_runs(cluster)) => {}
                Method::Wait { cause: ReplicaWait::Replacement(_) | ReplicaWait::Successor, due } => {
                    is_replacing |= due.is_some_and(|due| now < due);
                }
                Method::Wait { .. } => {}
            }
        }
        let (removal, _) = self.check_progress(is_replacing, None);
        let release = (!releases.is_empty()).then_some(Effect::Release(releases));
        (removal, release.into_iter().chain((!evictions.is_empty()).then_some(Effect::Evict(evictions))).collect())
    }

    /// A replica that was out of time goes with no [`Replacement`](crate::memory::Replacement) to wait for, and the watch
    /// may still show it Ready.
    fn has_unshown_eviction(&self, workload: Option<Workload>) -> bool {
        let Observation { cluster, memory, .. } = *self.seen;
        memory.removals.iter().any(|(node, removal)| {
            let mut evicted = removal.evicted.iter().filter_map(|key| cluster.pods.get(key.as_str()));
            evicted.any(|pod| {
                let is_same_pod = pod.node.as_deref() == Some(node) && pod.created <= removal.started;
                is_same_pod && pod.deleting.is_none() && Workload::of(&pod.shape) == workload
            })
        })
    }

    pub fn after_evictions(mut self, results: Vec<(Pod, Result<(), String>)>) -> Transition {
        let (mut has_evicted, mut refused) = (false, None);
        for (pod, result) in results {
            match result {
                Ok(()) => has_evicted |= self.removal.evicted.insert(pod.key.to_string()),
                Err(why) => refused = Some((pod, why)),
            }
        }
        self.check_progress(has_evicted, refused)
    }

    fn check_progress(self, has_advanced: bool, stuck: Option<(Pod, String)>) -> Transition {
        let (now, timeout) = (self.seen.now, self.seen.settings.drain.max_eviction_time);
        let waited = now.duration_since(self.removal.since);
        // A pod that is shutting down within its grace period is progress.
        if has_advanced || self.pods.iter().any(|pod| pod.deleting.is_some() && self.waits_for(pod)) {
            // Noted only now and then, since each change to memory is a write.
            return wait(if waited > timeout / 10 {
                self.removal.at(RemovalStep::Draining, now)
            } else {
                self.removal
            });
        }
        match stuck.filter(|_| waited > timeout && self.removal.urgency.is_none()) {
            Some((pod, why)) => roll_back(StopCause::EvictionFailed { pod: Box::new(pod), why }, true),
            None => wait(self.removal),
        }
    }

    fn daemons_to_evict(&self) -> Vec<Eviction> {
        let settings = &self.seen.settings.drain;
        let by_default = if self.removal.evict.is_empty() {
            settings.evict_daemons_when_empty
        } else {
            settings.evict_daemons_when_occupied
        };
        let is_wanted = |pod: &&&Pod| {
            pod.shape.role == Role::Daemon
                && pod.phase != Phase::Finished
                && pod.deleting.is_none()
                && pod.shape.evict_daemon.unwrap_or(by_default)
        };
        self.pods.iter().filter(is_wanted).map(|pod| Eviction { is_forced: false, ..self.eviction(pod) }).collect()
    }

    fn waits_after_drain(&self) -> bool {
        let now = self.seen.now;
        let waited = now.duration_since(self.removal.since);
        let daemons_are_stopping =
            self.is_reachable() && self.pods.iter().any(|pod| pod.deleting.is_some_and(|deadline| now < deadline));
        (daemons_are_stopping && waited < DAEMON_TIMEOUT)
            || (self.node.delays_deletion && waited < self.seen.settings.drain.deletion_delay_timeout)
    }

    fn is_reachable(&self) -> bool {
        self.node.readiness != Readiness::Unreachable
    }

    fn is_stopping(&self, pod: &Pod) -> bool {
        pod.deleting.is_some() || self.removal.has_evicted(&pod.key)
    }

    /// An evicted pod on an unreachable node never vanishes, and an expendable one that came through the taint would
    /// come again.
    fn waits_for(&self, pod: &Pod) -> bool {
        let lag = if pod.shape.tolerates_removal() { Duration::ZERO } else { WATCH_LAG };
        let is_back = self.rules.is_expendable(pod) && pod.created.duration_since(self.removal.started) > lag;
        self.rules.occupies(pod) && !is_back && (pod.deleting.is_none() || self.is_reachable())
    }

    fn band_of(&self, pod: &Pod) -> usize {
        let bands = &self.seen.settings.drain.priority_bands;
        bands.iter().rposition(|(lowest, _)| *lowest <= pod.shape.priority).unwrap_or(0)
    }

    fn eviction(&self, pod: &Pod) -> Eviction {
        let settings = &self.seen.settings.drain;
        let cap = settings.priority_bands.get(self.band_of(pod)).map_or(settings.max_grace_seconds, |(_, cap)| *cap);
        // As in Cluster Autoscaler, a cap of zero is none. A grace period of zero would be a forced delete.
        let grace_seconds = if cap == 0 { pod.shape.grace_seconds } else { pod.shape.grace_seconds.min(cap) };
        Eviction {
            pod: pod.clone(),
            grace_seconds,
            is_forced: self.removal.forced_by.is_some(),
            replacement: None,
            outage: None,
        }
    }
}
