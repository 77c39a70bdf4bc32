//! Nodes that the cloud is about to take.

use concertina_core::{
    model::*,
    plan::KeepReason,
    settings::NodeCount,
    time::{Duration, after},
};

use crate::{
    node_budgets::budget,
    rig::{Rig, group, shape},
};

const SPOT: &str = "aws-node-termination-handler/spot-itn";
const MAINTENANCE: &str = "aws-node-termination-handler/scheduled-maintenance";

fn of(kind: &str, name: &str) -> Shape {
    Shape { owner: Some(Owner { kind: kind.into(), name: name.into() }), grace_seconds: 30, ..shape(900) }
}

/// The node `n` of group `own` runs these Ready pods, under a budget that forbids every drain.
fn marked(taint: &str, pods: &[(&str, Shape)]) -> Rig {
    let priced = |name: &str, price: f64| Group { price_per_hour: Some(price), ..group(name) };
    let mut rig = Rig::new(vec![priced("own", 1.0), priced("other", 2.0)]);
    rig.settings.node_budgets.push(budget(NodeCount::Exactly(0), None));
    rig.join("n").taints.push(Taint::new(taint, "", Effect::NoSchedule));
    for (name, shape) in pods {
        rig.add_pod(name, shape.clone(), Some("n"));
        rig.pod(name).ready = true;
    }
    rig
}

fn web() -> [(&'static str, Shape); 2] {
    [("web-1", of("ReplicaSet", "web")), ("web-2", of("ReplicaSet", "web"))]
}

#[test]
fn room_is_bought_elsewhere_once_and_pods_keep_their_pace_until_their_time_is_up() {
    let [first, second] = web();
    let mut rig = marked(SPOT, &[first, second, ("job", of("Job", "job")), ("db", of("StatefulSet", "db"))]);
    rig.pass();
    assert_eq!(rig.calls, ["grow other 1"]);
    rig.run_minutes(1);
    assert_eq!(rig.calls[1..], ["evict web-1"]);
    rig.passes(4, &mut concertina_controller::NoPlugins);
    rig.calls[2..5].sort();
    assert_eq!(rig.calls[2..], ["evict db", "evict job", "evict web-2", "delete n"]);
}

#[test]
fn a_replica_waits_for_one_that_another_node_lost_in_the_same_pass() {
    let mut rig = Rig::new(vec![group("own")]);
    for ((pod, shape), (node, seconds)) in web().into_iter().zip([("first", 30), ("second", 120)]) {
        rig.join(node);
        rig.add_pod(pod, shape, Some(node));
        rig.pod(pod).ready = true;
        let at = Some(after(rig.now, Duration::from_secs(seconds)));
        rig.memory.notices.insert(node.into(), Notice { kind: NoticeKind::Spot, at, source: "the queue".into() });
    }
    rig.run_until(|rig| rig.calls.iter().any(|call| call.starts_with("evict")));
    assert_eq!(Vec::from_iter(rig.calls.iter().filter(|call| call.starts_with("evict"))), ["evict web-1"]);
}

#[test]
fn a_pod_that_must_not_be_evicted_stays_to_the_end_and_so_does_its_instance() {
    let pinned = Shape { safe_to_evict: Some(SafeToEvict::No), ..of("ReplicaSet", "pinned") };
    let mut rig = marked(SPOT, &[("pinned", pinned), ("web", of("ReplicaSet", "web"))]);
    rig.run_minutes(10);
    assert_eq!(rig.calls, ["grow other 1", "evict web"]);
}

#[test]
fn what_the_cloud_replaces_by_itself_is_neither_bought_nor_terminated() {
    let mut rig = marked(SPOT, &web());
    rig.groups[0].replaces_interrupted = true;
    rig.run_minutes(5);
    assert_eq!(rig.calls, ["evict web-1", "evict web-2"]);
}

#[test]
fn a_group_at_its_minimum_gets_the_one_replacement_itself() {
    let mut rig = marked(SPOT, &web());
    (rig.groups[0].bounds, rig.groups[0].cloud_min) = (Some((1, 5)), 1);
    rig.run_minutes(3);
    assert_eq!(rig.calls, ["grow own 2", "evict web-1", "evict web-2", "delete n"]);
}

#[test]
fn a_pinned_node_is_not_drained_and_its_pods_still_get_room() {
    let mut rig = marked(SPOT, &web());
    rig.node("n").pinned_by = Some("a pin".into());
    assert_eq!(rig.run_minutes(5).plan.kept_nodes[0].reason, KeepReason::ScaleDownDisabled);
    assert_eq!(rig.calls, ["grow other 1"]);
}

#[test]
fn maintenance_overrides_nothing_needs_room_and_can_be_called_off() {
    let mut rig = marked(MAINTENANCE, &[web()[0].clone(), ("job", of("Job", "job"))]);
    rig.groups.iter_mut().for_each(|group| group.bounds = Some((0, group.target)));
    assert_eq!(rig.run_minutes(5).plan.kept_nodes[0].reason, KeepReason::NoPlaceToMove);
    rig.groups[0].bounds = Some((0, 2));
    rig.run_minutes(5);
    assert_eq!(rig.calls, ["grow own 2"]);
    rig.join("new");
    rig.run_minutes(60);
    assert_eq!(rig.calls[1..], ["evict web-1"]);
    rig.node("n").taints.retain(|taint| &*taint.key != MAINTENANCE);
    rig.run_minutes(1);
    assert!(!rig.node("n").cordoned);
}

#[test]
fn maintenance_that_is_far_off_buys_first_and_a_stored_notice_ends_after_its_time() {
    let mut rig = marked(SPOT, &web());
    rig.node("n").taints.clear();
    let notice = Notice {
        kind: NoticeKind::Maintenance,
        at: Some(after(rig.now, Duration::from_hours(2))),
        source: "a queue".into(),
    };
    rig.memory.notices.insert("n".into(), notice);
    assert_eq!(rig.run_minutes(5).plan.scale_downs[0].waits_for, ["own"]);
    assert_eq!(rig.calls, ["grow own 2"]);
    rig.join("new");
    rig.run_minutes(1);
    assert_eq!(rig.calls[1..], ["evict web-1"]);
    rig.now = after(rig.now, Duration::from_hours(4));
    rig.pass();
    assert!(rig.memory.notices.is_empty());
}

#[test]
fn each_clouds_marks_are_read_and_a_mere_risk_or_a_freeze_is_none() {
    let now = Rig::new(Vec::new()).now;
    let tainted = |key: &str| Node { taints: vec![Taint::new(key, "", Effect::NoSchedule)], ..Node::default() };
    let gke = |key: &str, value: &str, node: Node| Node {
        provider_id: "gce://p/z/n".into(),
        labels: [(format!("cloud.google.com/{key}"), value)].into_iter().collect(),
        ..node
    };
    let aks = |message: &str| {
        let event = NodeCondition {
            kind: "VMEventScheduled".into(),
            status: "True".into(),
            since: now,
            message: message.into(),
        };
        Node { conditions: vec![event], ..tainted("remediator.kubernetes.azure.com/unschedulable") }
    };
    let planned =
        |hours: i64| gke("scheduled-maintenance-time", &(now.as_second() + hours * 3600).to_string(), Node::default());
    let ending = || tainted("cloud.google.com/impending-node-termination");
    let (spot, maintenance) = (Some(NoticeKind::Spot), Some(NoticeKind::Maintenance));
    for (node, kind) in [
        (tainted("aws-node-termination-handler/rebalance-recommendation"), None),
        (ending(), maintenance),
        (gke("gke-spot", "true", ending()), spot),
        (gke("active-node-maintenance", "ONGOING", Node::default()), maintenance),
        (planned(48), maintenance),
        (planned(-2), None),
        (aks("Preempt Scheduled: Mon, 02 Mar 2026 19:01:45 GMT"), spot),
        (aks("Redeploy Scheduled: Mon, 02 Mar 2026 19:01:45 GMT"), maintenance),
        (aks("Freeze Scheduled: Mon, 02 Mar 2026 19:01:45 GMT"), None),
    ] {
        assert_eq!(Notice::on(&node, now).map(|notice| notice.kind), kind, "{node:?}");
    }
}

#[test]
fn a_pod_that_comes_back_through_the_taint_is_not_evicted_again() {
    let mut tolerant = of("ReplicaSet", "web");
    tolerant.node_rules.tolerations.push(Toleration::default());
    let mut rig = marked(MAINTENANCE, &[("web-1", tolerant.clone()), ("web-2", tolerant.clone())]);
    rig.join("other");
    rig.run_until(|rig| !rig.calls.is_empty());
    rig.now = after(rig.now, Duration::from_secs(1));
    rig.add_pod("web-0", tolerant, Some("n"));
    rig.pod("web-0").ready = true;
    rig.run_minutes(30);
    assert!(!rig.calls.contains(&"evict web-0".into()), "{:?}", rig.calls);
}
