//! What makes a removal wait, though it is safe.

use super::{Kept, ledger::movers};
use crate::{
    memory::{GroupMemory, LONG_REST, RolledBack},
    model::REMOVAL_TAINT,
    plan::KeepReason,
    planner::stage::Stage,
    time::{Duration, Timestamp, after, show_time},
};

pub(super) fn paused(stage: &Stage, group: usize) -> Result<(), Kept> {
    let unhealthy = || format!("{} of {} nodes are not Ready", stage.survey.counts.unready, stage.survey.nodes.len());
    let why = stage.request.snapshot.stale.clone().or_else(|| stage.groups[group].group.frozen.clone());
    match why.or_else(|| (!stage.survey.healthy).then(unhealthy)) {
        Some(why) => Err(Kept::new(KeepReason::Paused, format!("Scale-down is paused: {why}."))),
        None => Ok(()),
    }
}

/// A removal that failed is not tried again for a while, and for longer if it would evict pods only to fail again.
pub(super) fn rested(stage: &mut Stage, host: usize, group: usize) -> Result<(), Kept> {
    let (request, view) = (stage.request, &stage.groups[group]);
    let failure = request.memory.and_then(|memory| memory.rolled_back.get(&*stage.survey.nodes[host].node.name));
    let own = failure.map(|RolledBack { at, why, taint_was_ignored }| {
        let why = format!("Its removal was rolled back ({why})");
        match movers(stage, host).find(|(pod, _)| *taint_was_ignored && pod.shape.tolerates_removal()) {
            Some((pod, _)) => {
                let advice =
                    format!("Narrow the tolerations of pod {}, which match the taint {REMOVAL_TAINT}.", pod.key);
                (after(*at, LONG_REST), why, advice)
            }
            None => {
                let advice = "Wait, or shorten --unremovable-node-recheck-timeout.".into();
                (after(*at, request.settings.scale_down.recheck_timeout), why, advice)
            }
        }
    });
    let denial = view.memory.and_then(|memory| memory.removal_denied.as_ref());
    let of_group = denial.filter(|_| movers(stage, host).next().is_some()).map(|(at, why)| {
        let advice = "Allow the call. Drains start again once an empty node of the group has gone.".into();
        (after(*at, LONG_REST), format!("The cloud denied a removal in its group ({why})"), advice)
    });
    let Some((until, why, advice)) = own.max(of_group).filter(|(until, ..)| request.now < *until) else {
        return Ok(());
    };
    stage.revisit(until);
    Err(Kept::advising(KeepReason::Waiting, format!("{why}, so it stays until {}.", show_time(until)), advice))
}

/// When the longest cool-down that this group started ends, and its flag.
pub(super) fn cooldown(stage: &Stage, memory: &GroupMemory) -> Option<(Timestamp, &'static str)> {
    let settings = &stage.request.settings.scale_down;
    let delays: [(Option<Timestamp>, Duration, &str); 3] = [
        (memory.last_grown, settings.delay_after_add, "--scale-down-delay-after-add"),
        (memory.last_shrunk, settings.delay_after_delete, "--scale-down-delay-after-delete"),
        (memory.last_rollback, settings.delay_after_failure, "--scale-down-delay-after-failure"),
    ];
    delays.into_iter().filter_map(|(at, delay, flag)| Some((after(at?, delay), flag))).max()
}

/// The name of the group's window, once its grace is over.
pub(super) fn forcing_window(stage: &mut Stage, group: usize) -> Option<String> {
    let (window, opened) = stage.groups[group].max_window?;
    let from = after(opened, window.force_after?);
    if stage.request.memory.is_some() && stage.request.now < from {
        stage.revisit(from);
        return None;
    }
    Some(window.name.clone())
}
