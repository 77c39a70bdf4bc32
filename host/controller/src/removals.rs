//! Starts, stops and closes removals and moves, as the plan and the cloud say.

use concertina_core::{
    memory::{Backoff, LONG_REST, Move, OperationPurpose, Removal, RemovalStep, RolledBack},
    model::{Group, Instance, InstanceState, Snapshot},
    plan::{KeepReason, Plan, RemovalReason, ScaleDown},
    time::{Duration, Timestamp, after, show_duration},
};

use crate::{Action, Controller, track::READ_LAG};

/// How long an instance may stay in service after the cloud accepted its termination.
pub(crate) const TERMINATION_PATIENCE: Duration = Duration::from_mins(10);

pub(crate) fn instance_of<'s>(snapshot: &'s Snapshot, removal: &Removal) -> Option<(&'s Group, &'s Instance)> {
    let group = snapshot.groups.iter().find(|group| group.name == removal.group)?;
    Some((group, group.instances.iter().find(|instance| instance.id == removal.instance)?))
}

impl Controller<'_> {
    /// Closes the removals that are over, and those whose terminate call came to nothing.
    pub(crate) fn track_removals(&mut self, snapshot: &Snapshot, now: Timestamp) {
        for (node, removal) in self.memory.removals.clone() {
            let in_service =
                instance_of(snapshot, &removal).filter(|(_, instance)| instance.state != InstanceState::Terminating);
            let is_same_node = |instance: &Instance| {
                snapshot.cluster.nodes.get(&*node).is_some_and(|n| n.provider_id == instance.provider_id)
            };
            let purpose = OperationPurpose::Remove { node: node.clone() };
            let is_under_way =
                self.known(&removal.group).operations.iter().any(|operation| operation.purpose == purpose);
            let waited = self.listed_at.unwrap_or(now).duration_since(removal.since);
            match (in_service, removal.step) {
                (None, step) => {
                    if step == RemovalStep::TerminateUnsure {
                        self.terminated(&node, &removal, now);
                    } else if step < RemovalStep::TerminateUnsure && instance_of(snapshot, &removal).is_none() {
                        // It may only have left its group, and still run.
                        self.memory.releasing.insert(node.clone());
                    }
                    self.memory.removals.remove(&node);
                }
                (Some((_, instance)), step) if step < RemovalStep::TerminateUnsure && !is_same_node(instance) => {
                    drop(self.memory.removals.remove(&node))
                }
                (_, RemovalStep::TerminateUnsure) if waited >= READ_LAG => {
                    self.roll_back(&node, "the terminate call had no effect".into(), true)
                }
                (_, RemovalStep::Terminated) if waited >= TERMINATION_PATIENCE && !is_under_way => {
                    self.roll_back(&node, "its instance is still in service after it was terminated".into(), true);
                }
                _ => {}
            }
        }
        self.check_landings(snapshot, now);
    }

    pub(crate) fn terminated(&mut self, node: &str, removal: &Removal, now: Timestamp) {
        let known = self.known(&removal.group);
        (known.last_shrunk, known.removal_denied) = (Some(now), None);
        // The size has gone down for a reason, so a lower one is no stale read.
        known.request.iter_mut().for_each(|request| {
            (request.from, request.target) = (request.from.saturating_sub(1), request.target.saturating_sub(1));
        });
        let Removal { group, reason, evict, .. } = removal;
        self.actions.push(Action::Terminated {
            node: node.into(),
            group: group.clone(),
            reason: *reason,
            drained: !evict.is_empty(),
        });
    }

    /// The node's taints come off in the next [`sync_marks`](Self::sync_marks). After a failure it rests.
    pub(crate) fn roll_back(&mut self, node: &str, why: String, is_failure: bool) {
        let (Some(removal), now) = (self.memory.removals.remove(node), self.clock.now()) else { return };
        self.memory.unneeded.remove(node);
        self.memory.releasing.extend((removal.step < RemovalStep::TerminateUnsure).then(|| node.into()));
        if is_failure {
            self.memory
                .rolled_back
                .insert(node.into(), RolledBack { at: now, why: why.clone(), taint_was_ignored: false });
            self.known(&removal.group).last_rollback = Some(now);
        }
        self.actions.push(Action::RolledBack { node: node.into(), why });
    }

    pub(crate) fn back_off_moves(&mut self, node: &str, why: String, now: Timestamp) {
        let previous = self.memory.move_backoff.as_ref().map(|(backoff, _)| *backoff);
        self.memory.move_backoff = Some((Backoff::next(previous, &self.options.settings.backoff, now), why.clone()));
        self.actions.push(Action::MoveAbandoned { node: node.into(), why });
    }

    pub(crate) fn follow_plan(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) {
        let going = |node: &str| plan.scale_downs.iter().find(|down| down.node == node);
        let kept = |node: &str| plan.kept_nodes.iter().find(|kept| kept.node == node);
        let why_kept = |node: &str| {
            kept(node).map_or("it is no longer managed".into(), |kept| kept.message.trim_end_matches('.').to_owned())
        };
        for (node, removal) in self.memory.removals.clone() {
            if removal.step < RemovalStep::TerminateUnsure && going(&node).is_none() {
                self.roll_back(&node, why_kept(&node), removal.step >= RemovalStep::Draining);
            }
        }
        self.memory.not_replaced_until.retain(|_, until| now < after(*until, LONG_REST));
        for (node, Move { started, reason }) in self.memory.moves.clone() {
            let awaited = |down: &ScaleDown| {
                plan.groups
                    .iter()
                    .filter(|group| down.waits_for.contains(&group.name))
                    .map(|g| g.options.max_provision_time)
                    .max()
            };
            let why = match going(&node).map(awaited) {
                Some(Some(patience)) if now.duration_since(started) > patience => {
                    format!("its new nodes were not Ready within {}", show_duration(patience))
                }
                None if kept(&node).is_none_or(|kept| kept.reason != KeepReason::Paused) => why_kept(&node),
                _ => continue,
            };
            self.memory.moves.remove(&node);
            self.memory.unneeded.remove(&node);
            if reason == RemovalReason::Replaced {
                // Once may be a new pod that took the room. Twice is likely to repeat, and each try buys nodes.
                let rest = self.memory.not_replaced_until.entry(node.clone());
                rest.and_modify(|until| *until = after(now, LONG_REST)).or_insert(now);
            }
            self.back_off_moves(&node, why, now);
        }
        for down in &plan.scale_downs {
            if self.memory.removals.contains_key(&down.node) || !self.memory.unneeded.contains_key(&down.node) {
                continue;
            }
            if down.waits_for.is_empty() && self.has_room_for(down, snapshot) {
                self.begin_removal(down, snapshot, now);
            } else if !self.memory.moves.contains_key(&down.node) && self.has_bought_for(down, plan) {
                self.memory.moves.insert(down.node.clone(), Move { reason: down.reason, started: now });
                self.actions.push(Action::MoveStarted { node: down.node.clone(), waits_for: down.waits_for.clone() });
            }
        }
    }

    /// A move whose purchase was put off is planned afresh by the next pass.
    fn has_bought_for(&self, down: &ScaleDown, plan: &Plan) -> bool {
        let requested = |group: &str| Some(self.memory.groups.get(group)?.request.as_ref()?.target);
        let mut purchases = plan.scale_ups.iter().filter(|up| down.waits_for.contains(&up.group));
        !down.waits_for.is_empty() && purchases.all(|up| requested(&up.group) >= Some(up.to))
    }

    fn has_room_for(&self, down: &ScaleDown, snapshot: &Snapshot) -> bool {
        let settings = &self.options.settings;
        let active = self.memory.removals.values().filter(|removal| removal.step < RemovalStep::TerminateUnsure);
        let drains = active.clone().filter(|removal| !removal.evict.is_empty()).count();
        let cap = if down.reason.is_move() {
            settings.moves.max_disrupted.of(snapshot.cluster.nodes.len())
        } else {
            usize::MAX
        };
        active.count() < settings.drain.max_removals
            && (down.evict.is_empty() || drains < settings.drain.max_drains.min(cap))
    }

    fn begin_removal(&mut self, down: &ScaleDown, snapshot: &Snapshot, now: Timestamp) {
        let ScaleDown { node, group, reason, evict, instance, forced_by, .. } = down.clone();
        self.memory.moves.remove(&node);
        self.expect_landing(down, snapshot, now);
        self.actions.push(Action::RemovalStarted { node: node.clone(), reason, pods: evict.clone() });
        let removal = Removal {
            group,
            instance,
            reason,
            step: RemovalStep::Tainting,
            since: now,
            evict,
            forced_by,
            started: now,
        };
        self.memory.removals.insert(node, removal);
    }
}
