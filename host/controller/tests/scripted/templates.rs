use std::{cell::Cell, sync::Arc};

use concertina_controller::Plugins;
use concertina_core::{
    model::*,
    policy::{Advisor, Advisors, Mode, TemplateSource},
    time::Timestamp,
};

use crate::rig::{Rig, group, shape};

/// Buys a node for the pod, lets `arrive` bring it, and returns the warnings once no second node has been bought.
fn wasted(mut rig: Rig, pod: Shape, arrive: impl Fn(&mut Rig)) -> String {
    rig.add_pod("a", pod, None);
    rig.pass();
    arrive(&mut rig);
    let plan = rig.run_minutes(60).plan;
    assert_eq!(rig.calls, ["grow g 1", "delete n"]);
    plan.warnings.concat()
}

#[test]
fn a_node_that_is_a_little_too_small_is_bought_once() {
    let said = wasted(Rig::new(vec![group("g")]), shape(3950), |rig| rig.join("n").allocatable.set("cpu", 3900));
    assert!(said.contains("node n was bought for pod default/a but offers 3900m of cpu"), "{said}");
}

#[test]
fn a_node_whose_daemon_set_pod_outgrew_its_template_is_bought_once() {
    let (mut rig, agent) = (Rig::new(vec![group("g")]), |cpu| Shape { role: Role::Daemon, ..shape(cpu) });
    rig.cluster.daemon_sets.insert("default/app".into(), Arc::new(agent(100).into()));
    let said = wasted(rig, shape(3700), |rig| {
        rig.join("n");
        rig.add_pod("agent", agent(400), Some("n"));
    });
    assert!(said.contains("offers 3700m of cpu"), "{said}");
}

const CSI_ZONE: &str = "topology.csi.example.com/zone";

/// A group whose template has the label of a storage driver, and a pod whose volume needs it.
fn with_a_volume() -> (Rig, Shape) {
    let zones = vec![Zone { name: "a".into(), labels: [(CSI_ZONE, "a")].into_iter().collect() }];
    let mut rig = Rig::new(vec![Group { zones, ..group("g") }]);
    let term = NodeTerm { labels: vec![Requirement::equals(CSI_ZONE, "a")], ..NodeTerm::default() };
    let volume = Volume { node_affinity: Some(NodeSelector(vec![term])), ..Volume::default() };
    rig.cluster.volumes.insert("disk".into(), Arc::new(volume));
    let claim = Claim { volume: Some("disk".into()), bound: true, ..Claim::default() };
    rig.cluster.claims.insert("default/data".into(), Arc::new(claim));
    (rig, Shape { claims: vec![ClaimUse { name: "data".into(), ephemeral: false }], ..shape(100) })
}

#[test]
fn a_node_that_never_gets_its_storage_driver_is_bought_once() {
    let (rig, pod) = with_a_volume();
    let said = wasted(rig, pod, |rig| _ = rig.join("n"));
    assert!(said.contains(&format!("has no label {CSI_ZONE}")), "{said}");
}

#[test]
fn a_node_whose_storage_driver_is_starting_is_still_coming() {
    let (mut rig, pod) = with_a_volume();
    rig.add_pod("a", pod, None);
    rig.pass();
    rig.join("n");
    assert_eq!(&*rig.pass().plan.pods[0].reason, "WaitingForNode");
}

/// Says "not mine" until it is broken.
#[derive(Default)]
struct Source {
    is_broken: bool,
    calls: Cell<u32>,
}

impl Advisor for Source {
    fn name(&self) -> &str {
        "source"
    }

    fn mode(&self) -> Mode {
        Mode::Advise
    }

    fn disagreed(&self, _: &str) {}

    fn rejected(&self, _: &str) {}
}

impl TemplateSource for Source {
    fn revision(&self) -> String {
        String::new()
    }

    fn describe(&self, _: &Group, _: &Machine, _: Timestamp) -> Result<Option<Description>, String> {
        self.calls.update(|calls| calls + 1);
        if self.is_broken { Err("it crashed".into()) } else { Ok(None) }
    }
}

impl Plugins for Source {
    fn refresh(&mut self, _: &Cluster) -> Vec<String> {
        Vec::new()
    }

    fn advisors(&self) -> Advisors<'_> {
        Advisors::default()
    }

    fn template_sources(&self, _: &Group) -> Vec<&dyn TemplateSource> {
        vec![self]
    }
}

#[test]
fn a_broken_source_is_asked_once_and_stops_only_a_group_that_it_has_never_declined() {
    for (has_declined, expected) in [(true, &["grow g 1"][..]), (false, &[])] {
        let mut rig = Rig::new(vec![group("g")]);
        rig.groups[0].machines.extend_from_within(..);
        if has_declined {
            rig.pass_with(&mut Source::default());
        }
        rig.add_pod("a", shape(100), None);
        let mut broken = Source { is_broken: true, ..Source::default() };
        rig.pass_with(&mut broken);
        assert_eq!(rig.calls, expected);
        assert_eq!(broken.calls.get(), 1);
    }
}
