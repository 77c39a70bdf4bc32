//! Advances each removal by one step: evict, wait, look once more, terminate.

use concertina_core::{
    blockers::{Rules, count_replicas, workload_of},
    memory::{OperationPurpose, Removal, RemovalStep},
    model::{ErrorKind, Node, Phase, Pod, REMOVAL_TAINT, Readiness, Role, Snapshot},
    settings::Drain,
    time::{Duration, Timestamp, show_duration},
};

use crate::{Action, Controller, Eviction, pass::key_for, removals::instance_of, track::options_of};

/// DaemonSet pods are evicted as a courtesy, so they get only this long.
const DAEMON_PATIENCE: Duration = Duration::from_secs(60);
/// How long a busy or throttling cloud, or an unreachable API server, may hold a tainted node.
const STALL_PATIENCE: Duration = Duration::from_mins(15);

/// How long one node's evictions may hold up a pass, as they do behind a hung webhook. The rest wait for the next.
const EVICTION_SLICE: Duration = Duration::from_secs(3);

/// Why a removal is rolled back.
struct Stop {
    why: String,
    cause: Cause,
}

#[derive(PartialEq)]
enum Cause {
    /// Nothing has been evicted yet.
    Change,
    Failure,
    IgnoredTaint,
}

struct Job<'j> {
    node: &'j Node,
    removal: Removal,
    snapshot: &'j Snapshot,
    rules: Rules<'j>,
    now: Timestamp,
}

impl Controller<'_> {
    pub(crate) fn advance_removals(&mut self, snapshot: &Snapshot, is_steered: bool) {
        let settings = &self.options.settings;
        for (name, removal) in self.memory.removals.clone() {
            let (Some(node), Some((group, _))) = (snapshot.cluster.nodes.get(&*name), instance_of(snapshot, &removal))
            else {
                continue;
            };
            let now = self.clock.now();
            let waited = now.duration_since(removal.since);
            let may_go_on = match removal.step {
                RemovalStep::Tainted => {
                    waited >= settings.drain.delay_after_taint
                        && (is_steered
                            || self.memory.landings.iter().all(|landing| landing.node != name || !landing.on_spot))
                }
                RemovalStep::Draining | RemovalStep::Drained => true,
                _ => continue,
            };
            // The watch must have shown the taint, which also proves that it is not lagging.
            let is_tainted = node.taints.iter().any(|taint| &*taint.key == REMOVAL_TAINT);
            if waited
                > STALL_PATIENCE
                    .saturating_add(settings.drain.delay_after_taint)
                    .saturating_add(settings.drain.max_eviction_time)
                    .saturating_add(settings.drain.deletion_delay_timeout)
            {
                self.roll_back(
                    &name,
                    format!("its removal made no progress for {}", show_duration(STALL_PATIENCE)),
                    true,
                );
            } else if may_go_on && is_tainted && group.frozen.is_none() && self.cluster.may_act() {
                let rules = Rules::new(settings, &options_of(group, settings), now);
                if let Err(Stop { why, cause }) = self.advance(Job { node, removal, snapshot, rules, now }) {
                    self.roll_back(&name, why, cause != Cause::Change);
                    self.memory
                        .rolled_back
                        .entry(name)
                        .and_modify(|failure| failure.taint_was_ignored |= cause == Cause::IgnoredTaint);
                }
            }
        }
    }

    fn set_step(&mut self, job: &mut Job, step: RemovalStep, since: Timestamp) {
        (job.removal.step, job.removal.since) = (step, since);
        self.memory.removals.insert(job.node.name.to_string(), job.removal.clone());
    }

    fn list_pods(&mut self, job: &Job) -> Option<Vec<Pod>> {
        let listed = self.cluster.pods_on(&job.node.name);
        listed.map_err(|why| self.call_failed(format!("list the pods of node {}", job.node.name), why, false)).ok()
    }

    fn advance(&mut self, mut job: Job) -> Result<(), Stop> {
        let Some(pods) = self.list_pods(&job) else { return Ok(()) };
        let (settings, now) = (&self.options.settings.drain, job.now);
        job.check_pods(&pods)?;
        if job.removal.step == RemovalStep::Tainted {
            self.set_step(&mut job, RemovalStep::Draining, now);
        }
        if pods.iter().any(|pod| job.waits_for(pod)) {
            return self.evict_some(&mut job, &pods);
        }
        if job.removal.step == RemovalStep::Draining {
            self.set_step(&mut job, RemovalStep::Drained, now);
            let by_default = if job.removal.evict.is_empty() {
                settings.evict_daemons_when_empty
            } else {
                settings.evict_daemons_when_occupied
            };
            let daemons = pods
                .iter()
                .filter(|pod| pod.shape.role == Role::Daemon && pod.phase != Phase::Finished && pod.deleting.is_none());
            let clock = self.clock;
            let asked = daemons
                .filter(|pod| pod.shape.evict_daemon.unwrap_or(by_default))
                .take_while(|_| clock.now().duration_since(now) < EVICTION_SLICE)
                .map(|pod| self.cluster.evict(pod, grace_of(pod, settings)));
            if asked.count() > 0 {
                return Ok(());
            }
        }
        let waited = now.duration_since(job.removal.since);
        let daemons_stopping =
            pods.iter().any(|pod| pod.deleting.is_some_and(|deadline| now < deadline)) && job.is_reachable();
        if (daemons_stopping && waited < DAEMON_PATIENCE)
            || (job.node.delays_deletion && waited < settings.deletion_delay_timeout)
        {
            return Ok(());
        }
        self.terminate(job)
    }

    fn evict_some(&mut self, job: &mut Job, pods: &[Pod]) -> Result<(), Stop> {
        let (settings, now) = (&self.options.settings.drain, job.now);
        let band = pods.iter().filter(|pod| job.waits_for(pod)).map(|pod| band_of(pod, settings)).min();
        let elsewhere = job.snapshot.cluster.system_pods().filter(|pod| pod.node.as_ref() != Some(&job.node.name));
        let own = pods.iter().filter(|pod| pod.shape.is_system() && (pod.deleting.is_none() || job.is_reachable()));
        let mut replicas = count_replicas(elsewhere.chain(own), now);
        // A pod that is shutting down within its grace period is progress.
        let mut progressed = pods.iter().any(|pod| pod.deleting.is_some() && job.waits_for(pod));
        let mut stuck = None;

        for pod in pods.iter().filter(|pod| job.rules.must_move(pod) && Some(band_of(pod, settings)) == band) {
            let system = (pod.shape.is_system() && pod.ready).then(|| workload_of(pod)).flatten();
            if let Some((ready, unsettled)) = system.and_then(|workload| replicas.get_mut(&workload)) {
                if *unsettled > 0 || (pod.shape.is_cluster_dns() && *ready <= 1) {
                    stuck = Some((pod, "another replica of this system pod is not Ready".to_owned()));
                    continue;
                }
                *unsettled += 1;
            }
            if !self.cluster.may_act() {
                return Ok(());
            }
            let grace = grace_of(pod, settings);
            let evicted = match self.cluster.evict(pod, grace) {
                Eviction::Done => Ok(()),
                Eviction::Refused(_) if job.removal.forced_by.is_some() => self.cluster.delete_pod(pod, grace),
                Eviction::Refused(why) | Eviction::Failed(why) => Err(why),
            };
            match evicted {
                Ok(()) => {
                    progressed = true;
                    self.actions
                        .push(Action::Evicted { pod: Box::new(pod.clone()), forced_by: job.removal.forced_by.clone() });
                }
                Err(why) => stuck = Some((pod, why)),
            }
            if self.clock.now().duration_since(now) > EVICTION_SLICE {
                break;
            }
        }

        let waited = now.duration_since(job.removal.since);
        match stuck {
            // Noted only now and then, since each change to memory is a write.
            _ if progressed && waited > settings.max_eviction_time / 10 => {
                self.set_step(job, RemovalStep::Draining, now)
            }
            Some((pod, why)) if !progressed && waited > settings.max_eviction_time => {
                self.actions.push(Action::EvictionFailed { pod: Box::new(pod.clone()), why: why.clone() });
                return Err(Stop {
                    why: format!("pod {} could not be evicted: {why}", pod.key),
                    cause: Cause::Failure,
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn terminate(&mut self, mut job: Job) -> Result<(), Stop> {
        let Some((group, instance)) = instance_of(job.snapshot, &job.removal) else { return Ok(()) };
        let (name, drained_at, now) = (job.node.name.to_string(), job.removal.since, job.now);
        self.set_step(&mut job, RemovalStep::TerminateUnsure, now);
        // The last look comes after the last write, with nothing between it and the call.
        let is_empty =
            self.save() && self.list_pods(&job).is_some_and(|pods| !pods.iter().any(|pod| job.waits_for(pod)));
        if !is_empty || !self.cluster.may_act() {
            self.set_step(&mut job, RemovalStep::Drained, drained_at);
            return Ok(());
        }
        let answer = self.provider.delete(group, instance, &key_for("delete", &instance.id, job.removal.started));
        self.listed_at = None;
        match answer {
            Ok(operation) => {
                self.set_step(&mut job, RemovalStep::Terminated, now);
                self.terminated(&name, &job.removal, now);
                self.started(&group.name, operation, OperationPurpose::Remove { node: name });
            }
            Err(error) if error.kind.is_lasting() => {
                if error.kind == ErrorKind::Permission {
                    self.known(&group.name).removal_denied = Some((now, error.to_string()));
                }
                return Err(Stop { why: format!("the cloud refused to terminate it: {error}"), cause: Cause::Failure });
            }
            Err(error) => {
                // These two kinds promise that nothing was done. After any other, the listing must tell.
                if matches!(error.kind, ErrorKind::Throttled | ErrorKind::Conflict) {
                    self.set_step(&mut job, RemovalStep::Drained, drained_at);
                }
                self.call_failed(format!("terminate node {name}"), error, true);
            }
        }
        Ok(())
    }
}

impl Job<'_> {
    fn is_reachable(&self) -> bool {
        self.node.readiness != Readiness::Unreachable
    }

    /// An evicted pod on an unreachable node never vanishes.
    fn waits_for(&self, pod: &Pod) -> bool {
        self.rules.occupies(pod) && (pod.deleting.is_none() || self.is_reachable())
    }

    /// Only the pods that the plan found a place for may be evicted, and only while nothing protects them.
    fn check_pods(&self, pods: &[Pod]) -> Result<(), Stop> {
        let has_begun = self.removal.step > RemovalStep::Tainted;
        let cause = if has_begun { Cause::Failure } else { Cause::Change };
        for pod in pods.iter().filter(|pod| self.rules.must_move(pod)) {
            let is_planned = self.removal.evict.iter().any(|key| **key == *pod.key)
                && (pod.created <= self.removal.started || !has_begun);
            if !is_planned {
                let cause = if has_begun && pod.shape.tolerates_removal() { Cause::IgnoredTaint } else { cause };
                return Err(Stop { why: format!("pod {} has landed on it", pod.key), cause });
            }
            let mut blockers = self.rules.blockers(pod, true);
            if let Some(blocker) =
                blockers.find(|blocker| !(self.removal.forced_by.is_some() && blocker.yields_to_force()))
            {
                return Err(Stop { why: format!("pod {} now holds it ({:?})", pod.key, blocker.reason()), cause });
            }
        }
        Ok(())
    }
}

fn band_of(pod: &Pod, settings: &Drain) -> usize {
    settings.priority_bands.iter().rposition(|(lowest, _)| *lowest <= pod.shape.priority).unwrap_or(0)
}

fn grace_of(pod: &Pod, settings: &Drain) -> u32 {
    let cap =
        settings.priority_bands.get(band_of(pod, settings)).map_or(settings.max_grace_seconds, |(_, seconds)| *seconds);
    pod.shape.grace_seconds.min(cap)
}
