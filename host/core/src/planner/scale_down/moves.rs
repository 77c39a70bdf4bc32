//! Make before break: buy the nodes that a node's pods need, and drain it only once they are Ready.
//!
//! A move keeps almost no state. Each plan places the pods again; while they land on nodes that are still coming, the
//! removal names those groups in `waits_for`.

use super::{
    Going, ScaleDownPlanner, Verdict,
    check::{self, Candidate, Proposal},
    gate::MOVES_IN_FULL,
    replace,
    reschedule::{self, Destination},
};
use crate::{
    cause::{GrowthCause, KeepCause, Pause, RemovalDetail, Search},
    model::{PRICE_TAG, SpotShare},
    plan::{KeepReason, RemovalReason},
    planner::{
        buy::{Demand, Order, buy, could_buy},
        simulation::{Simulation, says_spot},
        state::{ExistingId, GroupId, NodeStatus},
    },
    policy::Purpose,
};

pub(super) fn is_spot(sim: &Simulation, node: ExistingId) -> bool {
    sim.settings().moves.to_spot.as_ref().is_some_and(|labels| labels.spot.matches(&sim.node(node).node.labels))
}

#[derive(Clone, Copy)]
pub(super) struct Attempt<'c> {
    pub sources: &'c [Candidate],
    pub reason: RemovalReason,
    /// Its nodes were bought in an earlier pass.
    pub is_resumed: bool,
}

impl Attempt<'_> {
    fn proposals<'a>(&self) -> impl Iterator<Item = Proposal<'a>> {
        self.sources.iter().map(|source| Proposal::new(*source, self.reason))
    }
}

struct Found<'a> {
    demands: Vec<Demand<'a>>,
    notes: Vec<(GroupId, GrowthCause)>,
    detail: RemovalDetail,
    /// It may go only once another node of its group is Ready.
    holds_up_minimum: bool,
}

impl ScaleDownPlanner<'_> {
    pub(super) fn resume_moves(&mut self, sim: &mut Simulation) {
        let Some(memory) = sim.memory() else { return };
        for &reason in RemovalReason::ALL.iter().filter(|it| it.terms().buys_first && !memory.moves.is_empty()) {
            let mut sources = self.undecided();
            sources.retain(|source| memory.moves.get(sim.name(source.node)).is_some_and(|it| it.reason == reason));
            // Together first, as they were packed; alone if one of them has changed.
            if sources.len() > 1
                && !reason.terms().is_replaced_in_place
                && self.try_move(sim, Attempt { sources: &sources, reason, is_resumed: true }).is_ok()
            {
                continue;
            }
            for source in sources {
                if let Err(cause) = self.try_move(sim, Attempt { sources: &[source], reason, is_resumed: true }) {
                    self.decide(source.node, Err(cause));
                }
            }
        }
    }

    /// Nodes that stay only for want of room elsewhere.
    pub(super) fn movable(&self, sim: &Simulation) -> Vec<Candidate> {
        let is_movable = |Candidate { node, .. }: &Candidate| {
            let Some(Verdict::Stays(cause)) = &self.verdicts[*node] else { return false };
            let lacks_spot_node =
                matches!(cause, KeepCause::Paused(Pause::RenewalStopped { .. })) && sim.node(*node).due.is_none();
            (matches!(cause.reason(), KeepReason::Utilized | KeepReason::NoPlaceToMove) || lacks_spot_node)
                && sim.node(*node).status == NodeStatus::Ready
                && !sim.node(*node).is_urgent
                && sim.memory().is_none_or(|memory| !memory.moves.contains_key(sim.name(*node)))
        };
        self.order.iter().copied().filter(is_movable).collect()
    }

    pub(super) fn move_to_spot(&mut self, sim: &mut Simulation) {
        let Some(labels) = &sim.settings().moves.to_spot else { return };
        let mut sources = self.movable(sim);
        sources.retain(|source| labels.is_on_demand(sim.node(source.node).node));
        self.policies.order(sim, &mut sources, |_, it| Some(Proposal::new(it, RemovalReason::MovedToSpot)));
        let (first, mut tried) = (sim.request().snapshot.carried.first_move, 0);
        self.first_untried = self.in_turn(sim, sources, first, |planner, sim, source| {
            let attempt = Attempt { sources: &[source], reason: RemovalReason::MovedToSpot, is_resumed: false };
            tried += 1;
            // Past so many, one that must wait anyway only has its timer kept, if its pods fit some spot group.
            let outcome = match (tried > MOVES_IN_FULL).then(|| planner.check_pace(sim, attempt)) {
                Some(Err(wait)) => sim.what_if(|sim| could_move_to_spot(sim, source)).and(Err(wait)),
                _ => planner.try_move(sim, attempt),
            };
            if let Err(cause) = outcome {
                planner.decide(source.node, Err(cause));
            }
        });
    }

    /// Plans the move and records it, or changes nothing.
    pub(super) fn try_move(&mut self, sim: &mut Simulation, attempt: Attempt) -> Result<(), KeepCause> {
        let Found { demands, notes, detail, holds_up_minimum } = sim.trial(|sim| {
            let found = simulate(sim, attempt)?;
            for proposal in attempt.proposals().filter(|_| found.holds_up_minimum) {
                self.buy_for_minimum(sim, &proposal)?;
            }
            self.check_pace(sim, attempt)?;
            Ok(found)
        })?;

        reschedule::rely_on_placements(sim, &demands);
        reschedule::assign(sim, &demands);
        let used = demands.iter().flat_map(Demand::placed_pods);
        let mut waits_for: Vec<GroupId> = used.filter_map(|(node, _)| sim.kind(node).awaited_group()).collect();
        for source in attempt.sources.iter().filter(|_| holds_up_minimum) {
            waits_for.push(source.group);
            self.awaited_for_minimum[source.group] += 1;
        }
        waits_for.sort_unstable();
        waits_for.dedup();
        for proposal in attempt.proposals() {
            for group in &waits_for {
                sim.note_growth(*group, GrowthCause::PodsOfNode(sim.node(proposal.node).node.name.clone()));
            }
            sim.mark_shrinking(proposal.group);
            sim.count_disruption();
            let mut going = Going { waits_for: waits_for.clone(), ..Going::of(sim, &proposal) };
            if detail != RemovalDetail::None {
                going.detail = detail.clone();
            }
            self.decide(proposal.node, Ok(going));
        }
        for (group, note) in notes {
            sim.note_growth(group, note);
        }
        Ok(())
    }

    pub(super) fn check_pace(&mut self, sim: &mut Simulation, attempt: Attempt) -> Result<(), KeepCause> {
        let proposals: Vec<Proposal> = attempt.proposals().collect();
        if attempt.is_resumed {
            return proposals.iter().try_for_each(|proposal| self.may_go_on(sim, proposal));
        }
        proposals.iter().try_for_each(|proposal| self.policies.check_veto(sim, proposal))?;
        self.may_begin(sim, &proposals)
    }
}

/// It must run in a trial.
fn simulate<'a>(sim: &mut Simulation<'a>, attempt: Attempt) -> Result<Found<'a>, KeepCause> {
    let mut holds_up_minimum = false;
    for proposal in attempt.proposals() {
        check::check(sim, &proposal)?;
        holds_up_minimum |= attempt.reason.terms().is_replaced_in_place && replace::holds_up_minimum(sim, &proposal);
        sim.count_removal(proposal.node);
    }
    Ok(Found { holds_up_minimum, ..place_and_buy(sim, attempt)? })
}

/// What replacing these nodes would save an hour, if it can be done.
pub(super) fn saving(sim: &mut Simulation, sources: &[Candidate]) -> Option<f64> {
    let attempt = Attempt { sources, reason: RemovalReason::Replaced, is_resumed: false };
    match sim.what_if(|sim| simulate(sim, attempt)).ok()?.detail {
        RemovalDetail::Saving { old_price, new_price, .. } => Some(old_price - new_price),
        RemovalDetail::None | RemovalDetail::Window { .. } | RemovalDetail::Due(_) => None,
    }
}

/// An estimate knows no spot discount, so it can be held against a spot node only if it is as wrong about both sides.
pub(super) fn are_prices_comparable(sim: &Simulation, source: Candidate, group: GroupId) -> bool {
    let (old, new) = (sim.group(source.group), sim.group(group));
    if old.listed.spot == SpotShare::None && !says_spot(sim.node(source.node).node, sim.settings()) {
        return true;
    }
    // The cloud's figure for a group that is partly spot is that of its on-demand nodes.
    let old_is_guess =
        old.price.is_estimate || (old.listed.spot == SpotShare::Some && !old.listed.tags.contains_key(PRICE_TAG));
    let new_is_spot = new.listed.spot == SpotShare::All || says_spot(new.template.node(), sim.settings());
    if old_is_guess { new_is_spot && new.price.is_estimate } else { new_is_spot || !new.price.is_estimate }
}

/// It must run in a trial.
fn could_move_to_spot(sim: &mut Simulation, source: Candidate) -> Result<(), KeepCause> {
    let proposal = Proposal::new(source, RemovalReason::MovedToSpot);
    check::check(sim, &proposal)?;
    let destination = Destination::of(sim, &proposal);
    let mut demands = reschedule::unassign(sim, &[source.node], |_| true);
    if could_buy(sim, &demands, &destination.groups(sim)) {
        return Ok(());
    }
    reschedule::place(sim, &mut demands, destination);
    reschedule::unplaced(&demands, Search::OldAndNewSpotNodes).map_or(Ok(()), |it| Err(KeepCause::NoPlace(it)))
}

fn place_and_buy<'a>(sim: &mut Simulation<'a>, attempt: Attempt) -> Result<Found<'a>, KeepCause> {
    let (settings, to_spot) = (sim.settings(), attempt.reason == RemovalReason::MovedToSpot);
    let proposals: Vec<Proposal> = attempt.proposals().collect();
    let destination = Destination::of_all(sim, &proposals);
    let nodes: Vec<ExistingId> = attempt.sources.iter().map(|source| source.node).collect();
    let first_new = sim.next_node();
    let mut demands = reschedule::unassign(sim, &nodes, |_| true);
    reschedule::place(sim, &mut demands, destination);

    let found = |demands, notes, detail| Ok(Found { demands, notes, detail, holds_up_minimum: false });
    if attempt.reason.terms().is_replaced_in_place {
        let notes = replace::buy_in_place(sim, &proposals[0], &mut demands)?;
        return found(demands, notes, RemovalDetail::None);
    }

    let old_prices: Vec<_> = attempt.sources.iter().map(|source| sim.group(source.group).price).collect();
    let old_price: f64 = old_prices.iter().map(|price| price.per_hour).sum();
    let may_grow = |group: &GroupId| {
        !sim.is_shrinking(*group)
            && attempt.sources.iter().all(|source| source.group != *group)
            && destination.allows_group(sim, *group)
    };
    let mut groups: Vec<GroupId> = sim.group_ids().filter(may_grow).collect();
    for source in attempt.sources.iter().filter(|_| !to_spot) {
        groups.retain(|group| are_prices_comparable(sim, *source, *group));
    }
    let order = Order {
        purpose: if to_spot { Purpose::MoveToSpot } else { Purpose::Consolidation },
        groups,
        budget: if to_spot { f64::INFINITY } else { old_price * (1.0 - settings.moves.margin) },
    };
    // A move to spot buys again if its node landed in the wrong zone. A replacement has spent its budget.
    let buys = demands.iter().any(|demand| demand.left() > 0) && (to_spot || !attempt.is_resumed);
    let notes = if buys { buy(sim, &mut demands, &order) } else { Vec::new() };
    let searched = if to_spot { Search::OldAndNewSpotNodes } else { Search::CheaperNodes };
    if let Some(mut no_place) = reschedule::unplaced(&demands, searched) {
        if let Some(pause) = to_spot.then(|| destination.renewal_in_the_way(sim, &demands)).flatten() {
            return Err(KeepCause::Paused(pause));
        }
        no_place.failure = order.groups.iter().find_map(|group| sim.group(*group).failing.clone());
        return Err(KeepCause::NoPlace(no_place));
    }
    if to_spot || attempt.is_resumed {
        return found(demands, notes, RemovalDetail::None);
    }

    let bought = sim.nodes_from(first_new).filter_map(|node| sim.kind(node).awaited_group());
    let new_prices: Vec<_> = bought.map(|group| sim.group(group).price).collect();
    let new_price = new_prices.iter().fold(0.0, |sum, price| sum + price.per_hour);
    // Balancing may have spread the nodes over a dearer group.
    if new_price > order.budget + 1e-9 {
        return Err(KeepCause::SavesTooLittle);
    }
    if !reschedule::is_robust(sim, &demands, &nodes, destination) {
        return Err(KeepCause::PackingIsFragile);
    }
    let is_estimate = old_prices.iter().chain(&new_prices).any(|price| price.is_estimate);
    found(demands, notes, RemovalDetail::Saving { old_price, new_price, is_estimate })
}
