//! Which nodes go. All removals of a plan are simulated together, so no two count on the same room or budget.

pub mod blockers;
mod ledger;
mod moves;
mod rehome;
mod report;
mod waits;
mod words;

use ledger::{Ledger, movers};
use rehome::{Target, rehome};
use waits::{cooldown, forcing_window, paused, rested};

use super::{stage::Stage, survey::NodeState};
use crate::{
    model::InstanceState,
    plan::{KeepReason, RemovalReason},
    time::{Timestamp, after, show_time},
};

pub(super) struct Shrinker<'a> {
    /// In the order of the survey's nodes.
    verdicts: Vec<Option<Verdict>>,
    /// The managed nodes, in the order in which they are tried.
    order: Vec<(usize, usize)>,
    ledger: Ledger<'a>,
    /// Groups that lose a node in this plan, and so must not gain one.
    shrinking: Vec<bool>,
    /// Nodes that are being drained or replaced.
    disrupted: usize,
    cluster_cooldown: Option<(Timestamp, &'static str)>,
}

enum Verdict {
    Goes(Going),
    Stays(Kept),
}

struct Going {
    reason: RemovalReason,
    waits_for: Vec<String>,
    detail: String,
    forced_by: Option<String>,
}

#[derive(Clone)]
struct Kept {
    reason: KeepReason,
    message: String,
    pods: Vec<String>,
    advice: Vec<String>,
    unneeded: bool,
}

impl Going {
    fn new(reason: RemovalReason) -> Self {
        Self { reason, waits_for: Vec::new(), detail: String::new(), forced_by: None }
    }
}

impl Kept {
    fn new(reason: KeepReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), pods: Vec::new(), advice: Vec::new(), unneeded: false }
    }

    fn advising(reason: KeepReason, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { advice: vec![advice.into()], ..Self::new(reason, message) }
    }
}

impl<'a> Shrinker<'a> {
    pub fn new(stage: &Stage<'a>) -> Self {
        let nodes = &stage.survey.nodes;
        let mut order: Vec<_> =
            nodes.iter().enumerate().filter_map(|(host, view)| Some((host, view.member?.0))).collect();
        // The reverse of the order in which nodes are filled, after those that cost nothing to remove.
        order.sort_by_cached_key(|(host, _)| {
            let is_busy = movers(stage, *host).next().is_some();
            (nodes[*host].state == NodeState::Ready, is_busy, std::cmp::Reverse(stage.hosts[*host].id))
        });
        let memories = stage.groups.iter().filter_map(|view| view.memory);
        Self {
            verdicts: nodes.iter().map(|_| None).collect(),
            order,
            ledger: Ledger::new(stage),
            shrinking: vec![false; stage.groups.len()],
            disrupted: 0,
            cluster_cooldown: memories.filter_map(|memory| cooldown(stage, memory)).max(),
        }
    }

    fn undecided(&self) -> Vec<(usize, usize)> {
        self.order.iter().copied().filter(|(host, _)| self.verdicts[*host].is_none()).collect()
    }

    fn accept(&mut self, stage: &Stage, host: usize, group: usize, verdict: Verdict) {
        self.ledger.spend(stage, host, 1);
        self.shrinking[group] = true;
        self.verdicts[host] = Some(verdict);
    }

    /// Removes the nodes by which groups exceed a window's maximum, whether or not their pods have a place.
    pub fn apply_windows(&mut self, stage: &mut Stage<'a>) {
        let mut emptied = Vec::new();
        for (host, group) in self.undecided() {
            let view = &stage.groups[group];
            let Some((window, _)) = view.max_window.filter(|_| self.ledger.sizes[group] > view.max) else { continue };
            if matches!(stage.survey.nodes[host].state, NodeState::Draining | NodeState::Gone) {
                continue;
            }
            let forced_by = forcing_window(stage, group);
            let checked = self
                .check_node(stage, host, group)
                .and_then(|()| check_unneeded(stage, host))
                .and_then(|()| self.ledger.check_pods(stage, host, group, forced_by.is_some()));
            match checked
                .and_then(|()| paused(stage, group))
                .and_then(|()| rested(stage, host, group))
                .and_then(|()| rehome::vital_pods(stage, host))
            {
                Ok(()) => {
                    let is_unready = stage.survey.nodes[host].state == NodeState::Unready;
                    let reason = if is_unready { RemovalReason::Unready } else { RemovalReason::Scheduled };
                    let detail = format!("schedule {} allows {} nodes", window.name, view.max);
                    stage.world.close(stage.hosts[host].id);
                    self.accept(stage, host, group, Verdict::Goes(Going { detail, forced_by, ..Going::new(reason) }));
                    emptied.push(host);
                }
                Err(kept) => self.verdicts[host] = Some(Verdict::Stays(kept)),
            }
        }
        emptied.into_iter().for_each(|host| rehome::as_far_as_possible(stage, host));
    }

    /// Judges the drains and moves under way again. One that is no longer safe is reported as kept, which stops it.
    pub fn resume(&mut self, stage: &mut Stage<'a>) {
        let Some(memory) = stage.request.memory else { return };
        for (host, group) in self.undecided() {
            let view = &stage.survey.nodes[host];
            let Some(removal) = memory.removals.get(&*view.node.name) else { continue };
            let going = Going { forced_by: removal.forced_by.clone(), ..Going::new(removal.reason) };
            let verdict = if view.state == NodeState::Gone {
                Ok(())
            } else {
                self.recheck_drain(stage, host, group, removal.reason)
            };
            if verdict.is_err() {
                self.ledger.spend(stage, host, -1);
            }
            self.disrupted +=
                usize::from(verdict.is_ok() && view.state != NodeState::Gone && !removal.evict.is_empty());
            self.verdicts[host] = Some(verdict.map_or_else(Verdict::Stays, |()| Verdict::Goes(going)));
        }
        self.resume_moves(stage);
    }

    fn recheck_drain(
        &mut self,
        stage: &mut Stage<'a>,
        host: usize,
        group: usize,
        reason: RemovalReason,
    ) -> Result<(), Kept> {
        let view = &stage.groups[group];
        check_permission(stage, host)?;
        if !stage.survey.healthy {
            paused(stage, group)?;
        }
        if self.ledger.sizes[group] < view.min {
            return Err(Kept::new(
                KeepReason::MinSize,
                format!("Group {} would fall below its minimum.", view.group.name),
            ));
        }
        match reason {
            RemovalReason::Scheduled | RemovalReason::Unready
                if view.max_window.is_some() && self.ledger.sizes[group] >= view.max =>
            {
                rehome::vital_pods(stage, host)?;
            }
            RemovalReason::Scheduled => {
                return Err(Kept::new(KeepReason::Waiting, "The window that was removing it has ended."));
            }
            RemovalReason::MovedToSpot => rehome(stage, host, Target::Spot)?,
            _ => rehome(stage, host, Target::Any)?,
        }
        // A StatefulSet starts the replacement only once the old pod is gone, so its room must be held until then.
        rehome::terminating_stateful_pods(stage, host);
        Ok(())
    }

    pub fn find_removals(&mut self, stage: &mut Stage<'a>) {
        // Spot nodes come last, so that one with room is used by a move rather than removed.
        let (spot, others): (Vec<_>, Vec<_>) =
            self.undecided().into_iter().partition(|(host, _)| moves::is_spot(stage, *host));
        others.into_iter().for_each(|(host, group)| self.judge(stage, host, group));
        self.move_to_spot(stage);
        spot.into_iter().for_each(|(host, group)| self.judge(stage, host, group));
        self.consolidate(stage);
    }

    fn judge(&mut self, stage: &mut Stage<'a>, host: usize, group: usize) {
        match self.try_removal(stage, host, group) {
            // A node that only waits is still simulated as gone, or the nodes after it would count on its room.
            Ok(reason) => {
                let waiting = self.check_timers(stage, host, group, reason);
                self.accept(
                    stage,
                    host,
                    group,
                    waiting.map_or_else(Verdict::Stays, |()| Verdict::Goes(Going::new(reason))),
                );
            }
            Err(kept) => self.verdicts[host] = Some(Verdict::Stays(kept)),
        }
    }

    fn try_removal(&mut self, stage: &mut Stage<'a>, host: usize, group: usize) -> Result<RemovalReason, Kept> {
        self.check_node(stage, host, group)?;
        let used = stage.hosts[host].utilization;
        let reason = match stage.survey.nodes[host].state {
            NodeState::Unready => RemovalReason::Unready,
            _ if movers(stage, host).next().is_none() => RemovalReason::Empty,
            _ if used.share <= used.threshold => RemovalReason::Underutilized,
            _ => {
                let (share, threshold) = (used.share * 100.0, used.threshold * 100.0);
                let message = format!(
                    "Pods request {share:.0}% of its {}, above the threshold of {threshold:.0}%.",
                    used.resource
                );
                let advice =
                    "Lower the pods' requests, raise the group's utilization threshold, or pass --consolidate.";
                return Err(Kept::advising(KeepReason::Utilized, message, advice));
            }
        };
        self.check_evictable(stage, host, group)?;
        rehome(stage, host, Target::Any)?;
        Ok(reason)
    }

    /// The reasons that come before `Utilized`.
    fn check_node(&self, stage: &Stage, host: usize, group: usize) -> Result<(), Kept> {
        check_permission(stage, host)?;
        match stage.survey.nodes[host].state {
            NodeState::Gone => {
                Err(Kept::new(KeepReason::Terminating, "Its instance or its Node is already being deleted."))
            }
            NodeState::Starting => Err(Kept::new(
                KeepReason::NotReadyYet,
                "It is new, and is not Ready or lacks a device, or has a start-up taint.",
            )),
            NodeState::Unready if !stage.request.settings.scale_down.unready_enabled => Err(Kept::advising(
                KeepReason::ScaleDownDisabled,
                "It is not Ready, and --scale-down-unready-enabled is false.",
                "Repair the node, or drop that flag.",
            )),
            _ => self.ledger.check_minimums(stage, host, group),
        }
    }

    /// The reasons between `Utilized` and `NoPlaceToMove`.
    fn check_evictable(&self, stage: &Stage<'a>, host: usize, group: usize) -> Result<(), Kept> {
        check_unneeded(stage, host)?;
        self.ledger.check_pods(stage, host, group, false)
    }

    /// What can still hold a node that is safe to remove.
    fn check_timers(&self, stage: &mut Stage, host: usize, group: usize, reason: RemovalReason) -> Result<(), Kept> {
        let (request, view) = (stage.request, &stage.groups[group]);
        paused(stage, group)?;
        rested(stage, host, group)?;
        let waiting = |why: String| Kept {
            unneeded: true,
            ..Kept::new(KeepReason::Waiting, format!("{}, but {why}.", words::goes(reason)))
        };
        // In a group over several zones, a removal would also change where the coming nodes land.
        if stage.growth[group].added > 0 || (view.template.nodes.len() > 1 && view.promised > 0) {
            return Err(waiting("its group is growing".into()));
        }
        let Some(memory) = request.memory else { return Ok(()) };
        let since = memory.unneeded.get(&*stage.survey.nodes[host].node.name).copied().unwrap_or(request.now);
        let timer = match reason {
            RemovalReason::Unready => (after(since, view.options.unready_time), "--scale-down-unready-time"),
            _ => (after(since, view.options.unneeded_time), "--scale-down-unneeded-time"),
        };
        let per_group = request.settings.scale_down.delays_per_group;
        let cooldown =
            if per_group { view.memory.and_then(|memory| cooldown(stage, memory)) } else { self.cluster_cooldown };
        let (until, flag) = cooldown.map_or(timer, |cooldown| cooldown.max(timer));
        if until <= request.now {
            return Ok(());
        }
        stage.revisit(until);
        Err(Kept {
            advice: vec![format!("Wait, or shorten {flag}.")],
            ..waiting(format!("{flag} holds it until {}", show_time(until)))
        })
    }
}

fn check_unneeded(stage: &Stage, host: usize) -> Result<(), Kept> {
    stage.hosts[host].needed_by.map_or(Ok(()), |pod| {
        Err(Kept::advising(
            KeepReason::Needed,
            format!("This plan counts on it for pod {}.", pod.key),
            "It is judged again once that pod is placed. To free it, make room for the pod on another node.",
        ))
    })
}

fn check_permission(stage: &Stage, host: usize) -> Result<(), Kept> {
    let view = &stage.survey.nodes[host];
    let instance = view.member.map(|(_, instance)| instance);
    if let Some(annotation) = &view.node.pinned_by {
        Err(Kept::advising(
            KeepReason::ScaleDownDisabled,
            format!("It is annotated {annotation}=true."),
            "Remove the annotation.",
        ))
    } else if !stage.request.settings.scale_down.enabled {
        Err(Kept::advising(KeepReason::ScaleDownDisabled, "--scale-down-enabled is false.", "Drop that flag."))
    } else if view.has_twin {
        Err(Kept::advising(
            KeepReason::Protected,
            "Another Node has the same providerID, and so the same instance.",
            "Delete the Node that is stale.",
        ))
    } else if instance.is_some_and(|instance| instance.protected) {
        Err(Kept::advising(
            KeepReason::Protected,
            "Its instance is protected from scale-in.",
            "Remove the protection in the cloud.",
        ))
    } else if instance.is_some_and(|instance| instance.state == InstanceState::SetAside) {
        Err(Kept::advising(
            KeepReason::Protected,
            "Its instance is not in service: in standby, warm or stopped.",
            "Return it to service.",
        ))
    } else {
        Ok(())
    }
}
