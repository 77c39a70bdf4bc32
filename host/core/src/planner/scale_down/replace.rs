//! Replaces the nodes that are due: a move whose new node is of the same group.

use super::{
    Going, ScaleDownPlanner, Verdict,
    check::{self, Candidate, Proposal},
    moves::Attempt,
    reschedule::{self, Destination},
};
use crate::{
    cause::{GrowthBlock, GrowthCause, KeepCause, Search},
    plan::{KeepReason, RemovalReason},
    planner::{
        buy::{Demand, Order, buy},
        simulation::Simulation,
        state::GroupId,
    },
    policy::Purpose,
};

fn due_proposal<'a>(sim: &Simulation, candidate: Candidate) -> Option<Proposal<'a>> {
    Some(Proposal::new(candidate, sim.node(candidate.node).due.as_ref()?.reason()))
}

impl ScaleDownPlanner<'_> {
    /// They come before other removals, so that the room of a new node goes to their pods.
    pub fn replace_due_nodes(&mut self, sim: &mut Simulation) {
        let mut due = self.undecided();
        due.retain(|it| sim.node(it.node).due.is_some());
        due.sort_by_key(|it| (due_proposal(sim, *it).map(|it| it.reason), sim.node(it.node).node.created));
        self.policies.order(sim, &mut due, |sim, it| due_proposal(sim, it));
        due.sort_by_key(|it| due_proposal(sim, *it).is_none_or(|it| it.reason.terms().passes_gate));
        let first = sim.request().snapshot.carried.first_node;
        self.first_unreached = self.in_turn(sim, due, first, |planner, sim, candidate| {
            // A node that is not needed needs no replacement.
            planner.try_removal(sim, candidate);
            if let Some(proposal) = due_proposal(sim, candidate) {
                planner.try_replacement(sim, candidate, proposal);
            }
        });
    }

    fn try_replacement(&mut self, sim: &mut Simulation, candidate: Candidate, proposal: Proposal) {
        let Some(Verdict::Stays(cause)) = &self.verdicts[candidate.node] else { return };
        let is_open = matches!(
            cause.reason(),
            KeepReason::MinSize | KeepReason::Utilized | KeepReason::NoPlaceToMove | KeepReason::HeldByPolicy
        );
        if sim.is_counted_as_removed(candidate.node) {
            // Its pods have a place, and it only waits. What it waits for may not hold for this reason.
            if self.policies.check_veto(sim, &proposal).and_then(|()| self.may_begin(sim, &[proposal])).is_ok() {
                sim.count_disruption();
                self.decide(candidate.node, Ok(Going::of(sim, &proposal)));
            }
        } else if is_open {
            // The quick checks come first, since most nodes of a large rollout only wait.
            let attempt = Attempt { sources: &[candidate], reason: proposal.reason, is_resumed: false };
            let outcome = check::check(sim, &proposal)
                .and_then(|()| self.check_pace(sim, attempt))
                .and_then(|()| self.try_move(sim, attempt));
            if let Err(cause) = outcome {
                self.decide(candidate.node, Err(cause));
            }
        }
    }

    /// Makes sure that a node is coming which holds up the minimum in place of this one.
    pub(super) fn buy_for_minimum(&self, sim: &mut Simulation, proposal: &Proposal) -> Result<(), KeepCause> {
        let (group, counts) = (proposal.group, sim.group(proposal.group).counts);
        if counts.starting + counts.unregistered + sim.added(group) <= self.awaited_for_minimum[group] {
            sim.growth_block(group).map_or(Ok(()), |block| Err(cannot_replace(sim, proposal, block)))?;
            sim.add_planned_node(group, sim.next_zones(group)[0]);
        }
        Ok(())
    }
}

/// It must be asked before the node is counted as removed. A node that is still starting holds up no minimum.
pub(super) fn holds_up_minimum(sim: &Simulation, &Proposal { node, group, .. }: &Proposal) -> bool {
    let state = sim.group(group);
    sim.minimum_in_the_way(node, group).is_some()
        || sim.nodes_left(group) - i64::from(state.counts.starting) <= state.min.into()
}

fn cannot_replace(sim: &Simulation, proposal: &Proposal, block: GrowthBlock) -> KeepCause {
    KeepCause::CannotReplace {
        reason: proposal.reason,
        group: sim.group(proposal.group).listed.name.clone(),
        block: block.into(),
    }
}

/// Buys for the pods that found no place, and returns the expanders' notes.
pub(super) fn buy_in_place<'a>(
    sim: &mut Simulation<'a>,
    proposal: &Proposal,
    demands: &mut [Demand<'a>],
) -> Result<Vec<(GroupId, GrowthCause)>, KeepCause> {
    let is_interrupted = proposal.reason == RemovalReason::Interrupted;
    let purpose = if is_interrupted { Purpose::Interruption } else { Purpose::Renewal };
    // A renewal is how a group's new nodes are tried, and a repair has a pause of its own for unhealthy ones.
    let is_own_open = match proposal.reason {
        RemovalReason::Interrupted => !sim.group(proposal.group).launches_suspects(),
        RemovalReason::Unhealthy => !sim.group(proposal.group).rollout.is_some_and(|it| it.is_in_doubt()),
        _ => true,
    };
    let mut notes = if is_own_open { buy_from(sim, demands, vec![proposal.group], purpose) } else { Vec::new() };
    if is_interrupted {
        notes.extend(buy_from(sim, demands, Destination::of(sim, proposal).groups(sim), purpose));
    }
    let block = sim.growth_block(proposal.group);
    // At a limit, only a node that goes makes room for the next.
    if block.is_some() && sim.can_launch(proposal.group) {
        reschedule::place(sim, demands, Destination::of(sim, proposal).with_due_nodes());
    }
    match (reschedule::unplaced(demands, Search::OldAndNewNodes), block) {
        (None, _) => Ok(notes),
        (Some(_), Some(block)) => Err(cannot_replace(sim, proposal, block)),
        (Some(no_place), None) => Err(KeepCause::NoPlace(no_place)),
    }
}

pub(super) fn buy_from<'a>(
    sim: &mut Simulation<'a>,
    demands: &mut [Demand<'a>],
    groups: Vec<GroupId>,
    purpose: Purpose,
) -> Vec<(GroupId, GrowthCause)> {
    if demands.iter().all(|demand| demand.left() == 0) {
        return Vec::new();
    }
    buy(sim, demands, &Order { purpose, groups, budget: f64::INFINITY })
}
