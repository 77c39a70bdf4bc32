//! What the removals of one plan have used up: group sizes, floors, budgets and system replicas.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::{
    Kept,
    blockers::{Blocker, Rules, count_replicas, workload_of},
    words,
};
use crate::{
    model::{Budget, Owner, Phase, Pod, Sym},
    plan::KeepReason,
    planner::{
        stage::{Resident, Stage, Totals, gpus_of_kind},
        survey::{NodeState, NodeView},
    },
    sched::ClassId,
};

pub(super) struct Ledger<'a> {
    /// For each group, the nodes that will be left. An instance that is no node does not fill a minimum.
    pub sizes: Vec<u32>,
    /// For each floor, its groups and the working nodes that will be left in them.
    floors: Vec<(Vec<bool>, u32)>,
    totals: Totals,
    budgets: Vec<(&'a str, &'a Budget, i64)>,
    /// The kube-system workloads that have a replica on a node that goes.
    moving_system: FxHashMap<String, u32>,
    /// For each kube-system workload, its replicas that are Ready and those that are not.
    system_replicas: OnceCell<FxHashMap<String, (u32, u32)>>,
    replicas: OnceCell<FxHashMap<(&'a Sym, &'a Owner), u32>>,
}

impl<'a> Ledger<'a> {
    pub fn new(stage: &Stage<'a>) -> Self {
        let (settings, cluster) = (stage.request.settings, &stage.request.snapshot.cluster);
        let floor = |floor: &crate::schedule::Floor| {
            let members: Vec<bool> = stage.groups.iter().map(|view| floor.groups.matches(view.group)).collect();
            let working = stage
                .survey
                .nodes
                .iter()
                .filter(|view| takes_pods(view) && view.member.is_some_and(|(group, _)| members[group]))
                .count();
            (members, working as u32)
        };
        let mut ledger = Self {
            sizes: stage
                .groups
                .iter()
                .map(|view| {
                    (view.group.target - view.group.unfilled())
                        .saturating_sub(view.booting.len() as u32 + view.counts.long_unregistered)
                })
                .collect(),
            floors: settings.floors.iter().map(floor).collect(),
            totals: stage.totals.clone(),
            budgets: cluster.budgets.iter().map(|(name, budget)| (&**name, &**budget, budget.allowed.into())).collect(),
            moving_system: FxHashMap::default(),
            system_replicas: OnceCell::new(),
            replicas: OnceCell::new(),
        };
        for (host, view) in stage.survey.nodes.iter().enumerate() {
            match (view.state, view.member) {
                (NodeState::Draining, _) => ledger.spend(stage, host, 1),
                // The cloud may not show our terminate call yet.
                (NodeState::Gone, Some((group, instance)))
                    if instance.state == crate::model::InstanceState::Running =>
                {
                    ledger.sizes[group] = ledger.sizes[group].saturating_sub(1);
                }
                _ => {}
            }
        }
        ledger
    }

    /// Counts the node as removed; with -1, takes that back.
    pub fn spend(&mut self, stage: &Stage, host: usize, times: i32) {
        let view = &stage.survey.nodes[host];
        let Some((group, _)) = view.member else { return };
        self.sizes[group] = self.sizes[group].saturating_add_signed(-times);
        for (_, left) in self.floors.iter_mut().filter(|(members, _)| members[group] && takes_pods(view)) {
            *left = left.saturating_add_signed(-times);
        }
        self.totals.add(view.node, &stage.request.settings.limits, -i64::from(times));
        for (pod, class) in movers(stage, host) {
            for budget in &stage.budgets_of[class] {
                let (_, spec, left) = &mut self.budgets[*budget];
                *left -= i64::from(times) * i64::from(uses_budget(pod, spec));
            }
            if let Some(workload) = pod.shape.is_system().then(|| workload_of(pod)).flatten() {
                let moving = self.moving_system.entry(workload).or_default();
                *moving = moving.saturating_add_signed(times);
            }
        }
    }

    /// The minimum that removing this node would break.
    pub fn check_minimums(&self, stage: &Stage, host: usize, group: usize) -> Result<(), Kept> {
        let (view, node, settings) = (&stage.groups[group], &stage.survey.nodes[host], stage.request.settings);
        let name = &view.group.name;
        let keep = |message: String, advice: String| {
            Err(Kept { advice: vec![advice], ..Kept::new(KeepReason::MinSize, message) })
        };
        if self.sizes[group] <= view.min {
            let min = view.min;
            return match (view.min_window, view.max_window) {
                (_, Some((window, _))) if view.max < min => {
                    let fix = format!("lower the cloud's own minimum for group {name} to {}", view.max);
                    keep(
                        format!(
                            "Schedule {} wants it gone, but the cloud refuses to go below {min}; {fix}.",
                            window.name
                        ),
                        format!("To let it go, {fix}."),
                    )
                }
                _ if min == view.group.cloud_min => keep(
                    format!("Group {name} is at its minimum of {min}, set in the cloud."),
                    format!("Lower the minimum of group {name} in the cloud."),
                ),
                (Some(window), _) => keep(
                    format!("Schedule {} holds group {name} at {min} or more.", window.name),
                    format!("Wait for schedule {} to end, or lower its minSize.", window.name),
                ),
                _ => keep(
                    format!("Group {name} is at its minimum of {min}."),
                    format!("Lower the minimum of group {name}."),
                ),
            };
        }
        for (floor, (members, left)) in settings.floors.iter().zip(&self.floors) {
            if members[group] && takes_pods(node) && *left <= floor.min_nodes {
                let message = format!("Groups {} are at their floor of {} Ready nodes.", floor.groups, floor.min_nodes);
                return keep(message, "Lower minNodes of that floor in the configuration.".into());
            }
        }
        let (limits, capacity) = (&settings.limits, &node.node.capacity);
        let gpus = limits.gpus.iter().zip(&self.totals.gpus);
        let floors = [
            (self.totals.cpu, capacity.cpu(), limits.cores.start().saturating_mul(1000), "--cores-total"),
            (
                self.totals.memory,
                capacity.memory(),
                limits.memory_gib.start().saturating_mul(1 << 30),
                "--memory-total",
            ),
        ];
        let gpus =
            gpus.map(|((kind, range), total)| (*total, gpus_of_kind(node.node, kind), *range.start(), "--gpu-total"));
        match floors.into_iter().chain(gpus).find(|(total, own, min, _)| *min > 0 && *own > 0 && total - own < *min) {
            Some((.., flag)) => keep(
                format!("The cluster would fall below the minimum of {flag}."),
                format!("Lower the minimum of {flag}."),
            ),
            None => Ok(()),
        }
    }

    /// The first rule, in the order of [`KeepReason`], that some pod on the node breaks.
    pub fn check_pods(&self, stage: &Stage<'a>, host: usize, group: usize, forced: bool) -> Result<(), Kept> {
        let rules = Rules::new(stage.request.settings, &stage.groups[group].options, stage.request.now);
        let mut blocked: Vec<(Blocker, Resident)> = Vec::new();
        for (pod, class) in movers(stage, host) {
            let own = rules.blockers(pod, !stage.budgets_of[class].is_empty());
            let all = own.chain(self.shared_blockers(stage, pod, class));
            blocked.extend(
                all.filter(|blocker| !(forced && blocker.yields_to_force())).map(|blocker| (blocker, (pod, class))),
            );
        }
        let Some((blocker, (pod, class))) = blocked.iter().copied().min_by_key(|(blocker, _)| *blocker) else {
            return Ok(());
        };
        let mut pods: Vec<_> = blocked
            .iter()
            .filter(|(other, _)| other.reason() == blocker.reason())
            .map(|(_, (pod, _))| pod.key.to_string())
            .collect();
        pods.dedup();
        let budgets: Vec<&str> = stage.budgets_of[class].iter().map(|budget| self.budgets[*budget].0).collect();
        let (message, advice) =
            words::blocked(blocker, pod, &budgets, stage.world.unsupported(class), &stage.groups[group].options);
        Err(Kept { pods, advice: vec![advice], ..Kept::new(blocker.reason(), message) })
    }

    fn shared_blockers(&self, stage: &Stage<'a>, pod: &Pod, class: ClassId) -> impl Iterator<Item = Blocker> + use<> {
        let (pods, shape) = (&stage.request.snapshot.cluster.pods, &*pod.shape);
        let budgets = &stage.budgets_of[class];
        let is_spent = |budget: &usize| self.budgets[*budget].2 < 1 && uses_budget(pod, self.budgets[*budget].1);
        let workload = (shape.is_system() && pod.ready).then(|| workload_of(pod)).flatten();
        let replicas = |workload| {
            let cluster = &stage.request.snapshot.cluster;
            self.system_replicas
                .get_or_init(|| count_replicas(cluster.system_pods(), stage.request.now))
                .get(workload)
                .copied()
        };
        let (ready, unsettled) = workload.as_ref().and_then(replicas).unwrap_or((u32::MAX, 0));
        let is_moving =
            workload.as_ref().is_some_and(|workload| self.moving_system.get(workload).is_some_and(|n| *n > 0));
        let min_replicas = stage.request.settings.scale_down.min_replica_count;
        let is_small = |owner: &Owner| {
            let replicas = self.replicas.get_or_init(|| {
                let mut replicas = FxHashMap::default();
                for pod in pods.values().filter(|pod| pod.deleting.is_none() && pod.phase != Phase::Finished) {
                    pod.shape
                        .owner
                        .iter()
                        .for_each(|owner| *replicas.entry((&pod.shape.namespace, owner)).or_default() += 1);
                }
                replicas
            });
            owner.kind.starts_with("Replica")
                && replicas.get(&(&shape.namespace, owner)).is_some_and(|n| *n < min_replicas)
        };
        let rules = [
            (min_replicas > 0 && shape.owner.as_ref().is_some_and(is_small), Blocker::TooFewReplicas),
            (shape.is_cluster_dns() && ready <= 1, Blocker::LastDnsReplica),
            (is_moving || unsettled > 0, Blocker::SystemReplicaMoving),
            (budgets.iter().any(is_spent), Blocker::BudgetSpent),
            (budgets.len() > 1 && pod.phase == Phase::Running, Blocker::TwoBudgets),
            (stage.world.unsupported(class).is_some(), Blocker::NotSimulated),
        ];
        rules.into_iter().filter(|(applies, _)| *applies).map(|(_, blocker)| blocker)
    }
}

fn takes_pods(view: &NodeView) -> bool {
    view.state == NodeState::Ready && !view.node.cordoned
}

fn uses_budget(pod: &Pod, budget: &Budget) -> bool {
    pod.phase == Phase::Running && (pod.ready || !budget.frees_unready)
}

/// The pods that a drain of the node would evict.
pub(super) fn movers<'s, 'a>(stage: &'s Stage<'a>, host: usize) -> impl Iterator<Item = Resident<'a>> + 's {
    let rules = Rules::new(stage.request.settings, &stage.request.settings.group_defaults, stage.request.now);
    stage.hosts[host].pods.iter().copied().filter(move |(pod, _)| rules.must_move(pod))
}
