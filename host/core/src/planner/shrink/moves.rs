//! Make before break: buy the nodes that a node's pods need, and drain it only once they are Ready.
//!
//! A move keeps almost no state. Each plan places the pods again; while they land on nodes that are still coming, the
//! removal names those groups in `waits_for`.

use super::{
    Going, Kept, Shrinker, Verdict,
    rehome::{Target, check_all_placed, fill, holds_up, lift, may_move, rely_on_homes},
};
use crate::{
    plan::{KeepReason, RemovalReason},
    planner::{
        buy::{Demand, Order, buy},
        stage::{Place, Stage},
        survey::NodeState,
    },
    policy::Purpose,
    time::show_time,
};

/// Nodes looked at for consolidation in one plan.
const MAX_CANDIDATES: usize = 100;
/// Nodes replaced by one move.
const MAX_MERGED: usize = 5;

pub(super) fn is_spot(stage: &Stage, host: usize) -> bool {
    stage
        .request
        .settings
        .moves
        .to_spot
        .as_ref()
        .is_some_and(|labels| labels.spot.matches(&stage.survey.nodes[host].node.labels))
}

/// A host and its group.
type Source = (usize, usize);

#[derive(Clone, Copy)]
struct Attempt {
    reason: RemovalReason,
    /// Its nodes were bought in an earlier pass.
    resumed: bool,
}

struct Found<'a> {
    demands: Vec<Demand<'a>>,
    notes: Vec<(usize, String)>,
    detail: String,
}

impl<'a> Shrinker<'a> {
    pub(super) fn resume_moves(&mut self, stage: &mut Stage<'a>) {
        let Some(memory) = stage.request.memory else { return };
        for reason in [RemovalReason::MovedToSpot, RemovalReason::Replaced] {
            let is_under_way = |(host, _): &Source| {
                memory.moves.get(&*stage.survey.nodes[*host].node.name).is_some_and(|m| m.reason == reason)
            };
            let sources: Vec<Source> = self.undecided().into_iter().filter(is_under_way).collect();
            let attempt = Attempt { reason, resumed: true };
            // Together first, as they were packed; alone if one of them has changed.
            if sources.len() > 1 && self.try_move(stage, &sources, attempt).is_ok() {
                continue;
            }
            for source in sources {
                if let Err(kept) = self.try_move(stage, &[source], attempt) {
                    self.verdicts[source.0] = Some(Verdict::Stays(kept));
                }
            }
        }
    }

    /// Nodes that stay only for want of room elsewhere.
    fn movable(&self, stage: &Stage) -> Vec<Source> {
        let is_movable = |(host, _): &Source| {
            matches!(
                self.verdicts[*host],
                Some(Verdict::Stays(Kept { reason: KeepReason::Utilized | KeepReason::NoPlaceToMove, .. }))
            ) && stage.survey.nodes[*host].state == NodeState::Ready
                && stage
                    .request
                    .memory
                    .is_none_or(|memory| !memory.moves.contains_key(&*stage.survey.nodes[*host].node.name))
        };
        self.order.iter().copied().filter(is_movable).collect()
    }

    pub(super) fn move_to_spot(&mut self, stage: &mut Stage<'a>) {
        let Some(labels) = &stage.request.settings.moves.to_spot else { return };
        for source @ (host, _) in self.movable(stage) {
            if labels.is_on_demand(stage.survey.nodes[host].node)
                && let Err(kept) =
                    self.try_move(stage, &[source], Attempt { reason: RemovalReason::MovedToSpot, resumed: false })
            {
                self.verdicts[host] = Some(Verdict::Stays(kept));
            }
        }
    }

    pub(super) fn consolidate(&mut self, stage: &mut Stage<'a>) {
        if !stage.request.settings.moves.consolidate {
            return;
        }
        let mut candidates = self.movable(stage);
        candidates.retain(|(host, group)| {
            let name = &*stage.survey.nodes[*host].node.name;
            let rest = stage.request.memory.and_then(|memory| memory.not_replaced_until.get(name));
            rest.is_none_or(|until| *until <= stage.request.now) && self.check_evictable(stage, *host, *group).is_ok()
        });
        // A large cluster gets a different slice each hour, after the nodes whose timers already run.
        if candidates.len() > MAX_CANDIDATES {
            let is_timed = |(host, _): &Source| {
                stage.request.memory.is_some_and(|m| m.unneeded.contains_key(&*stage.survey.nodes[*host].node.name))
            };
            let turn =
                (stage.request.now.as_second().unsigned_abs() / 3600) as usize * MAX_CANDIDATES % candidates.len();
            candidates.rotate_left(turn);
            candidates.sort_by_key(|source| !is_timed(source));
            candidates.truncate(MAX_CANDIDATES);
        }
        // Nodes of one group are the likeliest to merge.
        candidates.sort_by_key(|(_, group)| *group);
        let mut rest = &candidates[..];
        while !rest.is_empty() {
            let mut taken = 1;
            for count in (1..=rest.len().min(MAX_MERGED)).rev() {
                let sources = &rest[..count];
                if sources.iter().any(|(host, _)| is_spot(stage, *host) != is_spot(stage, rest[0].0)) {
                    continue;
                }
                match self.try_move(stage, sources, Attempt { reason: RemovalReason::Replaced, resumed: false }) {
                    Ok(()) => {}
                    Err(kept) if kept.unneeded => {
                        sources.iter().for_each(|(host, _)| self.verdicts[*host] = Some(Verdict::Stays(kept.clone())))
                    }
                    Err(_) => continue,
                }
                taken = count;
                break;
            }
            rest = &rest[taken..];
        }
    }

    /// Plans the move and records it, or changes nothing.
    fn try_move(&mut self, stage: &mut Stage<'a>, sources: &[Source], attempt: Attempt) -> Result<(), Kept> {
        let mark = stage.mark();
        let mut spent = 0;
        let checked = sources.iter().try_for_each(|(host, group)| {
            self.check_node(stage, *host, *group)?;
            self.check_evictable(stage, *host, *group)?;
            self.ledger.spend(stage, *host, 1);
            spent += 1;
            Ok(())
        });
        let found = checked.and_then(|()| self.place_and_buy(stage, sources, attempt));
        let found = found.and_then(|found| self.check_pace(stage, sources, attempt).map(|()| found));
        sources[..spent].iter().for_each(|(host, _)| self.ledger.spend(stage, *host, -1));
        let Found { demands, notes, detail } = found.inspect_err(|_| stage.roll_back(mark))?;

        rely_on_homes(stage, &demands);
        let mut waited_for = Vec::new();
        for (node, _) in demands.iter().flat_map(|demand| &demand.homes) {
            if let Place::Coming { group, .. } | Place::Planned { group, .. } = stage.places[*node] {
                waited_for.push(group);
            }
        }
        waited_for.sort_unstable();
        waited_for.dedup();
        for (host, group) in sources {
            let purpose = format!("to take the pods of node {}", stage.survey.nodes[*host].node.name);
            waited_for.iter().for_each(|target| stage.growth[*target].note(purpose.clone()));
            let waits_for = waited_for.iter().map(|target| stage.groups[*target].group.name.clone()).collect();
            self.accept(
                stage,
                *host,
                *group,
                Verdict::Goes(Going { waits_for, detail: detail.clone(), ..Going::new(attempt.reason) }),
            );
        }
        notes.into_iter().for_each(|(group, note)| stage.growth[group].note(note));
        self.disrupted += sources.len();
        stage.world.settle();
        Ok(())
    }

    fn place_and_buy(&self, stage: &mut Stage<'a>, sources: &[Source], attempt: Attempt) -> Result<Found<'a>, Kept> {
        let (settings, groups) = (stage.request.settings, stage.groups);
        let to_spot = attempt.reason == RemovalReason::MovedToSpot;
        let (target, purpose) =
            if to_spot { (Target::Spot, Purpose::MoveToSpot) } else { (Target::Any, Purpose::Consolidation) };
        let hosts: Vec<usize> = sources.iter().map(|(host, _)| *host).collect();
        let first_new = stage.places.len();
        let mut demands = lift(stage, &hosts, |_| true);
        fill(stage, &mut demands, hosts[0], target, true);

        let old_price: f64 = sources.iter().map(|(_, group)| groups[*group].price.per_hour).sum();
        let source = stage.survey.nodes[hosts[0]].node;
        let may_grow = |group: usize| {
            !self.shrinking[group]
                && sources.iter().all(|(_, own)| *own != group)
                && may_move(settings, source, target, groups[group].template.node())
        };
        let budget = if to_spot { f64::INFINITY } else { old_price * (1.0 - settings.moves.margin) };
        // A move to spot buys again if its node landed in the wrong zone. A replacement has spent its budget.
        let buys = demands.iter().any(|demand| demand.left() > 0) && (to_spot || !attempt.resumed);
        let notes =
            if buys { buy(stage, &mut demands, &Order { purpose, may_grow: &may_grow, budget }) } else { Vec::new() };
        check_all_placed(&demands, if to_spot { "spot node, old or new," } else { "cheaper node" }).map_err(|mut kept| {
            let failing = (0..groups.len()).filter(|group| may_grow(*group)).find_map(|group| groups[group].failing.as_ref());
            kept.message.extend(failing.map(|failure| format!(" Group {} is failing: {}", failure.group, failure.error)));
            kept.message.extend(demands.iter().find_map(|demand| demand.held.as_ref()).map(|held| format!(" An expander declined: {held}")));
            kept.advice = vec!["Let a spot group that these pods can use grow, in their volumes' zones, or let the pods run on spot.".into()];
            kept
        })?;

        let bought = stage.places[first_new..].iter().filter_map(|place| match place {
            Place::Planned { group, .. } => Some(groups[*group].price),
            _ => None,
        });
        let is_estimate =
            bought.clone().chain(sources.iter().map(|(_, group)| groups[*group].price)).any(|price| price.is_estimate);
        let new_price = bought.fold(0.0, |sum, price| sum + price.per_hour);
        // Balancing may have spread the nodes over a dearer group.
        if new_price > budget + 1e-9 {
            return Err(Kept::new(KeepReason::NoPlaceToMove, "No replacement saves enough."));
        }
        if !to_spot && !attempt.resumed && !holds_up(stage, &demands, &hosts) {
            return Err(Kept::new(KeepReason::NoPlaceToMove, "The scheduler would not pack its pods tightly enough."));
        }
        let estimated = if is_estimate { ", at estimated prices" } else { "" };
        let priced = format!("{new_price:.3} an hour in place of {old_price:.3}{estimated}");
        Ok(Found { demands, notes, detail: if to_spot || attempt.resumed { String::new() } else { priced } })
    }

    fn check_pace(&self, stage: &mut Stage, sources: &[Source], attempt: Attempt) -> Result<(), Kept> {
        if attempt.resumed {
            return sources.iter().try_for_each(|(_, group)| super::paused(stage, *group));
        }
        sources.iter().try_for_each(|(host, group)| self.check_timers(stage, *host, *group, attempt.reason))?;
        let waiting = |why: String, advice: &str| Kept {
            unneeded: true,
            ..Kept::advising(KeepReason::Waiting, format!("{}, but {why}.", super::words::goes(attempt.reason)), advice)
        };
        let cap = stage.request.settings.moves.max_disrupted.of(stage.survey.nodes.len());
        let memory = stage.request.memory;
        if let Some((backoff, why)) =
            memory.and_then(|m| m.move_backoff.as_ref()).filter(|(b, _)| b.holds(stage.request.now))
        {
            stage.revisit(backoff.until());
            return Err(waiting(
                format!("moves are backed off until {} ({why})", show_time(backoff.until())),
                "Wait for the back-off to end.",
            ));
        }
        // The cap only paces the acting, so a plan without memory lists every move.
        if cap == 0 || (memory.is_some() && self.disrupted >= cap) {
            return Err(waiting(
                format!("--max-disrupted-nodes allows {cap} at once"),
                "Wait, or raise --max-disrupted-nodes.",
            ));
        }
        Ok(())
    }
}
