//! The real loop on random clusters under random faults.
//!
//! `CONCERTINA_SEEDS=FROM..TO` picks the seeds of the week-long run.

use std::sync::Arc;

use concertina_controller::{Action, NoPlugins, Options};
use concertina_core::{
    memory::LONG_REST,
    model::*,
    settings::{Settings, SpotLabels},
    time::{Duration, Timestamp, after},
};
use concertina_simulator::{
    Conditions, Job, Lifetime, Outcome, Scenario, jobs_from_csv, sample_group, sample_scenario, simulate,
};

/// After the last arrival and fault. Every timer ends well inside it, and its last hour must be still.
const CALM: Duration = LONG_REST.saturating_add(Duration::from_hours(6));

fn random_groups(rng: &mut fastrand::Rng) -> Vec<Group> {
    let mut groups = vec![
        sample_group("demand-large", (8, 32, 0), 0.38, &["a"], 30),
        sample_group("demand-small", (4, 16, 0), 0.2, &["b"], rng.u32(1..6)),
        sample_group("spot", (4, 16, 0), 0.07, &["a", "b", "c"][..rng.usize(1..4)], rng.u32(1..9)),
    ];
    for group in &mut groups {
        group.machines[0].labels.set(group.name.split('-').next().unwrap().into(), "true".into());
    }
    let min = rng.u32(..2);
    (groups[1].target, groups[1].cloud_min) = (min, min);
    groups
}

fn random_job(rng: &mut fastrand::Rng, index: usize, busy: Duration) -> Job {
    let name = format!("app{index}");
    let own = PodQuery {
        selector: Some(Selector(vec![Requirement::equals("app", &name)])),
        namespaces: vec!["default".into()],
        namespace_selector: None,
    };
    let mut shape = Shape {
        namespace: "default".into(),
        labels: [("app", &name)].into_iter().collect(),
        owner: Some(Owner { kind: "ReplicaSet".into(), name: name.as_str().into() }),
        requests: [("cpu", rng.i64(1..14) * 200), ("memory", rng.i64(1..6) << 30)].into_iter().collect(),
        grace_seconds: 30,
        ..Shape::default()
    };
    match rng.u32(..10) {
        0 => shape.safe_to_evict = Some(SafeToEvict::No),
        1 => shape.owner = None,
        2 => shape.anti_affinity.push(AffinityTerm { pods: own, topology_key: HOSTNAME.into() }),
        3 => shape.node_rules.selector.set(ZONE.into(), "a".into()),
        4 => shape.node_rules.selector.set("demand".into(), "true".into()),
        _ => {}
    }
    let arrives = Duration::from_secs(rng.i64(0..busy.as_secs()));
    // The first few never end, and are the steady workload of the calm hours.
    let time =
        if index < 3 { Duration::from_hours(9000) } else { Duration::from_mins(rng.i64(5..240)).min(busy - arrives) };
    Job {
        name,
        shape: shape.into(),
        replicas: rng.u32(1..5),
        arrives,
        lifetime: Lifetime::Service(time),
        max_unavailable: (rng.u32(..3) == 0).then(|| rng.u32(..2)),
    }
}

fn options(settings: Settings, seed: u64) -> Options {
    let scan_interval = Duration::from_secs(20);
    Options { settings, selection: Default::default(), scan_interval, dry_run: false, seed, own_pod: None }
}

fn check(seed: u64, busy: Duration, jobs: usize) -> Outcome {
    let (mut rng, start) = (fastrand::Rng::with_seed(seed), Timestamp::from_second(1_800_000_000).unwrap());
    let mut snapshot = Snapshot { groups: random_groups(&mut rng), ..Snapshot::default() };
    let agent = Shape {
        namespace: "kube-system".into(),
        role: Role::Daemon,
        requests: [("cpu", 100)].into_iter().collect(),
        ..Shape::default()
    };
    snapshot.cluster.daemon_sets.insert("kube-system/agent".into(), Arc::new(agent.into()));
    let scenario = Scenario {
        snapshot,
        start,
        length: busy + CALM,
        jobs: (0..jobs).map(|index| random_job(&mut rng, index, busy)).collect(),
        conditions: Conditions {
            faults: Some((Duration::from_mins(5), after(start, busy))),
            check_evictions: true,
            ..Conditions::default()
        },
    };
    let mut settings = Settings::default();
    settings.moves.consolidate = rng.bool();
    settings.moves.to_spot = rng.bool().then(|| SpotLabels {
        on_demand: Requirement::equals("demand", "true"),
        spot: Requirement::equals("spot", "true"),
    });
    settings.drain.max_drains = rng.usize(1..4);

    let outcome = simulate(&scenario, &options(settings, seed), &mut NoPlugins, &mut |_| {});
    let story: Vec<String> =
        outcome.timeline.iter().rev().take(25).rev().map(|(time, action)| format!("{time:#}: {action}")).collect();
    let context = format!("seed {seed}\n{}", story.join("\n"));
    assert_eq!(outcome.violations, [""; 0], "{context}");
    assert_eq!(outcome.pods_pending, 0, "{context}");
    assert!(
        outcome.timeline.last().is_some_and(|(time, _)| *time < scenario.length - Duration::from_hours(1)),
        "it never stops changing: {context}"
    );
    let cluster = &outcome.last_cluster;
    assert!(
        cluster.nodes.values().all(|node| node.marks == Marks::default() && node.taints.is_empty()),
        "a taint is left: {context}"
    );
    let is_used = |node: &Node| {
        cluster.pods.values().any(|pod| pod.shape.role == Role::Workload && pod.node.as_ref() == Some(&node.name))
    };
    let idle = cluster.nodes.values().filter(|node| !is_used(node)).count() as u32;
    assert!(idle <= scenario.snapshot.groups[1].cloud_min, "{idle} nodes are idle: {context}");
    outcome
}

#[test]
fn many_short_runs_keep_the_invariants() {
    let evictions: u32 = (0..60).map(|seed| check(seed, Duration::from_hours(4), 14).evictions).sum();

    assert!(evictions > 100, "with {evictions} evictions, drains are hardly tested");
}

#[test]
fn a_week_with_a_fault_every_few_minutes_keeps_the_invariants() {
    let seeds = std::env::var("CONCERTINA_SEEDS").unwrap_or("0..2".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let (from, to): (u64, u64) = (from.parse().unwrap(), to.parse().unwrap());
    let threads = std::thread::available_parallelism().unwrap().get();
    let fails = |seed: &u64| std::panic::catch_unwind(|| check(*seed, Duration::from_hours(24 * 7), 100)).is_err();
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let share = |first| scope.spawn(move || (first..to).step_by(threads).filter(fails).collect::<Vec<_>>());
        let shares: Vec<_> = (from..to).take(threads).map(share).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "seeds {failed:?} fail");
}

#[test]
fn nothing_more_is_bought_while_the_nodes_for_a_burst_are_booting() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let zones = &["a", "b"][..rng.usize(1..3)];
        let groups = [("small", (4, 8, 0), 0.15), ("lean", (16, 24, 0), 0.6), ("roomy", (8, 64, 0), 0.5)];
        let groups = groups.map(|(name, size, price)| sample_group(name, size, price, zones, rng.u32(3..40))).into();
        let row = |index| {
            let selector = if index == 0 { format!("{ZONE}=a") } else { String::new() };
            format!("job{index},1h,{},{}m,{}Gi,{selector}\n", rng.u32(1..20), rng.u32(2..35) * 100, rng.u32(1..12))
        };
        let scenario = Scenario {
            snapshot: Snapshot { groups, ..Snapshot::default() },
            start: Timestamp::from_second(1_800_000_000).unwrap(),
            length: Duration::from_secs(80),
            jobs: jobs_from_csv(&format!(
                "name,duration,replicas,cpu,memory,nodeSelector\n{}",
                (0..12).map(row).collect::<String>()
            ))
            .unwrap(),
            conditions: Conditions::default(),
        };
        let timeline = simulate(&scenario, &options(Settings::default(), seed), &mut NoPlugins, &mut |_| {}).timeline;
        assert!(timeline.iter().all(|(time, _)| *time == timeline[0].0), "seed {seed}: {timeline:#?}");
        assert!(!timeline.is_empty());
    }
}

#[test]
fn a_node_in_mid_removal_takes_pods_again_while_its_cloud_cannot_be_read() {
    let (mut scenario, mut settings) = (sample_scenario().unwrap(), Settings::default());
    // A listing must fail before terminate is sent; after that, the taint stays.
    settings.drain.delay_after_taint = Duration::from_mins(1);
    let first = |scenario: &Scenario, is_it: fn(&Action) -> bool| {
        let timeline = simulate(scenario, &options(settings.clone(), 0), &mut NoPlugins, &mut |_| {}).timeline;
        after(scenario.start, timeline.iter().find(|(_, action)| is_it(action)).unwrap().0)
    };
    let tainted = first(&scenario, |action| matches!(action, Action::RemovalStarted { .. }));
    scenario.conditions.cloud_outage = after(tainted, Duration::from_secs(1))..after(tainted, Duration::from_hours(1));
    let released = first(&scenario, |action| matches!(action, Action::Released { .. }));
    assert!(released.duration_since(tainted) < Duration::from_mins(5));
    assert!(
        first(&scenario, |action| matches!(action, Action::Terminated { .. })) >= scenario.conditions.cloud_outage.end
    );
}
