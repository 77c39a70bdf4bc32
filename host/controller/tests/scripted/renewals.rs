//! Renewal and repair.

use concertina_controller::Report;
use concertina_core::{
    disruption::{BadCondition, Renewal, Repair},
    model::*,
    plan::{KeepReason, RemovalReason},
    schedule::GroupGlobs,
    settings::{NodeCount, SpotLabels},
    time::{Duration, after},
};

use crate::rig::{Rig, group, replaceable, shape};

pub fn make_due(rig: &mut Rig, node: &str, reason: RemovalReason) {
    let (groups, now) = (GroupGlobs::new(&["*".into()]), rig.now);
    if reason == RemovalReason::Unhealthy {
        let bad = BadCondition { kind: "KernelDeadlock".into(), status: "True".into(), lasts: Duration::from_mins(5) };
        let (kind, status) = (bad.kind.clone(), bad.status.clone());
        rig.node(node).conditions = vec![NodeCondition { kind, status, since: now, message: String::new() }];
        rig.node(node).created = after(now, -Duration::from_hours(2));
        rig.settings.repairs = vec![Repair { groups, conditions: vec![bad], max_unhealthy: NodeCount::Percent(20) }];
        return;
    }
    rig.settings.renewals = vec![Renewal { groups, drift: true, max_age: Some(Duration::from_hours(720)) }];
    if reason == RemovalReason::Expired {
        rig.node(node).created = after(now, -Duration::from_hours(721));
    } else {
        rig.groups[0].launch_config = "v2".into();
        rig.groups[0].instances.iter_mut().find(|it| it.id == node).unwrap().launch_config = "v1".into();
    }
}

fn own_workload(name: &str) -> Shape {
    Shape { owner: Some(Owner { kind: "ReplicaSet".into(), name: name.into() }), ..shape(3000) }
}

/// Nodes `n0` and on, each full with a Ready pod of its own name and workload.
fn due(count: u32, reason: RemovalReason) -> Rig {
    let mut rig = Rig::new(vec![Group { bounds: Some((0, 20)), ..group("g") }]);
    rig.settings.moves.max_disrupted = NodeCount::Exactly(3);
    for name in (0..count).map(|n| format!("n{n}")) {
        rig.join(&name);
        rig.add_pod(&name, own_workload(&name), Some(&name));
        rig.pod(&name).ready = true;
        make_due(&mut rig, &name, reason);
        rig.now = after(rig.now, Duration::from_secs(1));
    }
    rig
}

/// The node `new` comes, and takes the replacement of the first evicted pod.
fn renew_first(rig: &mut Rig, becomes_ready: bool) {
    rig.run_minutes(2);
    assert_eq!(rig.calls, [format!("grow g {}", rig.cluster.nodes.len() + 1)]);
    rig.join("new");
    rig.run_until(|rig| rig.calls.len() > 1);
    rig.add_pod("again", own_workload("n0"), Some("new"));
    rig.pod("again").ready = becomes_ready;
    rig.run_until(|rig| rig.calls.len() > 2);
    assert_eq!(rig.calls[1..3], ["evict n0", "delete n0"]);
    rig.collect_nodes();
    rig.calls.drain(..3);
}

fn messages(report: &Report) -> String {
    report.plan.kept_nodes.iter().map(|kept| format!("{}: {}\n", kept.reason.name(), kept.message)).collect()
}

#[test]
fn one_node_goes_first_and_the_rest_together_once_its_pods_are_ready_on_a_new_one() {
    for reason in [RemovalReason::Drifted, RemovalReason::Expired] {
        let mut rig = due(6, reason);
        renew_first(&mut rig, false);
        assert!(messages(&rig.run_minutes(5)).contains("is renewed first") && rig.calls.is_empty(), "{:?}", rig.calls);
        rig.pod("again").ready = true;
        rig.run_minutes(2);
        assert_eq!(rig.calls, ["grow g 9"], "{reason:?}");
    }
}

#[test]
fn pods_that_do_not_become_ready_stop_the_renewal_until_the_image_changes() {
    let mut rig = due(4, RemovalReason::Drifted);
    renew_first(&mut rig, false);
    let report = rig.run_minutes(120);
    assert!(
        messages(&report).contains("Paused: The renewal of group g has stopped, since pod default/again was not Ready")
    );
    assert!(
        rig.calls.is_empty() && report.plan.warning_texts()[0].contains("its renewal has stopped"),
        "{:?}",
        rig.calls
    );

    // A listing without the launch configuration changes nothing.
    rig.groups[0].launch_config.clear();
    rig.run_minutes(1);
    rig.groups[0].launch_config = "v2".into();
    rig.run_minutes(1);
    assert_eq!(rig.calls, [""; 0]);
    rig.groups[0].launch_config = "v3".into();
    rig.run_minutes(1);
    assert_eq!(rig.calls, ["grow g 5"]);
}

#[test]
fn a_node_that_never_comes_stops_the_renewal_with_nothing_evicted_until_the_group_is_forgotten() {
    let mut rig = due(3, RemovalReason::Expired);
    rig.run_minutes(1);
    rig.launch("dud");
    assert!(messages(&rig.run_minutes(600)).contains("has stopped, since its new node"));
    assert_eq!(rig.calls, ["grow g 4", "delete dud"]);
    let forget = ConfigMap { forget: [("g".into(), rig.now)].into(), ..ConfigMap::default() };
    rig.cluster.config_maps.insert("kube-system/memory".into(), forget.into());
    rig.run_minutes(1);
    assert_eq!(rig.calls[2..], ["grow g 4"]);
}

#[test]
fn no_other_move_buys_from_a_group_whose_renewal_has_stopped() {
    let label = |key: &str| Requirement::equals(key, "true");
    for reason in [RemovalReason::MovedToSpot, RemovalReason::Replaced, RemovalReason::Interrupted] {
        let mut rig = due(1, RemovalReason::Drifted);
        rig.groups[0].machines[0].labels.set("spot".into(), "true".into());
        rig.run_minutes(1);
        rig.launch("dud");
        rig.run_minutes(60);
        rig.calls.clear();
        if reason == RemovalReason::Interrupted {
            let maintenance = Taint::new("aws-node-termination-handler/scheduled-maintenance", "", Effect::NoSchedule);
            rig.node("n0").taints.push(maintenance);
            rig.groups.push(Group { price_per_hour: Some(9.0), ..group("other") });
            rig.run_minutes(1);
            assert_eq!(rig.calls, ["grow other 1"]);
            continue;
        }
        rig.groups[0].price_per_hour = Some(1.0);
        rig.groups.insert(0, Group { price_per_hour: Some(9.0), ..group("dear") });
        rig.join("old").labels.set("demand".into(), "true".into());
        rig.add_pod("old", own_workload("old"), Some("old"));
        let labels = SpotLabels { on_demand: label("demand"), spot: label("spot") };
        rig.settings.moves.to_spot = (reason == RemovalReason::MovedToSpot).then_some(labels);
        rig.settings.moves.consolidate = reason == RemovalReason::Replaced;
        let report = rig.run_minutes(60);
        assert_eq!(rig.calls, [""; 0], "{reason:?}");
        let old = report.plan.kept_nodes.iter().find(|kept| kept.node == "old").unwrap();
        assert_eq!(old.message.contains("renewal of group g has stopped"), reason == RemovalReason::MovedToSpot);
        rig.groups.push(Group { price_per_hour: Some(2.0), ..group("sound") });
        rig.settings.moves.consolidate = true;
        rig.run_minutes(12);
        assert_eq!(rig.calls, ["grow sound 1"], "{reason:?}");
    }
}

#[test]
fn no_move_buys_from_a_group_whose_young_nodes_are_unhealthy() {
    let mut rig = replaceable();
    rig.groups.swap(0, 1);
    for name in ["a", "b"] {
        rig.join(name).pinned_by = Some("a pin".into());
        make_due(&mut rig, name, RemovalReason::Unhealthy);
        rig.node(name).created = rig.now;
    }
    rig.run_minutes(50);
    assert_eq!(rig.calls, [""; 0]);
    rig.run_minutes(22);
    assert_eq!(rig.calls, ["grow cheap 3"]);
}

#[test]
fn a_want_of_capacity_only_delays_it() {
    let mut rig = due(1, RemovalReason::Drifted);
    rig.refusal = Some(ErrorKind::NoCapacity);
    assert!(messages(&rig.run_minutes(2)).contains("It has drifted, but group g is failing"));
    rig.refusal = None;
    rig.run_until(|rig| rig.groups[0].target == 2);
}

#[test]
fn new_nodes_that_come_drifted_stop_it() {
    let mut rig = due(2, RemovalReason::Drifted);
    rig.run_minutes(1);
    rig.join("new");
    make_due(&mut rig, "new", RemovalReason::Drifted);
    assert!(messages(&rig.run_minutes(2)).contains("are not of the group's launch configuration either"));
    assert_eq!(rig.calls, ["grow g 3"]);
}

#[test]
fn an_empty_node_at_the_minimum_goes_once_another_is_ready_and_at_the_maximum_it_says_what_it_needs() {
    let mut rig = due(1, RemovalReason::Drifted);
    rig.cluster.pods.clear();
    rig.groups[0].bounds = Some((1, 1));
    let plan = rig.run_minutes(1).plan;
    assert!(plan.kept_nodes[0].message.contains("at its maximum of 1. It needs room for one more node"));
    assert_eq!(plan.kept_nodes[0].advice, ["Raise the maximum of group g above 1."]);
    rig.groups[0].bounds = Some((1, 5));
    rig.run_minutes(1);
    rig.join("new").readiness = Readiness::NotReady;
    rig.run_minutes(2);
    assert_eq!(rig.calls, ["grow g 2"]);
    rig.node("new").readiness = Readiness::Ready;
    rig.run_minutes(30);
    assert_eq!(rig.calls, ["grow g 2", "delete n0"]);
}

#[test]
fn it_keeps_every_protection_and_waits_for_the_clouds_own_roll() {
    let kept = |change: fn(&mut Rig)| {
        let mut rig = due(1, RemovalReason::Drifted);
        change(&mut rig);
        let plan = rig.run_minutes(30).plan;
        assert_eq!(rig.calls, [""; 0]);
        plan.kept_nodes[0].reason
    };
    assert_eq!(kept(|rig| rig.groups[0].cannot_shrink = Some("it is UPDATING".into())), KeepReason::Paused);
    assert_eq!(kept(|rig| rig.node("n0").pinned_by = Some("a pin".into())), KeepReason::ScaleDownDisabled);
    assert_eq!(kept(|rig| rig.pod("n0").shape = Shape { owner: None, ..shape(3000) }.into()), KeepReason::Unreplicated);
    assert_eq!(kept(|rig| rig.groups[0].instances[0].launch_config.clear()), KeepReason::Utilized);
}

#[test]
fn a_node_is_repaired_once_its_condition_has_lasted_and_none_while_many_are_bad() {
    let mut rig = due(5, RemovalReason::Unhealthy);
    assert!(messages(&rig.run_minutes(30)).contains("Repair is paused: 5 nodes have a bad condition"));
    for name in ["n0", "n1", "n2", "n3", "n4"] {
        rig.node(name).conditions.clear();
    }
    make_due(&mut rig, "n0", RemovalReason::Unhealthy);
    rig.run_minutes(4);
    assert_eq!(rig.calls, [""; 0]);
    renew_first(&mut rig, true);
}

#[test]
fn no_pod_is_moved_to_a_new_node_that_has_the_same_bad_condition() {
    let mut rig = due(10, RemovalReason::Drifted);
    rig.settings.renewals.clear();
    make_due(&mut rig, "n0", RemovalReason::Unhealthy);
    rig.run_minutes(6);
    rig.join("new");
    make_due(&mut rig, "new", RemovalReason::Unhealthy);
    rig.node("new").created = rig.now;
    let said = messages(&rig.run_minutes(9));
    assert!(said.contains("node new has a bad condition in its first hour"), "{said}");
    assert_eq!(rig.calls, ["grow g 11"]);
    rig.run_minutes(10);
    assert!(rig.memory.moves.is_empty(), "a paused move would hold its place in every budget");
}

#[test]
fn a_stopped_renewals_new_node_takes_no_more_pods_and_a_late_pod_elsewhere_stops_it_too() {
    let mut rig = due(3, RemovalReason::Drifted);
    renew_first(&mut rig, false);
    rig.pod("n1").shape = Shape { requests: shape(500).requests, ..own_workload("n1") }.into();
    rig.pod("n2").shape = Shape { requests: shape(3900).requests, ..own_workload("n2") }.into();
    rig.run_minutes(60);
    assert_eq!(rig.calls, [""; 0]);

    let mut rig = due(3, RemovalReason::Drifted);
    renew_first(&mut rig, false);
    rig.pod("again").node = Some("of-another-group".into());
    assert!(messages(&rig.run_minutes(12)).contains("has stopped"));
}

#[test]
fn lightly_used_nodes_are_not_drained_onto_each_other() {
    let mut rig = due(4, RemovalReason::Drifted);
    for name in ["n0", "n1", "n2", "n3"] {
        rig.pod(name).shape = Shape { requests: shape(500).requests, ..own_workload(name) }.into();
    }
    rig.run_minutes(12);
    assert_eq!(rig.calls, ["grow g 5"]);
}

#[test]
fn a_share_does_not_grow_with_the_replacement() {
    let mut rig = due(10, RemovalReason::Drifted);
    rig.settings.moves.max_disrupted = NodeCount::Percent(10);
    renew_first(&mut rig, true);
    rig.run_minutes(2);
    rig.join("second").readiness = Readiness::NotReady;
    rig.run_minutes(2);
    assert_eq!(rig.calls, ["grow g 11"]);
}
