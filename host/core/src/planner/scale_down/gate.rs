//! The one gate that every safe removal passes, whatever proposed it: may it go on, and may it begin now.

use super::{ScaleDownPlanner, check::Proposal, waits};
use crate::{
    cause::{Delay, KeepCause},
    plan::RemovalReason,
    planner::{simulation::Simulation, state::GroupId},
};

/// Moves that a plan without memory lists, at the least.
pub(super) const MOVES_IN_FULL: usize = 100;

impl ScaleDownPlanner<'_> {
    /// Counts a removal, or the purchase for one, towards the limits on how many there may be at once.
    pub(super) fn count_going(&mut self, group: GroupId, reason: RemovalReason) {
        self.budgets.count(group, reason);
        self.renewing[group] += u32::from(reason.terms().is_renewal);
    }

    /// For a drain or a purchase that is under way.
    pub(super) fn may_go_on(&mut self, sim: &mut Simulation, proposal: &Proposal) -> Result<(), KeepCause> {
        self.policies.check_veto(sim, proposal)?;
        check_pauses(sim, proposal)?;
        // Nothing is gained by keeping a node that its pods have left.
        if proposal.is_running && sim.pods_to_evict(proposal.node).next().is_none() {
            return Ok(());
        }
        self.budgets.check_forbidden(sim, proposal)
    }

    /// For nodes that go together, and for one reason. None is vetoed.
    pub(super) fn may_begin(&mut self, sim: &mut Simulation, proposals: &[Proposal]) -> Result<(), KeepCause> {
        for proposal in proposals {
            check_pauses(sim, proposal)?;
            waits::check_retry_delay(sim, proposal)?;
            self.budgets.check_forbidden(sim, proposal)?;
            waits::check_timers(sim, proposal, self.cluster_cooldown)?;
            self.policies.check_delay(sim, proposal)?;
        }
        self.budgets.check_room(proposals)?;
        let Some(&Proposal { group, reason, .. }) = proposals.first() else { return Ok(()) };
        let (terms, rollout) = (reason.terms(), sim.group(group).rollout);
        let is_first_under_way = self.renewing[group] > 0 || rollout.is_some_and(|it| !it.checks.is_empty());
        if terms.is_renewal && is_first_under_way && !rollout.is_some_and(|it| it.is_proved) {
            return Err(KeepCause::Delayed(reason, Delay::FirstRenewal));
        }
        if !terms.buys_first {
            return Ok(());
        }
        let count = || sim.settings().moves.max_disrupted.of(sim.state().steady_nodes(sim.request(), |_| true));
        let cap = *self.max_disrupted.get_or_insert_with(count);
        check_pace_of_moves(sim, reason, cap)
    }

    /// It waits for more than its turn.
    pub(super) fn is_held_for_long(&mut self, sim: &Simulation, proposal: &Proposal) -> bool {
        check_pauses(sim, proposal).is_err() || self.budgets.check_forbidden(sim, proposal).is_err()
    }
}

fn check_pauses(sim: &Simulation, proposal: &Proposal) -> Result<(), KeepCause> {
    waits::check_pause(sim, proposal)?;
    let (group, terms) = (sim.group(proposal.group), proposal.reason.terms());
    // A repair would spread a bad image as well as a renewal does.
    let stopped = group.renewal_pause().filter(|_| terms.is_replaced_in_place && terms.passes_gate);
    let many = group.repair_pause.clone().filter(|_| proposal.reason == RemovalReason::Unhealthy);
    stopped.or(many).map_or(Ok(()), |pause| Err(KeepCause::Paused(pause)))
}

fn check_pace_of_moves(sim: &mut Simulation, reason: RemovalReason, cap: usize) -> Result<(), KeepCause> {
    let backoff = sim.memory().and_then(|memory| memory.move_backoff.as_ref());
    if let Some((backoff, why)) = backoff.filter(|(backoff, _)| backoff.holds(sim.now())) {
        sim.revisit(backoff.until());
        return Err(KeepCause::Delayed(reason, Delay::MovesBackedOff { until: backoff.until(), why: why.clone() }));
    }
    // The cap only paces the acting, so a plan without memory lists more moves.
    let is_spent = cap == 0 || sim.disrupted() >= if sim.memory().is_some() { cap } else { cap.max(MOVES_IN_FULL) };
    if is_spent { Err(KeepCause::Delayed(reason, Delay::MaxDisrupted(cap))) } else { Ok(()) }
}
