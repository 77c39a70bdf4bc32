//! Finds the nodes that are to be replaced: those that the cloud will take, the unhealthy, the drifted and the old.

use super::{
    Request,
    state::{ClusterState, ExistingNode, GroupId, NodeStatus},
};
use crate::{
    cause::{Due, GroupProblem, Pause, Warning},
    memory::Rollout,
    model::{Group, Notice, NoticeKind, SpotShare},
    time::{Duration, Timestamp, after},
};

/// How long after a spot notice its pool is the last to be bought from.
const AVOID_POOL: Duration = Duration::from_mins(4);

/// A node that is unhealthy at this age shows that its replacement would be too.
const YOUNG: Duration = Duration::from_hours(1);

impl ClusterState<'_> {
    /// What a share of the nodes is taken of. A node and the one that was bought to replace it count once.
    pub(super) fn steady_nodes(&self, request: Request, is_counted: impl Fn(&ExistingNode) -> bool) -> usize {
        let is_replaced = |name: &str| {
            request.memory.is_some_and(|memory| {
                memory.moves.contains_key(name)
                    || memory.removals.get(name).is_some_and(|removal| removal.reason.terms().buys_first)
            })
        };
        let stays = |it: &&ExistingNode| it.status != NodeStatus::Gone && !is_replaced(&it.node.name);
        self.nodes.iter().filter(|it| is_counted(it)).filter(stays).count().max(1)
    }
    pub(super) fn find_due_nodes(&mut self, request: Request) {
        // In the order of their reasons, so that the first finding stands.
        self.find_interrupted(request);
        self.find_unhealthy(request);
        self.find_outdated(request);
        self.avoid_failing_pools(request.now);
    }

    /// Says whether the time has come, and if not, has the plan made again then.
    fn has_come(&mut self, at: Timestamp, now: Timestamp) -> bool {
        if now < at {
            self.revisit_at = Some(self.revisit_at.map_or(at, |earlier| earlier.min(at)));
        }
        at <= now
    }

    fn find_interrupted(&mut self, Request { memory, now, .. }: Request) {
        for id in self.nodes.indices() {
            let ExistingNode { node, member: Some(member), status, .. } = self.nodes[id] else { continue };
            let queued = memory.and_then(|memory| memory.notices.get(&member.instance.id)).cloned();
            let Some(notice) = Notice::on(node, now).into_iter().chain(queued).min_by_key(Notice::order) else {
                continue;
            };
            self.groups[member.group].is_being_reclaimed |= notice.kind == NoticeKind::Spot;
            if status != NodeStatus::Gone {
                self.nodes[id].is_urgent = self.has_come(notice.urgent_from(), now);
                self.nodes[id].due = Some(Due::Interrupted(notice).into());
            }
        }
    }

    fn find_unhealthy(&mut self, Request { settings, now, .. }: Request) {
        for repair in &settings.repairs {
            let covers: Vec<bool> = self.groups.iter().map(|group| repair.groups.matches(group.listed)).collect();
            let mut covered: Vec<_> = self.nodes.indices().collect();
            covered.retain(|id| {
                self.nodes[*id].is_settled() && self.nodes[*id].group().is_some_and(|it| covers[it.index()])
            });
            let mut unhealthy = 0;
            for id in &covered {
                let Some((at, condition)) = repair.finding(self.nodes[*id].node) else { continue };
                unhealthy += 1;
                self.nodes[*id].is_suspect = true;
                if let ExistingNode { node, member: Some(member), .. } = self.nodes[*id]
                    && !self.has_come(after(node.created, YOUNG), now)
                {
                    self.groups[member.group].repair_pause = Some(Pause::NewNodeUnhealthy(node.name.clone()));
                    self.groups[member.group].has_young_unhealthy_node = true;
                }
                if self.has_come(at, now) {
                    self.nodes[*id].due.get_or_insert_with(|| Due::Unhealthy(condition.clone()).into());
                }
            }
            let allowed = repair.max_unhealthy.of(covered.len());
            for (group, _) in self.groups.iter_mut().zip(covers).filter(|(_, covers)| *covers && unhealthy > allowed) {
                group.repair_pause = Some(Pause::ManyUnhealthy { unhealthy, allowed });
            }
        }
    }

    fn find_outdated(&mut self, Request { settings, now, .. }: Request) {
        if settings.renewals.is_empty() {
            return;
        }
        let mut rules = Vec::new();
        for group in &mut self.groups {
            let own = || settings.renewals.iter().filter(|renewal| renewal.groups.matches(group.listed));
            rules.push((own().any(|renewal| renewal.drift), own().filter_map(|renewal| renewal.max_age).min()));
            let rollout = group.memory.and_then(|memory| memory.rollout.as_ref());
            group.rollout = rollout.filter(|rollout| rollout.is_for(group.listed) && own().next().is_some());
            let stopped = group.stopped_renewal().cloned().map(GroupProblem::RenewalStopped);
            self.warnings.extend(stopped.map(|problem| Warning::Group(group.listed.name.clone(), problem)));
        }
        for id in self.nodes.indices() {
            let ExistingNode { node, member: Some(member), .. } = self.nodes[id] else { continue };
            let (listed, (drift, max_age)) = (self.groups[member.group].listed, rules[member.group.index()]);
            let is_in_doubt = |it: &Rollout| it.is_in_doubt() && node.created.as_second() >= it.since.as_second();
            self.nodes[id].is_suspect |= self.groups[member.group].rollout.is_some_and(is_in_doubt);
            let due = match max_age {
                _ if !self.nodes[id].is_settled() => continue,
                _ if drift && listed.has_drifted(member.instance) => {
                    Due::Drifted { from: member.instance.launch_config.clone(), to: listed.launch_config.clone() }
                }
                // A Node in a file may have no creation time.
                Some(age) if node.created != Timestamp::default() && self.has_come(after(node.created, age), now) => {
                    Due::Expired(age)
                }
                _ => continue,
            };
            self.groups[member.group].due += 1;
            self.nodes[id].due.get_or_insert_with(|| due.into());
        }
    }

    fn avoid_failing_pools(&mut self, now: Timestamp) {
        let is_failing = |group: &GroupId| {
            let state = &self.groups[*group];
            let reclaimed_at = state.memory.and_then(|memory| memory.reclaimed_at);
            state.is_being_reclaimed || reclaimed_at.is_some_and(|at| now < after(at, AVOID_POOL))
        };
        for failing in Vec::from_iter(self.groups.indices().filter(is_failing)) {
            let listed = self.groups[failing].listed;
            for (id, group) in self.groups.iter_mut_enumerated() {
                group.has_failing_pool |= id == failing || has_only_pools_of(group.listed, listed);
            }
        }
    }
}

/// A pool is the spot capacity of one instance type in one zone.
fn has_only_pools_of(group: &Group, other: &Group) -> bool {
    group.spot == SpotShare::All
        && group.machines.iter().all(|machine| other.machines.iter().any(|it| it.name == machine.name))
        && group.zones.iter().all(|zone| other.zones.iter().any(|it| it.name == zone.name))
}
