//! Terminates instances that never became nodes.

use concertina_core::{
    memory::{OperationPurpose, Unregistered},
    model::{CallOutcome, Group, Instance, Snapshot},
    provider::WRITE_DEADLINE,
    removal::may_be_deleting,
    time::Timestamp,
    unregistered::{NodeIdentity, UnclaimedNodes},
};

use crate::{Action, Controller};

struct Overdue<'s> {
    group: &'s Group,
    instance: &'s Instance,
    waiting: Unregistered,
}

impl Controller<'_> {
    /// `now` is the time at which the pass tracked its groups. By a later clock, an instance could be overdue before its
    /// group has backed off, and then be gone when the next pass looks.
    pub(crate) fn terminate_unregistered(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let mut overdue: Vec<Overdue> = snapshot.groups.iter().flat_map(|group| self.overdue_in(group, now)).collect();
        if overdue.is_empty() {
            return;
        }
        self.keep_those_that_are_no_node(
            &mut overdue,
            snapshot,
            snapshot.cluster.nodes.values().map(|it| NodeIdentity::of(it)),
        );
        if overdue.is_empty() {
            return;
        }
        // The watch may lag, and an instance may have joined since this pass began.
        let nodes = match self.cluster.list_nodes() {
            Ok(nodes) => nodes,
            Err(why) => return self.api_call_failed("list the nodes", why),
        };
        let listed =
            nodes.iter().map(|it| NodeIdentity { name: &it.name, provider_id: &it.provider_id, created: it.created });
        self.keep_those_that_are_no_node(&mut overdue, snapshot, listed);

        // The time slice also bounds how old that list of Nodes gets.
        let started = self.clock.now();
        for overdue in self.backlog.rotate(overdue) {
            if self.backlog.is_out_of_time(self.clock, started) {
                return;
            }
            self.terminate_instance(&overdue);
        }
    }

    /// No more than the cloud's minimum allows.
    fn overdue_in<'s>(&self, group: &'s Group, now: Timestamp) -> Vec<Overdue<'s>> {
        let (Some(known), Some(listed_at)) = (self.memory.groups.get(&group.name), self.cloud.listed_at) else {
            return Vec::new();
        };
        if known.unregistered.is_empty() || group.why_not_shrunk().is_some() || group.undescribed.is_some() {
            return Vec::new();
        }
        let timeout = self.options.settings.group_defaults.with(&group.options, drop).max_provision_time;
        let mut overdue = Vec::new();
        for instance in group.live_instances().filter(|instance| !instance.protected) {
            let Some(waiting) = known.unregistered.get(&instance.id) else { continue };
            let purpose = OperationPurpose::Remove { node: instance.id.clone() };
            // One that is still in service long after its call is overdue again: that call came to nothing.
            if (known.has_had_node || waiting.asked_for)
                && now.duration_since(waiting.since) >= timeout
                && waiting.terminated_at.is_none_or(|sent| !may_be_deleting(group, sent, true, listed_at))
                && known.operations.iter().all(|operation| operation.purpose != purpose)
            {
                overdue.push(Overdue { group, instance, waiting: waiting.clone() });
            }
        }
        overdue.truncate(group.target.saturating_sub(group.cloud_min) as usize);
        overdue
    }

    fn keep_those_that_are_no_node<'n>(
        &'n self,
        overdue: &mut Vec<Overdue>,
        snapshot: &Snapshot,
        nodes: impl Iterator<Item = NodeIdentity<'n>>,
    ) {
        let unclaimed = UnclaimedNodes::new(&snapshot.groups, nodes, Some(&self.memory));
        overdue.retain(|Overdue { group, instance, .. }| {
            !unclaimed.is_node(instance) && unclaimed.could_be(instance, &self.memory.groups[&group.name]).is_none()
        });
    }

    fn terminate_instance(&mut self, overdue @ Overdue { group, instance, waiting }: &Overdue) {
        // Stored first, so that no crash or timeout can make it happen twice.
        let sent = Unregistered { terminated_at: Some(self.clock.now()), was_refused: false, ..waiting.clone() };
        self.record(overdue, sent.clone());
        if !self.save() {
            return self.record(overdue, waiting.clone());
        }
        let change =
            self.change("give up", &instance.id, waiting.terminated_at.unwrap_or(waiting.since), Some(WRITE_DEADLINE));
        match self.provider.delete(group, instance, &change) {
            Ok(operation) => {
                self.follow(&group.name, operation, OperationPurpose::Remove { node: instance.id.clone() });
                self.actions
                    .push(Action::TerminatedUnregistered { group: group.name.clone(), instance: instance.id.clone() });
            }
            Err(error) => {
                match error.kind.outcome() {
                    CallOutcome::Deferred => self.record(overdue, waiting.clone()),
                    CallOutcome::Refused => self.record(overdue, Unregistered { was_refused: true, ..sent }),
                    CallOutcome::Unknown => {}
                }
                self.actions.push(Action::TerminateUnregisteredFailed { instance: instance.id.clone(), error });
            }
        }
    }

    fn record(&mut self, overdue: &Overdue, waiting: Unregistered) {
        self.known(&overdue.group.name).unregistered.insert(overdue.instance.id.clone(), waiting);
    }
}
