use std::sync::Arc;

use concertina_core::model::*;

use concertina_core::time::Duration;

use crate::rig::{Rig, group, replaceable, shape};

/// An instance was bought for a pod that has since gone, and is no node.
fn with_a_dud() -> Rig {
    let mut rig = Rig::new(vec![group("g")]);
    rig.add_pod("a", shape(1000), None);
    rig.pass();
    rig.launch("dud");
    rig.cluster.pods.clear();
    rig.calls.clear();
    rig
}

#[test]
fn an_instance_is_terminated_only_if_no_node_could_be_it() {
    for provider_id in ["rig:///some-other-id", "rig:///dud", "rig:////zone/dud", "k3s://host", ""] {
        let mut rig = with_a_dud();
        rig.unwatched.push(provider_id.into());
        rig.run_minutes(60);
        assert_eq!(rig.calls, [""; 0], "{provider_id}");
    }
    let mut rig = with_a_dud();
    let long_there = Node { name: "control-plane".into(), provider_id: "rig:///older".into(), ..Node::default() };
    rig.cluster.nodes.insert("control-plane".into(), Arc::new(long_there));
    rig.run_minutes(60);
    assert_eq!(rig.calls, ["delete dud"]);
}

#[test]
fn a_node_whose_provider_id_is_misspelt_is_named() {
    let mut rig = with_a_dud();
    let node = Node { name: "odd".into(), provider_id: "rig:////dud".into(), created: rig.now, ..Node::default() };
    rig.cluster.nodes.insert("odd".into(), Arc::new(node));
    assert!(rig.run_minutes(20).plan.warning_texts().concat().contains("node odd has the providerID \"rig:////dud\""));
}

#[test]
fn an_instance_is_terminated_again_only_long_after_a_call_that_did_nothing() {
    let mut rig = with_a_dud();
    rig.refusal = Some(ErrorKind::Passing);
    rig.run_minutes(20);
    assert_eq!(rig.calls, ["delete dud"]);
    rig.refusal = None;
    rig.run_minutes(60);
    assert_eq!(rig.calls, ["delete dud"; 2]);
}

#[test]
fn an_instance_that_joins_while_it_is_deleted_takes_no_pods_and_is_not_terminated_twice() {
    let mut rig = with_a_dud();
    rig.groups[0].shows_deletions = false;
    rig.run_until(|rig| !rig.calls.is_empty());
    rig.join("dud");
    rig.run_minutes(25);
    assert_eq!(rig.calls, ["delete dud"]);
    assert!(rig.node("dud").has_taint(REMOVAL_TAINT));
    // The call came to nothing after all.
    rig.run_minutes(6);
    assert!(!rig.node("dud").has_taint(REMOVAL_TAINT));
}

#[test]
fn an_instance_that_joins_after_a_refused_call_is_a_node_like_any_other() {
    let mut rig = with_a_dud();
    (rig.groups[0].shows_deletions, rig.refusal) = (false, Some(ErrorKind::Permission));
    rig.run_until(|rig| !rig.calls.is_empty());
    rig.join("dud");
    rig.run_minutes(2);
    assert!(!rig.node("dud").has_taint(REMOVAL_TAINT));
}

#[test]
fn a_pod_does_not_wait_for_ever_for_the_capacity_of_a_frozen_group() {
    let frozen = Group { target: 1, frozen: Some("it is being upgraded".into()), ..group("frozen") };
    let mut rig = Rig::new(vec![frozen, group("other")]);
    rig.add_pod("a", shape(1000), None);
    rig.run_minutes(14);
    assert_eq!(rig.calls, [""; 0]);
    rig.run_minutes(2);
    assert_eq!(rig.calls, ["grow other 1"]);
}

#[test]
fn a_grow_that_went_unanswered_and_took_effect_late_is_withdrawn() {
    let mut rig = Rig::new(vec![group("g")]);
    rig.refusal = Some(ErrorKind::Passing);
    rig.add_pod("a", shape(1000), None);
    rig.run_until(|rig| rig.memory.groups.get("g").is_some_and(|known| known.failure.is_some()));
    (rig.refusal, rig.groups[0].target) = (None, 1);
    rig.pass();
    assert_eq!(rig.calls.last().unwrap(), "withdraw g");
}

#[test]
fn an_unanswered_grow_is_not_repeated_once_a_limit_forbids_it() {
    let limits: [fn(&mut Rig); 2] =
        [|rig| rig.groups[0].bounds = Some((0, 0)), |rig| rig.settings.limits.max_nodes = Some(0)];
    for limit in limits {
        let mut rig = Rig::new(vec![group("g")]);
        rig.refusal = Some(ErrorKind::Passing);
        rig.add_pod("a", shape(1000), None);
        rig.run_until(|rig| !rig.calls.is_empty());
        rig.refusal = None;
        limit(&mut rig);
        rig.run_minutes(10);
        assert_eq!(rig.calls, ["grow g 1"]);
    }
}

#[test]
fn a_replacement_whose_purchase_was_put_off_is_bought_by_a_later_pass() {
    let mut rig = replaceable();
    rig.refusal = Some(ErrorKind::Conflict);
    rig.run_until(|rig| !rig.calls.is_empty());
    rig.refusal = None;
    rig.run_minutes(1);
    assert_eq!(rig.calls, ["grow cheap 1"; 2]);
    assert!(rig.memory.moves.contains_key("old"));
}

#[test]
fn an_instance_that_never_joins_is_terminated_though_one_listing_lacked_its_group() {
    let mut rig = with_a_dud();
    rig.run_minutes(2);
    let groups = std::mem::take(&mut rig.groups);
    rig.pass();
    rig.groups = groups;
    rig.run_minutes(14);
    assert_eq!(rig.calls, ["delete dud"]);
}

#[test]
fn a_pending_pod_is_served_between_the_slow_calls_of_a_long_backlog() {
    let mut rig = Rig::new(vec![Group { bounds: Some((0, 99)), ..group("g") }, group("other")]);
    rig.join("first").pinned_by = Some("a pin".into());
    rig.add_pod("filler", shape(4000), Some("first"));
    (0..50).for_each(|number| rig.launch(&format!("dud{number}")));
    rig.call_time = Duration::from_secs(2);
    rig.run_until(|rig| !rig.calls.is_empty());
    assert!(rig.calls.len() <= 2, "{:?}", rig.calls);
    rig.add_pod("a", shape(1000), None);
    rig.pass();
    assert!(rig.calls.iter().any(|call| call == "grow other 1"));
    rig.run_minutes(10);
    assert_eq!(rig.groups[0].target, 1);
}

#[test]
fn groups_grow_and_nothing_is_removed_while_a_watch_is_briefly_behind() {
    let mut rig = crate::rig::tainted();
    rig.lagging = Some("pods cannot be watched".into());
    rig.add_pod("a", shape(4000), None);
    rig.add_pod("b", shape(4000), None);
    rig.run_minutes(1);
    assert!(matches!(&rig.calls[..], [only] if only.starts_with("grow g")), "{:?}", rig.calls);
}

#[test]
fn a_node_with_a_wrong_id_is_kept_though_it_joined_long_before_its_instance_was_first_listed() {
    let mut rig = with_a_dud();
    rig.groups[0].instances.clear();
    rig.join("n").provider_id = "rig:///another-id".into();
    rig.now += Duration::from_mins(30);
    rig.run_minutes(60);
    assert_eq!(rig.calls, [""; 0]);
}

#[test]
fn a_pod_that_fits_and_is_still_refused_gets_one_node_and_a_warning() {
    let mut rig = Rig::new(vec![group("g")]);
    rig.join("roomy");
    rig.add_pod("a", shape(1000), None);
    rig.pod("a").scheduler_message = Some("0/1 nodes are available: a new rule".into());
    rig.run_minutes(6);
    assert_eq!(rig.calls, [""; 0]);
    let warnings = rig.run_minutes(2).plan.warning_texts().concat();
    assert!(warnings.contains("pod default/a") && warnings.contains("a new rule"), "{warnings}");
    rig.run_minutes(300);
    assert_eq!(rig.calls.iter().filter(|call| call.starts_with("grow")).collect::<Vec<_>>(), ["grow g 2"]);
}

#[test]
fn a_group_that_may_not_shrink_grows_and_keeps_its_empty_node() {
    let mut rig = Rig::new(vec![group("g")]);
    rig.join("empty");
    rig.groups[0].cannot_shrink = Some("it is being upgraded".into());
    assert!(rig.run_minutes(30).plan.kept_nodes[0].message.contains("it is being upgraded"));
    ["a", "b"].into_iter().for_each(|name| rig.add_pod(name, shape(3000), None));
    rig.pass();
    assert_eq!(rig.calls, ["grow g 2"]);
}
#[test]
fn an_instance_whose_time_runs_out_in_mid_pass_still_backs_its_group_off() {
    let mut rig = Rig::new(vec![group("g"), group("other")]);
    rig.settings.group_defaults.max_provision_time = Duration::from_secs(15);
    rig.groups[1].bounds = Some((0, 0));
    rig.add_pod("first", shape(3000), None);
    rig.pass();
    rig.launch("dud");
    rig.pass();

    // This pass begins before the deadline, and its purchase ends after it.
    rig.groups[1].bounds = Some((0, 1));
    rig.groups[0].bounds = Some((0, 1));
    rig.add_pod("second", shape(3000), None);
    rig.call_time = Duration::from_secs(6);
    rig.pass();
    assert_eq!(rig.calls, ["grow g 1", "grow other 1"]);

    rig.pass();
    assert_eq!(rig.calls[2], "delete dud");
    assert!(rig.memory.groups["g"].failure.as_ref().unwrap().1.message.contains("did not become a node"));
}
