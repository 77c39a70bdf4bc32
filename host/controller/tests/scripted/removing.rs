use concertina_core::{model::*, settings::SpotLabels};

use crate::rig::{Rig, group, replaceable, shape};

/// Each of these nodes runs one small pod of its own name, and the node `stays` has room for them all.
fn underused(nodes: &[&str], small: &Shape) -> Rig {
    let mut rig = Rig::new(vec![group("g")]);
    rig.join("stays").pinned_by = Some("a pin".into());
    for name in nodes {
        rig.join(name);
        rig.add_pod(name, small.clone(), Some(name));
    }
    rig
}

fn tainted() -> Rig {
    let mut rig = underused(&["n"], &shape(100));
    rig.run_until(|rig| rig.cluster.nodes["n"].marks.removal);
    rig
}

#[test]
fn a_pod_that_comes_back_through_the_taint_is_not_evicted_again_that_day() {
    let mut tolerant = shape(100);
    tolerant.node_rules.tolerations.push(Toleration::default());
    let mut rig = underused(&["n"], &tolerant);
    rig.run_until(|rig| !rig.calls.is_empty());
    rig.add_pod("again", tolerant, Some("n"));
    let plan = rig.run_minutes(600).plan;
    assert_eq!(rig.calls, ["evict n"]);
    assert!(plan.kept_nodes[0].advice[0].contains("tolerations of pod default/again"));
    rig.cluster.pods.clear();
    rig.run_minutes(11);
    assert_eq!(rig.calls, ["evict n", "delete n"]);
}

#[test]
fn no_more_pods_are_evicted_from_a_group_whose_cloud_denies_removals() {
    let mut rig = underused(&["m", "n"], &shape(100));
    rig.refusal = Some(ErrorKind::Permission);
    let evictions = |rig: &Rig| rig.calls.iter().filter(|call| call.starts_with("evict")).count();
    rig.run_minutes(300);
    assert_eq!(evictions(&rig), 1);
    rig.refusal = None;
    rig.run_minutes(60);
    assert_eq!((evictions(&rig), rig.groups[0].target), (2, 1));
}

#[test]
fn a_drain_stops_when_much_of_the_cluster_goes_unready() {
    let mut rig = tainted();
    ["w", "x", "y", "z"].into_iter().for_each(|name| rig.join(name).readiness = Readiness::Unreachable);
    rig.run_minutes(2);
    assert!(rig.calls.is_empty() && !rig.node("n").cordoned, "{:?}", rig.calls);
}

#[test]
fn a_tainted_node_is_released_by_a_process_that_has_never_read_the_cloud() {
    let mut rig = tainted();
    rig.listing_fails = true;
    rig.run_minutes(3);
    assert!(rig.calls.is_empty() && !rig.node("n").cordoned);
}

#[test]
fn a_tainted_node_is_released_when_its_instance_leaves_the_group() {
    let mut rig = tainted();
    rig.groups[0].instances.pop();
    rig.groups[0].target -= 1;
    rig.run_minutes(1);
    assert!(rig.calls.is_empty() && !rig.node("n").cordoned);
}

#[test]
fn pods_that_leave_a_spot_node_are_steered_away_from_on_demand() {
    let mut rig = underused(&["n"], &shape(100));
    let (on_demand, spot) = (Requirement::equals("kind", "on-demand"), Requirement::equals("kind", "spot"));
    rig.settings.moves.to_spot = Some(SpotLabels { on_demand, spot });
    rig.join("dear").pinned_by = Some("a pin".into());
    for (node, kind) in [("stays", "spot"), ("n", "spot"), ("dear", "on-demand")] {
        rig.node(node).labels.set("kind".into(), kind.into());
    }
    rig.run_until(|rig| !rig.calls.is_empty());
    assert!(rig.node("dear").marks.avoid);
}

#[test]
fn moves_back_off_when_the_pod_of_a_replaced_node_finds_no_place() {
    for home in [Some("new"), None] {
        let mut rig = replaceable();
        rig.run_until(|rig| !rig.calls.is_empty());
        rig.groups.reverse();
        rig.join("new");
        rig.run_until(|rig| rig.calls.len() > 1);
        rig.add_pod("second", shape(3000), home);
        rig.run_minutes(1);
        assert_eq!(rig.calls, ["grow cheap 1", "evict first", "delete old"]);
        let why = rig.memory.move_backoff.map(|(_, why)| why);
        assert_eq!(why.as_deref(), home.is_none().then_some("the scheduler found no node for pod default/second"));
    }
}

#[test]
fn a_replacement_that_never_comes_is_tried_twice_in_a_day() {
    let mut rig = replaceable();
    rig.run_minutes(20 * 60);
    assert_eq!(rig.calls, ["grow cheap 1", "withdraw cheap", "grow cheap 1", "withdraw cheap"]);
}
