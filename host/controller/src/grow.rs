//! Growing groups, and withdrawing capacity that did not come.

use concertina_core::{
    memory::{GroupMemory, GrowRequest, OperationPurpose, PendingOperation, RemovalStep},
    model::{ErrorKind, Group, Snapshot},
    plan::Plan,
    provider::{Operation, Progress},
    time::{Duration, Timestamp},
};

use crate::{
    Action, Controller,
    pass::key_for,
    track::{READ_LAG, fail},
};

/// An operation that is still unreadable or running after this is forgotten; the listing shows what came of it.
const OPERATION_PATIENCE: Duration = Duration::from_mins(30);

impl Controller<'_> {
    pub(crate) fn known(&mut self, group: &str) -> &mut GroupMemory {
        self.memory.groups.entry(group.into()).or_default()
    }

    /// Notes a change that the cloud accepted.
    pub(crate) fn started(&mut self, group: &str, operation: Option<Operation>, purpose: OperationPurpose) {
        let started = self.clock.now();
        self.known(group).operations.extend(operation.map(|handle| PendingOperation { handle, started, purpose }));
        self.listed_at = None;
    }

    pub(crate) fn poll_operations(&mut self) {
        let now = self.clock.now();
        let groups: Vec<String> =
            self.memory.groups.iter().filter(|(_, g)| !g.operations.is_empty()).map(|(name, _)| name.clone()).collect();
        for group in groups {
            for operation in std::mem::take(&mut self.known(&group).operations) {
                match (self.provider.poll(&operation.handle), &operation.purpose) {
                    (Ok(Progress::Done), _) => {}
                    (Ok(Progress::Failed(error)), OperationPurpose::Grow) => {
                        let settings = &self.options.settings;
                        let known = self.known(&group);
                        let nodes = known.request.as_ref().map_or(0, |request| request.target - request.from);
                        known.must_withdraw = true;
                        let failed = fail(known, &group, error, nodes, settings, now);
                        self.actions.push(failed);
                    }
                    // The node's taint stays until its instance is seen in service.
                    (Ok(Progress::Failed(error)), OperationPurpose::Remove { node }) => {
                        self.memory
                            .removals
                            .entry(node.clone())
                            .and_modify(|removal| removal.step = RemovalStep::TerminateUnsure);
                        self.call_failed(format!("remove {node}"), error, true);
                    }
                    (Ok(Progress::Failed(error)), OperationPurpose::Withdraw) => {
                        self.known(&group).must_withdraw = true;
                        self.call_failed(format!("withdraw capacity from group {group}"), error, true);
                    }
                    (unfinished, _) => {
                        unfinished.err().into_iter().for_each(|error| {
                            self.call_failed(format!("follow an operation on group {group}"), error, true)
                        });
                        if now.duration_since(operation.started) < OPERATION_PATIENCE {
                            self.known(&group).operations.push(operation);
                        }
                    }
                }
            }
        }
    }

    pub(crate) fn withdraw_failed(&mut self, snapshot: &Snapshot) {
        for group in snapshot.groups.iter().filter(|group| group.frozen.is_none() && !group.launching) {
            let known = self.known(&group.name);
            let nodes = group.unfilled().min(group.target.saturating_sub(group.cloud_min));
            let failed_at = known.failure.as_ref().map(|(backoff, _)| backoff.failed_at).unwrap_or_default();
            if !known.must_withdraw || nodes == 0 || self.is_mid_termination(group) || !self.cluster.may_act() {
                continue;
            }
            match self
                .provider
                .withdraw(group, &key_for("withdraw", &format!("{} {}", group.name, group.target), failed_at))
            {
                Ok(operation) => {
                    self.known(&group.name).must_withdraw = false;
                    self.started(&group.name, operation, OperationPurpose::Withdraw);
                    self.actions.push(Action::Withdrew { group: group.name.clone(), nodes });
                }
                Err(error) => self.call_failed(format!("withdraw capacity from group {}", group.name), error, true),
            }
        }
    }

    /// The listing may not show a terminate call yet, so its size cannot be built on.
    fn is_mid_termination(&self, group: &Group) -> bool {
        let mut sent = self.memory.removals.values().filter(|removal| removal.step >= RemovalStep::TerminateUnsure);
        sent.any(|removal| {
            removal.group == group.name && group.live_instances().any(|instance| instance.id == removal.instance)
        })
    }

    pub(crate) fn grow(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) {
        let mut sending = Vec::new();
        for group in snapshot.groups.iter().filter(|group| group.frozen.is_none()) {
            let wanted =
                plan.scale_ups.iter().find(|up| up.group == group.name).filter(|_| !self.is_mid_termination(group));
            let known = self.known(&group.name);
            match (known.request.clone(), wanted) {
                // The cloud may not have heard the last one. It is repeated as it was before anything is added to it.
                (Some(request), _) if !request.confirmed => {
                    sending.push((group, None, vec!["repeating an unanswered request".into()]))
                }
                (previous, Some(up)) => {
                    let mut needed_zones =
                        previous.as_ref().map(|request| request.needed_zones.clone()).unwrap_or_default();
                    needed_zones.extend(up.needed_zones.clone());
                    known.request =
                        Some(GrowRequest { from: up.from, target: up.to, at: now, confirmed: false, needed_zones });
                    known.bought_for.retain(|pod| !up.sample_pods.contains(pod));
                    known.bought_for.splice(..0, up.sample_pods.iter().cloned());
                    known.bought_for.truncate(40);
                    sending.push((group, previous, up.notes.clone()));
                }
                _ => {}
            }
        }
        // Sizes are absolute, so growing is safe even when the intent could not be stored.
        if !sending.is_empty() {
            self.save();
        }
        for (group, previous, notes) in sending {
            if self.cluster.may_act() {
                self.send_request(group, previous, notes, now);
            }
        }
    }

    fn send_request(&mut self, group: &Group, previous: Option<GrowRequest>, notes: Vec<String>, now: Timestamp) {
        let (name, settings) = (&group.name, &self.options.settings);
        let Some(GrowRequest { from, target, at, .. }) = self.known(name).request else { return };
        let answer = self.provider.grow(&Group { target: from, ..group.clone() }, target, &key_for("grow", name, at));
        self.listed_at = None;
        let known = self.known(name);
        match answer {
            Ok(operation) => {
                known.request.iter_mut().for_each(|request| (request.confirmed, request.at) = (true, now));
                (known.last_grown, known.unfilled_since, known.must_withdraw) = (Some(now), Some(now), false);
                self.started(name, operation, OperationPurpose::Grow);
                self.actions.push(Action::Grew { group: name.clone(), from, to: target, notes });
            }
            Err(error) if error.kind == ErrorKind::Conflict => {
                known.request = previous;
                self.call_failed(format!("grow group {name}"), error, true);
            }
            Err(error) if error.kind.is_lasting() || now.duration_since(at) >= READ_LAG => {
                // The call may have taken effect all the same.
                known.must_withdraw |= error.kind == ErrorKind::Passing;
                let failed = fail(known, name, error, target - from, settings, now);
                self.actions.push(failed);
            }
            Err(error) => self.call_failed(format!("grow group {name}"), error, true),
        }
    }
}
