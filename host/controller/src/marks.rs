//! Makes each node's taints and cordon match memory. What a crash left behind is cleaned up the same way.

use std::collections::{BTreeSet, HashMap};

use concertina_core::{
    memory::RemovalStep,
    model::{AVOID_TAINT, CANDIDATE_TAINT, InstanceState, Marks, REMOVAL_TAINT, Snapshot, digest},
    plan::Plan,
    time::Timestamp,
};

use crate::{Action, Controller};

impl Controller<'_> {
    /// Whether every node that evicted pods should avoid is tainted.
    pub(crate) fn sync_marks(&mut self, snapshot: &Snapshot, plan: &Plan, now: Timestamp) -> bool {
        let settings = &self.options.settings;
        self.memory.releasing.retain(|name| snapshot.cluster.nodes.get(&**name).is_some_and(|node| node.marks.removal));
        // A removal is stored before its taint is set.
        if !self.save() {
            return false;
        }
        let instances = snapshot.groups.iter().flat_map(|group| &group.instances);
        let states: HashMap<&str, InstanceState> =
            instances.map(|instance| (instance.provider_id.as_str(), instance.state)).collect();
        let waiting = plan.kept_nodes.iter().filter(|kept| kept.unneeded).map(|kept| kept.node.as_str());
        let candidates: BTreeSet<&str> =
            waiting.chain(plan.scale_downs.iter().map(|down| down.node.as_str())).collect();
        let steering =
            settings.moves.to_spot.as_ref().filter(|_| self.memory.landings.iter().any(|landing| landing.on_spot));
        let (mut soft_changes, mut is_steered) = (settings.drain.max_soft_taints, true);

        for node in snapshot.cluster.nodes.values() {
            let (has, name) = (node.marks, &*node.name);
            let step = self.memory.removals.get(name).map(|removal| removal.step);
            let is_dying = || match states.get(node.provider_id.as_str()) {
                Some(state) => *state == InstanceState::Terminating,
                None if self.memory.releasing.contains(name) => false,
                None => self.memory.groups.values().any(|group| group.registered.contains(&digest(&node.provider_id))),
            };
            if has.removal && step.is_none() && is_dying() {
                continue;
            }
            // Someone else's taint or cordon does the same job, and stays theirs.
            let is_free = |key: &str, ours: bool| ours || node.taints.iter().all(|taint| &*taint.key != key);
            let mut wanted = Marks {
                removal: step.is_some() && is_free(REMOVAL_TAINT, has.removal),
                cordon: step.is_some() && settings.drain.cordon && (has.cordon || !node.cordoned),
                candidate: settings.drain.max_soft_taints > 0
                    && candidates.contains(name)
                    && is_free(CANDIDATE_TAINT, has.candidate),
                avoid: steering.is_some_and(|labels| labels.is_on_demand(node)) && is_free(AVOID_TAINT, has.avoid),
            };
            if wanted.candidate != has.candidate && step.is_none() && settings.drain.max_soft_taints > 0 {
                match soft_changes.checked_sub(1) {
                    Some(left) => soft_changes = left,
                    None => wanted.candidate = has.candidate,
                }
            }
            let is_tainting = step == Some(RemovalStep::Tainting);
            if (wanted == has && !is_tainting) || !self.cluster.may_act() {
                continue;
            }
            match self.cluster.set_marks(name, wanted, now) {
                Ok(()) if is_tainting => {
                    let tainted_at = self.clock.now();
                    self.memory
                        .removals
                        .entry(name.into())
                        .and_modify(|removal| (removal.step, removal.since) = (RemovalStep::Tainted, tainted_at));
                }
                Ok(()) if has.removal && !wanted.removal => self.actions.push(Action::Released { node: name.into() }),
                Ok(()) => {}
                Err(why) if is_tainting => self.roll_back(name, format!("it could not be tainted: {why}"), true),
                Err(why) => {
                    is_steered &= !wanted.avoid;
                    self.call_failed(format!("change the taints of node {name}"), why, false);
                }
            }
        }
        is_steered
    }
}
