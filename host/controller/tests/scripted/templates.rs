use std::{cell::Cell, sync::Arc};

use concertina_controller::{Plugins, UnloadedPlugin};
use concertina_core::{
    model::*,
    policy::{Advisor, Advisors, Mode, TemplateSource},
    time::Timestamp,
};

use crate::rig::{Rig, group, shape, underused};

/// Buys a node for the pod, lets `arrive` bring it, and returns the warnings once no second node has been bought.
fn wasted(mut rig: Rig, pod: Shape, arrive: impl Fn(&mut Rig)) -> String {
    rig.add_pod("a", pod, None);
    rig.pass();
    arrive(&mut rig);
    let plan = rig.run_minutes(60).plan;
    assert_eq!(rig.calls, ["grow g 1", "delete n"]);
    plan.warning_texts().concat()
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
fn a_node_that_never_gets_its_storage_driver_is_bought_twice() {
    let (mut rig, pod) = with_a_volume();
    rig.add_pod("a", pod, None);
    let said = boot_for(&mut rig, 60, |_| {}).concat();
    assert_eq!(purchases(&rig), 2);
    assert!(said.contains(&format!("has no label {CSI_ZONE}")), "{said}");
}

fn purchases(rig: &Rig) -> usize {
    rig.calls.iter().filter(|call| call.starts_with("grow")).count()
}

/// Each node that is bought joins, as `spoil` leaves it, and takes the pod if it can. Returns the last warnings.
fn boot_for(rig: &mut Rig, minutes: u32, spoil: impl Fn(&mut Node)) -> Vec<String> {
    for _ in 0..minutes {
        for fitting in rig.run_minutes(1).plan.pods.iter().filter(|pod| &*pod.reason == "FitsExistingNode") {
            rig.pod("a").node = fitting.node.as_ref().map(Sym::from);
        }
        rig.collect_nodes();
        if rig.groups[0].unfilled() > 0 {
            let name = format!("n{}", purchases(rig));
            spoil(rig.join(&name));
        }
    }
    rig.pass().plan.warning_texts()
}

const GPU: &str = "nvidia.com/gpu";
const BAD_BOOTS: [fn(&mut Node); 2] = [
    |node| node.allocatable.set(GPU, 0),
    |node| node.taints.push(Taint::new("example.com/bootstrap", "", Effect::NoSchedule)),
];

fn with_a_gpu_pod() -> Rig {
    let mut rig = Rig::new(vec![group("g")]);
    rig.groups[0].machines[0].capacity.set(GPU, 1);
    let mut pod = shape(100);
    pod.requests.set(GPU, 1);
    rig.add_pod("a", pod, None);
    rig
}

#[test]
fn one_bad_boot_costs_a_back_off_and_not_the_group() {
    for spoil in BAD_BOOTS {
        let mut rig = with_a_gpu_pod();
        boot_for(&mut rig, 1, spoil);
        boot_for(&mut rig, 45, |_| {});
        assert_eq!((purchases(&rig), rig.cluster.nodes.len()), (2, 1), "{:?}", rig.calls);
        assert_eq!(rig.pod("a").node.as_deref(), Some("n2"));
    }
}

#[test]
fn a_taint_outlasts_zero_only_if_a_second_node_had_it_or_a_workload_ran_under_it() {
    for (nodes, has_workload, is_kept) in [(1, false, false), (2, false, true), (1, true, true)] {
        let mut rig = Rig::new(vec![group("g")]);
        for name in (0..nodes).map(|n| format!("n{n}")) {
            BAD_BOOTS[1](rig.join(&name));
            if has_workload {
                rig.add_pod("tolerant", shape(100), Some(&name));
            }
            rig.run_minutes(1);
            rig.cluster.pods.clear();
            rig.run_minutes(20);
            rig.collect_nodes();
            rig.run_minutes(1);
        }
        rig.add_pod("a", shape(100), None);
        rig.run_minutes(1);
        assert_eq!((rig.cluster.nodes.len(), purchases(&rig)), (0, usize::from(!is_kept)), "{nodes} {has_workload}");
    }
}

#[test]
fn a_correction_ends_by_itself_or_when_it_is_forgotten() {
    for (spoil, is_forgotten) in BAD_BOOTS.into_iter().flat_map(|spoil| [(spoil, true), (spoil, false)]) {
        let mut rig = with_a_gpu_pod();
        assert!(boot_for(&mut rig, 60, spoil).concat().contains("concertina forget"));
        assert_eq!((purchases(&rig), &*rig.pass().plan.pods[0].reason), (2, "NoMatchingGroup"));
        if is_forgotten {
            let asked = ConfigMap { forget: [("g".into(), rig.now)].into(), ..ConfigMap::default() };
            rig.cluster.config_maps.insert("kube-system/concertina-memory".into(), Arc::new(asked));
        }
        boot_for(&mut rig, if is_forgotten { 3 } else { 60 }, |_| {});
        assert_eq!((purchases(&rig), rig.pod("a").node.as_deref()), (3, Some("n3")));
    }
}

#[test]
fn what_nodes_taught_outlasts_a_template_that_cannot_be_read() {
    let mut rig = Rig::new(vec![Group { launch_config: "v1".into(), ..group("g") }]);
    rig.join("n").labels.set("team".into(), "ml".into());
    rig.run_minutes(12);
    rig.collect_nodes();
    let readable = rig.groups[0].clone();
    rig.groups[0] = Group { machines: vec![], launch_config: String::new(), ..readable.clone() };
    rig.run_minutes(1);
    rig.groups[0] = readable;
    let mut pod = shape(100);
    pod.node_rules.selector.set("team".into(), "ml".into());
    rig.add_pod("a", pod, None);
    rig.pass();
    assert_eq!(rig.calls, ["delete n", "grow g 1"]);
}

#[test]
fn a_node_whose_storage_driver_is_starting_is_still_coming() {
    let (mut rig, pod) = with_a_volume();
    rig.add_pod("a", pod, None);
    rig.pass();
    rig.join("n");
    assert_eq!(&*rig.pass().plan.pods[0].reason, "WaitingForNode");
}

/// Until it is broken, it gives a group's tags as its options, and says "not mine" of a group that has none.
#[derive(Default)]
struct Source {
    is_broken: bool,
    is_unloaded: bool,
    calls: Cell<u32>,
}

impl Advisor for Source {
    fn name(&self) -> &str {
        "source"
    }

    fn mode(&self) -> Mode {
        Mode::Advise
    }
}

impl TemplateSource for Source {
    fn revision(&self, _: Timestamp) -> String {
        String::new()
    }

    fn describe(&self, group: &Group, _: &Machine, _: Timestamp) -> Result<Option<Description>, String> {
        self.calls.update(|calls| calls + 1);
        let taints = Some(vec![Taint::new("dedicated", "", Effect::PreferNoSchedule)]);
        let said =
            Description { source: "source".into(), options: group.tags.clone(), taints, ..Description::default() };
        if self.is_broken { Err("it crashed".into()) } else { Ok((!group.tags.is_empty()).then_some(said)) }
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
        if self.is_unloaded { vec![] } else { vec![self] }
    }

    fn unloaded(&self) -> Vec<UnloadedPlugin> {
        Vec::from_iter(self.is_unloaded.then(|| UnloadedPlugin { origin: "its image".into(), is_configured: true }))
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

#[test]
fn no_node_goes_on_the_default_options_while_its_groups_own_cannot_be_read() {
    for has_answered in [true, false] {
        for (is_broken, is_unloaded, loses_machines) in
            [(true, false, false), (false, true, false), (false, false, true)]
        {
            let mut rig = underused(&["n"], &shape(100));
            rig.groups[0].tags.insert("scaledownunneededtime".into(), "24h".into());
            if has_answered {
                rig.pass_with(&mut Source::default());
            }
            rig.groups[0].machines.truncate(usize::from(!loses_machines));
            rig.passes(6 * 60, &mut Source { is_broken, is_unloaded, ..Source::default() });
            assert_eq!(rig.calls, [""; 0], "{:?}", (has_answered, is_broken, is_unloaded));
        }
    }
}

#[test]
fn a_source_that_did_not_load_keeps_its_last_good_answer() {
    let mut rig = Rig::new(vec![group("g")]);
    rig.groups[0].tags.insert("scaledownunneededtime".into(), "24h".into());
    rig.pass_with(&mut Source::default());
    for _restart in 0..2 {
        let plan = rig.pass_with(&mut Source { is_unloaded: true, ..Source::default() }).plan;
        assert_eq!(plan.templates["g"].node().taints.len(), 1);
        assert!(plan.warning_texts().concat().contains("its last good answer stands"));
    }
}

fn described(rig: &mut Rig, said: Description) {
    rig.groups[0].machines[0].descriptions = vec![said];
}

#[test]
fn nodes_overrule_what_was_stated_when_they_ran_and_not_what_is_stated_later() {
    let claim = |value: &str| Description {
        labels: [("team", value)].into_iter().collect(),
        taints: Some(vec![Taint::new(value, "", Effect::NoSchedule)]),
        ..Description::default()
    };
    let mut rig = Rig::new(vec![group("g")]);
    described(&mut rig, claim("stale"));
    rig.join("n");
    rig.node("n").labels.set("team".into(), "true".into());
    rig.node("n").taints.clear();
    let next_node = |rig: &mut Rig| {
        let node = rig.run_minutes(30).plan.templates["g"].node().clone();
        (node.labels.value("team").unwrap().to_owned(), node.taints.len())
    };
    assert_eq!(next_node(&mut rig), ("true".into(), 0));
    assert_eq!(rig.groups[0].target, 0);
    described(&mut rig, claim("new"));
    assert_eq!(next_node(&mut rig), ("new".into(), 1));
}

#[test]
fn a_new_launch_configuration_keeps_the_labels_that_nodes_showed_and_drops_their_taints() {
    let mut rig = Rig::new(vec![group("g")]);
    rig.groups[0].launch_config = "1".into();
    rig.join("n");
    rig.node("n").labels.set("team".into(), "ml".into());
    rig.node("n").taints.push(Taint::new("old", "", Effect::NoSchedule));
    rig.run_minutes(30);
    rig.groups[0].launch_config = "2".into();
    let node = rig.run_minutes(1).plan.templates["g"].node().clone();
    assert_eq!((node.labels.value("team"), node.taints.len(), rig.groups[0].target), (Some("ml"), 0, 0));
}

#[test]
fn a_local_disk_that_a_new_node_lacks_buys_no_second_node() {
    let mut rig = Rig::new(vec![group("g")]);
    rig.join("old").created -= concertina_core::time::Duration::from_hours(9);
    rig.node("old").pinned_by = Some("a pin".into());
    let host = NodeTerm { labels: vec![Requirement::equals(HOSTNAME, "old")], ..NodeTerm::default() };
    let volume = Volume { node_affinity: Some(NodeSelector(vec![host])), class: "local".into(), ..Volume::default() };
    rig.cluster.volumes.insert("taken".into(), Arc::new(volume));
    let class = StorageClass { waits_for_consumer: true, ..StorageClass::default() };
    rig.cluster.storage_classes.insert("local".into(), Arc::new(class));
    rig.cluster.claims.insert("default/data".into(), Arc::new(Claim { class: "local".into(), ..Claim::default() }));
    rig.add_pod("a", Shape { claims: vec![ClaimUse { name: "data".into(), ephemeral: false }], ..shape(100) }, None);
    boot_for(&mut rig, 180, |_| {});
    assert_eq!(rig.calls, ["grow g 2", "delete n1"]);
}
