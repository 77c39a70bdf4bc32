//! Terminates instances that never became nodes.

use concertina_core::{
    memory::{GroupMemory, OperationPurpose, Unregistered},
    model::{ErrorKind, Group, Instance, Snapshot},
    time::{Duration, Timestamp},
};

use crate::{Action, Controller, pass::key_for, removals::TERMINATION_PATIENCE, track::options_of};

/// How long before we first saw an instance it may have joined the cluster.
const PLAUSIBLE_LEAD: Duration = Duration::from_mins(10);
/// How long a listing of the Nodes is acted on.
const FRESH: Duration = Duration::from_secs(3);

impl Controller<'_> {
    pub(crate) fn give_up_unregistered(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let watched = || snapshot.cluster.nodes.values().map(|node| (node.provider_id.as_str(), node.created));
        let mut listed = (None, Vec::new());
        for group in snapshot.groups.iter().filter(|group| group.frozen.is_none()) {
            let patience = options_of(group, &self.options.settings).max_provision_time;
            let mut spare = group.target.saturating_sub(group.cloud_min);
            for instance in group.live_instances().filter(|instance| !instance.protected) {
                let Some(waiting) = overdue(self.known(&group.name), instance, patience, now) else { continue };
                if spare == 0 || could_be_among(instance, &waiting, watched()) {
                    continue;
                }
                // The watch may lag, and the instance may have joined since this pass began.
                if listed.0.is_none_or(|at| self.clock.now().duration_since(at) > FRESH) {
                    match self.cluster.node_ids() {
                        Ok(nodes) => listed = (Some(self.clock.now()), nodes),
                        Err(why) => return self.call_failed("list the nodes", why, false),
                    }
                }
                if !could_be_among(instance, &waiting, listed.1.iter().map(|(id, created)| (id.as_str(), *created))) {
                    spare -= 1;
                    self.give_up(group, instance, &waiting, now);
                }
            }
        }
    }

    fn give_up(&mut self, group: &Group, instance: &Instance, waiting: &Unregistered, now: Timestamp) {
        // Stored first, so that no crash or timeout can make it happen twice.
        self.set_given_up(group, instance, Some(now));
        if !self.save() {
            return self.set_given_up(group, instance, waiting.given_up);
        }
        let key = key_for("give up", &instance.id, waiting.given_up.unwrap_or(waiting.since));
        match self.provider.delete(group, instance, &key) {
            Ok(operation) => {
                self.started(&group.name, operation, OperationPurpose::Remove { node: instance.id.clone() });
                self.actions.push(Action::GaveUp { group: group.name.clone(), instance: instance.id.clone() });
            }
            Err(error) => {
                if matches!(error.kind, ErrorKind::Throttled | ErrorKind::Conflict) {
                    self.set_given_up(group, instance, waiting.given_up);
                }
                self.actions.push(Action::GiveUpFailed { instance: instance.id.clone(), error });
            }
        }
    }

    fn set_given_up(&mut self, group: &Group, instance: &Instance, at: Option<Timestamp>) {
        self.known(&group.name).unregistered.entry(instance.id.clone()).and_modify(|waiting| waiting.given_up = at);
    }
}

/// An instance that is still in service long after it was given up is overdue again: that call came to nothing.
fn overdue(known: &GroupMemory, instance: &Instance, patience: Duration, now: Timestamp) -> Option<Unregistered> {
    let waiting = known.unregistered.get(&instance.id).filter(|waiting| known.has_had_node || waiting.asked_for)?;
    let purpose = OperationPurpose::Remove { node: instance.id.clone() };
    let is_due = now.duration_since(waiting.since) >= patience
        && waiting.given_up.is_none_or(|at| now.duration_since(at) >= TERMINATION_PATIENCE)
        && known.operations.iter().all(|operation| operation.purpose != purpose);
    is_due.then(|| waiting.clone())
}

/// Whether one of these Nodes, each a provider id and a creation time, could be the instance, and so run pods.
fn could_be_among<'n>(
    instance: &Instance,
    waiting: &Unregistered,
    mut nodes: impl Iterator<Item = (&'n str, Timestamp)>,
) -> bool {
    nodes.any(|(provider_id, created)| {
        instance.could_have(provider_id)
            && (!waiting.asked_for || created.duration_since(waiting.since) > -PLAUSIBLE_LEAD)
    })
}
