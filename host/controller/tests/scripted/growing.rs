use std::sync::Arc;

use concertina_core::model::*;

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
fn an_instance_is_given_up_only_if_no_node_could_be_it() {
    let cases = [("rig:///other", 1), ("rig:///dud", 0), ("rig:////zone/dud", 0), ("k3s://host", 0), ("", 0)];
    for (provider_id, deletions) in cases {
        let mut rig = with_a_dud();
        rig.unwatched.push(provider_id.into());
        rig.run_minutes(60);
        assert_eq!(rig.calls, vec!["delete dud"; deletions], "{provider_id}");
    }
}

#[test]
fn a_node_whose_provider_id_is_misspelt_is_named() {
    let mut rig = with_a_dud();
    let node = Node { name: "odd".into(), provider_id: "rig:////dud".into(), created: rig.now, ..Node::default() };
    rig.cluster.nodes.insert("odd".into(), Arc::new(node));
    assert!(rig.run_minutes(20).plan.warnings.concat().contains("node odd has the providerID \"rig:////dud\""));
}

#[test]
fn an_instance_is_given_up_again_only_long_after_a_call_that_did_nothing() {
    let mut rig = with_a_dud();
    rig.refusal = Some(ErrorKind::Passing);
    rig.run_minutes(20);
    assert_eq!(rig.calls, ["delete dud"]);
    rig.refusal = None;
    rig.run_minutes(60);
    assert_eq!(rig.calls, ["delete dud"; 2]);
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
fn a_replacement_whose_purchase_was_put_off_is_bought_by_a_later_pass() {
    let mut rig = replaceable();
    rig.refusal = Some(ErrorKind::Conflict);
    rig.run_until(|rig| !rig.calls.is_empty());
    rig.refusal = None;
    rig.run_minutes(1);
    assert_eq!(rig.calls, ["grow cheap 1"; 2]);
    assert!(rig.memory.moves.contains_key("old"));
}
