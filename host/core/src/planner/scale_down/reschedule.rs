//! Finds the pods of a node a place elsewhere.

use super::{check::Proposal, targets};
use crate::{
    cause::{KeepCause, NoPlace, Pause, Search},
    model::{Node, Pod},
    pacing::Method,
    plan::RemovalReason,
    planner::{
        buy::{Demand, could_buy, demands_of},
        pods::ClassedPod,
        simulation::{NodeKind, Simulation, says_spot},
        state::{ExistingId, GroupId},
    },
    sched::{NodeId, NodeSet},
    settings::Settings,
};

/// Where the pods of one node may go.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    source: &'a Node,
    only_spot: bool,
    /// A workload's share on demand depends on its pods.
    no_spot: bool,
    /// The rules on spot and on demand hold.
    is_choosy: bool,
    /// Nodes that are not Ready yet will do.
    may_wait: bool,
    /// Nodes that are to be replaced will do, if no others have room.
    may_use_due_nodes: bool,
    may_use_suspects: bool,
}

impl<'a> Destination<'a> {
    pub fn ready_nodes(sim: &Simulation<'a>, source: ExistingId) -> Self {
        let source = sim.node(source).node;
        let (only_spot, no_spot, may_wait) = Default::default();
        Self { source, only_spot, no_spot, is_choosy: true, may_wait, may_use_due_nodes: true, may_use_suspects: true }
    }

    pub fn anywhere(sim: &Simulation<'a>, source: ExistingId) -> Self {
        Self { is_choosy: false, may_wait: true, ..Self::ready_nodes(sim, source) }
    }

    pub fn of(sim: &Simulation<'a>, proposal: &Proposal) -> Self {
        let is_committed = proposal.is_running || proposal.window.is_some();
        Self {
            only_spot: proposal.reason == RemovalReason::MovedToSpot,
            no_spot: proposal.window.is_none() && sim.share_in_the_way(proposal.node).is_some(),
            may_wait: proposal.reason.terms().buys_first && !proposal.is_running,
            may_use_due_nodes: is_committed || proposal.may_use_due_nodes,
            may_use_suspects: is_committed,
            ..Self::ready_nodes(sim, proposal.node)
        }
    }

    /// For nodes that go together.
    pub fn of_all(sim: &Simulation<'a>, proposals: &[Proposal]) -> Self {
        let no_spot = proposals.iter().any(|proposal| Self::of(sim, proposal).no_spot);
        Self { no_spot, ..Self::of(sim, &proposals[0]) }
    }

    pub fn off_spot(self) -> Self {
        Self { no_spot: true, ..self }
    }

    /// The groups whose new nodes will do.
    pub fn groups(&self, sim: &Simulation) -> Vec<GroupId> {
        sim.group_ids().filter(|group| self.allows_group(sim, *group)).collect()
    }

    /// A node that no pod may be moved to once it has come would be bought again and again.
    pub fn allows_group(&self, sim: &Simulation, group: GroupId) -> bool {
        let group = sim.group(group);
        self.allows(sim.settings(), group.template.node()) && (self.may_use_suspects || !group.launches_suspects())
    }

    /// The stopped renewal, if any, of a group that could otherwise take the pods that are left.
    pub fn renewal_in_the_way(&self, sim: &Simulation, demands: &[Demand]) -> Option<Pause> {
        sim.group_ids().find_map(|id| {
            let group = sim.group(id);
            let could_serve = || self.allows(sim.settings(), group.template.node()) && could_buy(sim, demands, &[id]);
            group.renewal_pause().filter(|_| could_serve())
        })
    }

    pub fn with_due_nodes(self) -> Self {
        Self { may_use_due_nodes: true, ..self }
    }

    /// A pod on spot never goes to on-demand, or the next move would bring it back.
    pub fn allows(&self, settings: &Settings, node: &Node) -> bool {
        if self.no_spot && says_spot(node, settings) {
            return false;
        }
        let Some(labels) = settings.moves.to_spot.as_ref().filter(|_| self.is_choosy) else { return true };
        let leaves_spot = labels.spot.matches(&self.source.labels) && labels.on_demand.matches(&node.labels);
        labels.spot.matches(&node.labels) || !(self.only_spot || leaves_spot)
    }
}

/// Moves the node's pods onto Ready nodes: all of them, or under a window those that are critical.
pub(super) fn for_removal(sim: &mut Simulation, proposal: &Proposal) -> Result<(), KeepCause> {
    let own_pod = sim.request().snapshot.own_pod.as_deref();
    let destination = Destination::of(sim, proposal);
    let mut demands = unassign(sim, &[proposal.node], |pod| proposal.window.is_none() || is_critical(pod, own_pod));
    place(sim, &mut demands, destination);
    let searched = if destination.only_spot { Search::SpotNodes } else { Search::OtherNodes };
    if let Some(no_place) = unplaced(&demands, searched) {
        return Err(KeepCause::NoPlace(no_place));
    }
    rely_on_placements(sim, &demands);
    if proposal.is_running && proposal.window.is_none() {
        assign(sim, &demands);
    }
    Ok(())
}

/// The other pods of a node that a window removes. Those that find no place will be Pending.
pub(super) fn other_than_critical_pods(sim: &mut Simulation, node: ExistingId) {
    let own_pod = sim.request().snapshot.own_pod.as_deref();
    let mut demands = unassign(sim, &[node], |pod| !is_critical(pod, own_pod));
    place(sim, &mut demands, Destination::ready_nodes(sim, node));
    rely_on_placements(sim, &demands);
}

pub(super) fn terminating_stateful_pods(sim: &mut Simulation, node: ExistingId) {
    let is_stateful = |it: &ClassedPod| {
        it.pod.deleting.is_some() && it.pod.shape.owner.as_ref().is_some_and(|owner| &*owner.kind == "StatefulSet")
    };
    let leaving: Vec<ClassedPod> = sim.occupancy(node).pods.iter().copied().filter(is_stateful).collect();
    for classed in &leaving {
        sim.unassign(classed.class, sim.occupancy(node).id);
    }
    let mut demands = demands_of(leaving);
    place(sim, &mut demands, Destination::ready_nodes(sim, node));
    rely_on_placements(sim, &demands);
}

/// Without cluster DNS, or Concertina itself, nothing would bring the nodes back.
fn is_critical(pod: &Pod, own_pod: Option<&str>) -> bool {
    // After a swap of the image alone, its pod still has Cluster Autoscaler's labels.
    let is_autoscaler = |name: &str| name == "concertina" || name.ends_with("cluster-autoscaler");
    let names = ["app.kubernetes.io/name", "app", "k8s-app"].map(|key| pod.shape.labels.value(key));
    pod.shape.is_cluster_dns() || own_pod == Some(&pod.key) || names.into_iter().flatten().any(is_autoscaler)
}

/// The pods that would be started anew. A released pod's successor exists already.
fn pods_to_place<'a>(sim: &Simulation<'a>, node: ExistingId) -> impl Iterator<Item = ClassedPod<'a>> {
    sim.pods_to_evict(node).filter(|classed| classed.is_steady || classed.pod.released.is_none())
}

/// Closes the nodes and takes these pods off them. One whose successor starts first stays, since both must run at once.
pub(super) fn unassign<'a>(
    sim: &mut Simulation<'a>,
    nodes: &[ExistingId],
    is_chosen: impl Fn(&Pod) -> bool,
) -> Vec<Demand<'a>> {
    let mut pods: Vec<ClassedPod> = Vec::new();
    for node in nodes {
        let before = pods.len();
        pods.extend(pods_to_place(sim, *node).filter(|classed| is_chosen(classed.pod)));
        sim.close(*node);
        for classed in &pods[before..] {
            let is_successor = |method: &Method| *method == Method::StartSuccessor;
            let known = sim.method_if_free(*classed).map(is_successor);
            if !known.unwrap_or_else(|| is_successor(&sim.method(*classed, false, false))) {
                sim.unassign(classed.class, sim.occupancy(*node).id);
            }
        }
    }
    demands_of(pods)
}

/// Places what it can.
pub(super) fn place(sim: &mut Simulation, demands: &mut [Demand], destination: Destination) {
    let (settings, state) = (sim.settings(), sim.state());
    let has_rules = settings.moves.to_spot.is_some() || destination.no_spot || !settings.schedules.is_empty();
    let allowed = |kind: NodeKind| {
        let (node, group) = match kind {
            NodeKind::Existing(node) if state.nodes[node].is_suspect && !destination.may_use_suspects => return false,
            NodeKind::Existing(_) if !has_rules => return true,
            NodeKind::Existing(node) => (state.nodes[node].node, state.nodes[node].group()),
            NodeKind::Coming { group, .. } | NodeKind::Planned { group, .. } if destination.may_wait => {
                (state.groups[group].template.node(), Some(group))
            }
            NodeKind::Coming { .. } | NodeKind::Planned { .. } => return false,
        };
        let is_being_emptied =
            group.is_some_and(|group| state.groups[group].max_window.is_some() && state.groups[group].max == 0);
        !is_being_emptied && destination.allows(settings, node)
    };
    for demand in demands.iter_mut() {
        let class = demand.class;
        demand.fill_assigned(sim, |sim, node| allowed(sim.kind(node)) && sim.unequipped(class).all(|it| it != node));
    }
    let mut has_placed = demands.iter().any(Demand::has_placed);
    let due_nodes = sim.due_nodes().cloned();
    let last_try = (due_nodes.is_some() && destination.may_use_due_nodes).then_some((false, None));
    let tries = [(false, due_nodes.as_ref()), (true, due_nodes.as_ref())].into_iter().chain(last_try);
    for (is_retry, avoided) in tries {
        for demand in demands.iter_mut().filter(|demand| demand.left() > 0) {
            if !is_retry || (has_placed && sim.world().can_gain_from_others(demand.class)) {
                let mut skipped = if destination.only_spot { sim.not_spot().clone() } else { NodeSet::default() };
                avoided.into_iter().for_each(|nodes| skipped.add_all(nodes));
                skipped.extend(sim.unequipped(demand.class));
                has_placed |= demand.fill_past(sim, NodeId::new(0), &skipped, allowed);
            }
        }
    }
}

pub(super) fn unplaced(demands: &[Demand], searched: Search) -> Option<Box<NoPlace>> {
    let mut pods: Vec<String> = demands.iter().flat_map(Demand::unplaced).map(|pod| pod.key.to_string()).collect();
    pods.sort();
    let held = || demands.iter().find_map(|demand| demand.held.as_ref().or(demand.refused.values().next()).cloned());
    (!pods.is_empty()).then(|| Box::new(NoPlace { pods, searched, failure: None, held: held() }))
}

pub(super) fn rely_on_placements<'a>(sim: &mut Simulation<'a>, demands: &[Demand<'a>]) {
    for (node, pods) in demands.iter().flat_map(Demand::placed_pods) {
        sim.rely_on(node, pods[0]);
    }
}

/// For a drain or a move that is under way, so that later passes keep its packing.
pub(super) fn assign<'a>(sim: &mut Simulation<'a>, demands: &[Demand<'a>]) {
    if sim.settings().drain.steers && sim.memory().is_some() {
        for (node, pods) in demands.iter().flat_map(Demand::placed_pods) {
            for pod in pods {
                sim.assign(node, pod);
            }
        }
    }
}

/// Whether the placed pods would also all find a place as the next pass packs them, and as the scheduler spreads
/// them. Unless it is steered, a replacement that needs each pod to land as planned would be abandoned halfway.
pub(super) fn is_robust<'a>(
    sim: &mut Simulation<'a>,
    demands: &[Demand<'a>],
    nodes: &[ExistingId],
    destination: Destination,
) -> bool {
    let is_steered = |demand: &Demand| {
        demand.pods.iter().all(|pod| targets::is_steered(sim, pod)) && targets::rivals_of(sim, demand.class).is_some()
    };
    if demands.iter().all(is_steered) {
        return true;
    }
    sim.what_if(|sim| {
        for demand in demands {
            for (node, pods) in demand.placed_pods() {
                for _ in pods {
                    sim.unassign(demand.class, node);
                }
            }
        }
        let pods: Vec<ClassedPod> = nodes.iter().flat_map(|node| pods_to_place(sim, *node)).collect();
        let packs_again = sim.what_if(|sim| {
            let mut again = demands_of(pods.clone());
            place(sim, &mut again, destination);
            again.iter().all(|demand| demand.left() == 0)
        });
        packs_again
            && pods.iter().all(|it| sim.world().favourite(it.class).map(|to| sim.place(it.class, to, 1)).is_some())
    })
}
