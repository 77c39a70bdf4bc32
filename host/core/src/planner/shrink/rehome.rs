//! Finds the pods of a node a place elsewhere.

use super::{Kept, ledger::movers, words};
use crate::{
    model::{Node, Pod},
    plan::KeepReason,
    planner::{
        buy::{Demand, demands_of},
        stage::{Place, Resident, Stage},
    },
    settings::Settings,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Any,
    Spot,
}

/// Whether pods may move from `source` to a node like `node`. A pod on spot never goes to on-demand, or the next
/// move would bring it back.
pub(super) fn may_move(settings: &Settings, source: &Node, target: Target, node: &Node) -> bool {
    settings.moves.to_spot.as_ref().is_none_or(|labels| match target {
        Target::Spot => labels.spot.matches(&node.labels),
        Target::Any => {
            labels.spot.matches(&node.labels)
                || !(labels.spot.matches(&source.labels) && labels.on_demand.matches(&node.labels))
        }
    })
}

/// Closes the nodes and takes these pods off them.
pub(super) fn lift<'a>(stage: &mut Stage<'a>, hosts: &[usize], chosen: impl Fn(&Pod) -> bool) -> Vec<Demand<'a>> {
    let mut lifted: Vec<Resident> = Vec::new();
    for host in hosts {
        let (id, before) = (stage.hosts[*host].id, lifted.len());
        lifted.extend(movers(stage, *host).filter(|(pod, _)| chosen(pod)));
        stage.world.close(id);
        lifted[before..].iter().for_each(|(_, class)| stage.world.remove(*class, id));
    }
    demands_of(lifted)
}

/// Places what it can on Ready nodes, and with `coming`, on nodes that are on their way.
pub(super) fn fill(stage: &mut Stage, demands: &mut [Demand], source: usize, target: Target, coming: bool) {
    let (settings, nodes, groups, places) = (stage.request.settings, &stage.survey.nodes, stage.groups, &stage.places);
    let has_rules = settings.moves.to_spot.is_some() || !settings.schedules.is_empty();
    let allowed = |id: usize| {
        let (node, group) = match places[id] {
            Place::Existing { .. } if !has_rules => return true,
            Place::Existing { host } => (nodes[host].node, nodes[host].member.map(|(group, _)| group)),
            Place::Coming { group, .. } | Place::Planned { group, .. } if coming => {
                (groups[group].template.node(), Some(group))
            }
            _ => return false,
        };
        let is_doomed = group.is_some_and(|group| groups[group].max_window.is_some() && groups[group].max == 0);
        !is_doomed && may_move(settings, nodes[source].node, target, node)
    };
    for retry in [false, true] {
        for demand in demands.iter_mut() {
            if !retry || stage.world.can_gain_from_others(demand.class) {
                demand.fill(&mut stage.world, 0, allowed);
            }
        }
    }
}

pub(super) fn check_all_placed(demands: &[Demand], place: &str) -> Result<(), Kept> {
    let mut pods: Vec<String> = demands.iter().flat_map(Demand::unplaced).map(|pod| pod.key.to_string()).collect();
    if pods.is_empty() {
        return Ok(());
    }
    pods.sort();
    let message = format!("No {place} can take {}.", words::list(&pods));
    let advice = "Make room elsewhere, relax the pods' constraints, or pass --consolidate to replace the node with a cheaper one.";
    Err(Kept { pods, ..Kept::advising(KeepReason::NoPlaceToMove, message, advice) })
}

pub(super) fn rely_on_homes<'a>(stage: &mut Stage<'a>, demands: &[Demand<'a>]) {
    demands.iter().flat_map(Demand::placements).for_each(|(node, pods)| stage.rely_on(node, pods[0]));
}

fn all_or_none(stage: &mut Stage, host: usize, target: Target, chosen: impl Fn(&Pod) -> bool) -> Result<(), Kept> {
    let mark = stage.mark();
    let mut demands = lift(stage, &[host], chosen);
    fill(stage, &mut demands, host, target, false);
    let placed = check_all_placed(&demands, if target == Target::Spot { "spot node" } else { "other node" });
    match placed {
        Ok(()) => rely_on_homes(stage, &demands),
        Err(_) => stage.roll_back(mark),
    }
    placed
}

/// Moves every pod of the node onto Ready nodes, or changes nothing.
pub(super) fn rehome(stage: &mut Stage, host: usize, target: Target) -> Result<(), Kept> {
    all_or_none(stage, host, target, |_| true)
}

/// Without cluster DNS, or Concertina itself, nothing would bring the nodes back.
fn is_vital(pod: &Pod, own_pod: Option<&str>) -> bool {
    // After a swap of the image alone, its pod still has Cluster Autoscaler's labels.
    let is_autoscaler = |name: &str| name == "concertina" || name.ends_with("cluster-autoscaler");
    let names = ["app.kubernetes.io/name", "app", "k8s-app"].map(|key| pod.shape.labels.value(key));
    pod.shape.is_cluster_dns() || own_pod == Some(&pod.key) || names.into_iter().flatten().any(is_autoscaler)
}

/// Even a window needs a place for these.
pub(super) fn vital_pods(stage: &mut Stage, host: usize) -> Result<(), Kept> {
    let own_pod = stage.request.snapshot.own_pod.as_deref();
    all_or_none(stage, host, Target::Any, |pod| is_vital(pod, own_pod))
}

/// The other pods of a node that a window removes. Those that find no place will be Pending.
pub(super) fn as_far_as_possible(stage: &mut Stage, host: usize) {
    let own_pod = stage.request.snapshot.own_pod.as_deref();
    let mut demands = lift(stage, &[host], |pod| !is_vital(pod, own_pod));
    fill(stage, &mut demands, host, Target::Any, false);
    rely_on_homes(stage, &demands);
}

pub(super) fn terminating_stateful_pods(stage: &mut Stage, host: usize) {
    let is_stateful = |pod: &Pod| {
        pod.deleting.is_some() && pod.shape.owner.as_ref().is_some_and(|owner| &*owner.kind == "StatefulSet")
    };
    let leaving: Vec<Resident> = stage.hosts[host].pods.iter().copied().filter(|(pod, _)| is_stateful(pod)).collect();
    leaving.iter().for_each(|(_, class)| stage.world.remove(*class, stage.hosts[host].id));
    let mut demands = demands_of(leaving);
    fill(stage, &mut demands, host, Target::Any, false);
    rely_on_homes(stage, &demands);
}

/// Whether the placed pods would also all find a place as the next pass packs them, and as the scheduler spreads
/// them. A replacement that works only if each pod lands where it was planned would be abandoned halfway.
pub(super) fn holds_up<'a>(stage: &mut Stage<'a>, demands: &[Demand<'a>], hosts: &[usize]) -> bool {
    let planned = stage.world.checkpoint();
    for demand in demands {
        for (node, count) in &demand.homes {
            (0..*count).for_each(|_| stage.world.remove(demand.class, *node));
        }
    }
    let lifted = stage.world.checkpoint();
    let pods: Vec<Resident> = hosts.iter().flat_map(|host| movers(stage, *host)).collect();
    let mut again = demands_of(pods.clone());
    fill(stage, &mut again, hosts[0], Target::Any, true);
    let world = &mut stage.world;
    world.roll_back(lifted);
    let holds = again.iter().all(|demand| demand.left() == 0)
        && pods.iter().all(|(_, class)| world.favourite(*class).map(|node| world.place(*class, node, 1)).is_some());
    world.roll_back(planned);
    holds
}
