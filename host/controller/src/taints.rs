//! Keeps the taints of nodes that are not being removed in line with memory, which also cleans up after a crash.

use std::collections::{BTreeSet, HashMap};

use concertina_core::{
    blockers::Rules,
    memory::{Removal, RemovalStep},
    model::{
        AVOID_TAINT, CANDIDATE_TAINT, Group, Instance, InstanceState, Marks, Node, REMOVAL_TAINT, Snapshot, digest,
    },
    plan::{Plan, RemovalReason},
    removal::may_be_deleting,
};

use crate::{Action, Claim, Controller};

/// By provider id.
fn instances(snapshot: &Snapshot) -> HashMap<&str, (&Group, &Instance)> {
    let all = snapshot.groups.iter().flat_map(|group| group.instances.iter().map(move |instance| (group, instance)));
    all.filter(|(_, instance)| !instance.provider_id.is_empty()).map(|it| (it.1.provider_id.as_str(), it)).collect()
}

impl Controller<'_> {
    /// Takes our removal taint and cordon off each node that stays. Says whether it did so to any.
    pub(crate) fn release_nodes(&mut self, snapshot: &Snapshot) -> bool {
        let nodes = &snapshot.cluster.nodes;
        let is_marked = |name: &str| nodes.get(name).is_some_and(|node| node.marks.removal || node.marks.cordon);
        self.memory.releasing.retain(|name| is_marked(name));
        self.memory.terminating.retain(|name, _| is_marked(name));
        let mut marked: Vec<&Node> = nodes.values().map(|node| &**node).collect();
        marked.retain(|node| {
            (node.marks.removal || node.marks.cordon) && !self.memory.removals.contains_key(&*node.name)
        });
        if marked.is_empty() {
            return false;
        }
        let instances = instances(snapshot);
        marked.retain(|node| !self.is_dying(node, instances.get(node.provider_id.as_str()).copied()));
        // Without the write, a new leader would find a removal whose node has no taint, and roll it back too.
        self.save();
        let (started, mut has_released) = (self.clock.now(), false);
        for node in self.backlog.rotate(marked) {
            if self.backlog.is_out_of_time(self.clock, started) {
                break;
            }
            if self.write_marks(node, Marks::default(), Claim::Own) {
                self.actions.push(Action::Released { node: node.name.to_string() });
                has_released = true;
            }
        }
        has_released
    }

    fn is_dying(&mut self, node: &Node, listed: Option<(&Group, &Instance)>) -> bool {
        match listed {
            Some((_, instance)) if instance.state == InstanceState::Terminating => {
                self.memory.terminating.insert(node.name.to_string(), None);
                true
            }
            // A listing is made of several reads, and one that fails or comes late can show a dying instance running.
            Some((group, _)) => match (self.memory.terminating.get_mut(&*node.name), self.cloud.listed_at) {
                (Some(since), Some(listed_at)) => {
                    may_be_deleting(group, *since.get_or_insert(listed_at), false, listed_at)
                }
                (seen, _) => seen.is_some(),
            },
            None if self.memory.releasing.contains(&*node.name) => false,
            None => self.memory.groups.values().any(|group| group.registered.contains(&digest(&node.provider_id))),
        }
    }

    /// Keeps pods off the nodes that joined after their instances were terminated.
    pub(crate) fn taint_late_nodes(&mut self, snapshot: &Snapshot) {
        let sent = self.memory.removals.iter().filter(|(_, it)| it.reason == RemovalReason::Unknown && it.was_counted);
        let nodes = sent.filter_map(|(name, _)| snapshot.cluster.nodes.get(name.as_str()));
        let late: Vec<_> = nodes.filter(|node| !node.has_taint(REMOVAL_TAINT)).collect();
        if late.is_empty() || !self.save() {
            return;
        }
        let started = self.clock.now();
        for node in self.backlog.rotate(late) {
            if !self.backlog.is_out_of_time(self.clock, started) {
                self.write_marks(node, Marks { removal: true, ..node.marks }, Claim::Own);
            }
        }
    }

    /// Takes over what Cluster Autoscaler left on managed nodes when it stopped. Says whether a node was released.
    pub(crate) fn adopt_inherited_taints(&mut self, snapshot: &Snapshot) -> bool {
        if !self.options.inherits_taints || self.inherited.as_ref().is_some_and(BTreeSet::is_empty) {
            return false;
        }
        let (nodes, instances) = (&snapshot.cluster.nodes, instances(snapshot));
        let is_foreign = |node: &Node| {
            (node.has_taint(REMOVAL_TAINT) && !node.marks.removal)
                || (node.has_taint(CANDIDATE_TAINT) && !node.marks.candidate)
        };
        // One that appears later is not from the autoscaler that stopped.
        let left = self.inherited.take().unwrap_or_else(|| nodes.keys().map(|name| name.to_string()).collect());
        let left = left.iter().filter_map(|name| nodes.get(name.as_str())).filter(|node| is_foreign(node));
        let (started, mut has_released, mut still_left) = (self.clock.now(), false, BTreeSet::new());
        for node in self.backlog.rotate(left.collect()) {
            let Some((group, instance)) = instances.get(node.provider_id.as_str()) else { continue };
            if instance.state == InstanceState::Terminating || node.deleting {
                continue;
            }
            let is_out_of_time = self.backlog.is_out_of_time(self.clock, started);
            match (!is_out_of_time).then(|| self.adopt(snapshot, node, group, instance)).flatten() {
                Some(is_released) => has_released |= is_released,
                None => drop(still_left.insert(node.name.to_string())),
            }
        }
        self.inherited = Some(still_left);
        has_released
    }

    /// Whether the node was released, or `None` if it must be tried again.
    fn adopt(&mut self, snapshot: &Snapshot, node: &Node, group: &Group, instance: &Instance) -> Option<bool> {
        let (settings, now) = (&self.options.settings, self.clock.now());
        let was_draining = node.has_taint(REMOVAL_TAINT) && !node.marks.removal;
        let rules = Rules::new(settings, &settings.group_defaults, now);
        let mut own_pods = snapshot.cluster.pods.values().filter(|pod| pod.node.as_ref() == Some(&node.name));
        // It terminates only a node that it has emptied. For such a one, the cloud must first show what became of it.
        if was_draining && !own_pods.any(|pod| rules.occupies(pod)) {
            let removal =
                Removal::new(&group.name, &instance.id, RemovalReason::Unknown, RemovalStep::TerminateUnsure, now);
            self.memory.removals.entry(node.name.to_string()).or_insert(removal);
        }
        let cordon = was_draining && settings.drain.cordon;
        let is_removing = self.memory.removals.contains_key(&*node.name);
        let marks = if is_removing {
            Marks { removal: true, cordon: cordon || node.marks.cordon, ..node.marks }
        } else {
            node.marks
        };
        if (is_removing && !self.save()) || !self.write_marks(node, marks, Claim::Inherited { cordon }) {
            return None;
        }
        let is_released = was_draining && !is_removing;
        if is_released {
            self.actions.push(Action::Released { node: node.name.to_string() });
        }
        Some(is_released)
    }

    /// Says whether every node that pods moving to spot should avoid is tainted.
    pub(crate) fn set_soft_taints(&mut self, snapshot: &Snapshot, plan: &Plan) -> bool {
        let settings = &self.options.settings;
        let waiting = plan.kept_nodes.iter().filter(|kept| kept.cause.is_unneeded()).map(|kept| kept.node.as_str());
        let candidates: BTreeSet<&str> =
            waiting.chain(plan.scale_downs.iter().map(|down| down.node.as_str())).collect();
        let is_steering = self.memory.placement_checks.iter().any(|check| check.on_spot);
        let steering = settings.moves.to_spot.as_ref().filter(|_| is_steering);

        let (mut changes, mut candidate_changes) = (Vec::new(), 0);
        for node in snapshot.cluster.nodes.values() {
            let has = node.marks;
            if has.removal || has.cordon || self.memory.removals.contains_key(&*node.name) {
                continue;
            }
            // Someone else's taint does the same job, and stays theirs.
            let is_free = |key: &str, is_ours: bool| is_ours || !node.has_taint(key);
            let max_changes = settings.drain.max_soft_taints;
            let mut wanted = Marks {
                candidate: max_changes > 0
                    && candidates.contains(&*node.name)
                    && is_free(CANDIDATE_TAINT, has.candidate),
                avoid: steering.is_some_and(|labels| labels.is_on_demand(node)) && is_free(AVOID_TAINT, has.avoid),
                ..has
            };
            if wanted.candidate != has.candidate && max_changes > 0 {
                candidate_changes += 1;
                if candidate_changes > max_changes {
                    wanted.candidate = has.candidate;
                }
            }
            // A second soft taint on some rivals would halve what one counts for in the scheduler's score.
            wanted.avoid |=
                self.steering.avoided.contains(&node.name) && !wanted.candidate && is_free(AVOID_TAINT, has.avoid);
            if wanted != has {
                changes.push((node, wanted));
            }
        }

        let (started, mut is_steered) = (self.clock.now(), true);
        for (node, wanted) in self.backlog.rotate(changes) {
            let is_set =
                !self.backlog.is_out_of_time(self.clock, started) && self.write_marks(node, wanted, Claim::Own);
            let is_for_spot = steering.is_some_and(|labels| labels.is_on_demand(node));
            is_steered &= is_set || !is_for_spot || !wanted.avoid || node.marks.avoid;
            if !is_set && wanted.avoid != node.marks.avoid {
                self.steering.wait_for_taints(started);
            }
        }
        is_steered
    }

    fn write_marks(&mut self, node: &Node, marks: Marks, claim: Claim) -> bool {
        if !self.cluster.may_act() {
            return false;
        }
        let outcome = self.cluster.set_marks(&node.name, marks, claim, self.clock.now());
        outcome.map_err(|why| self.api_call_failed(format!("change the taints of node {}", node.name), why)).is_ok()
    }
}
