use concertina_tests::{
    bed::Bed,
    clouds::Kind,
    fleet::Pool,
    objects::*,
    process::{output, wait},
};
use serde_json::{Value, json};

pub const TO_SPOT: &str =
    "--on-demand-node-label=node-role.kubernetes.io/worker --spot-node-label=node-role.kubernetes.io/spot-worker";

/// A StatefulSet whose volume is in zone a runs on the on-demand node. The only spot node is in zone c.
pub fn kops_cluster() -> (Bed, Value) {
    let on_demand = Pool::new("on-demand").label("node-role.kubernetes.io/worker", "true").with(|pool| pool.size = 1);
    let spot = Pool::new("spot").label("node-role.kubernetes.io/spot-worker", "true");
    let bed = Bed::start(
        Kind::Aws,
        vec![on_demand, spot.with(|pool| (pool.zones, pool.min, pool.max, pool.size) = (vec!['a', 'b', 'c'], 1, 3, 1))],
    );
    let in_zone = json!({"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-east-1a"]}]});
    let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}}});
    bed.kube
        .create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": volume}));
    let claim =
        json!({"volumeName": "data", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    bed.kube.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "default"}, "spec": claim}));
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    bed.kube.create(App::new("db", "3").spec("volumes", volumes).workload("StatefulSet", 1));
    let pod = bed.wait_running("db", 1, "on-demand").remove(0);
    (bed, pod)
}

#[test]
fn pods_move_to_a_three_zone_spot_group_only_once_it_has_a_node_in_their_zone() {
    let (bed, pod) = kops_cluster();
    let is_untouched = || bed.pods("db").first().is_some_and(|now| now["metadata"]["uid"] == pod["metadata"]["uid"]);
    bed.fleet.change("spot", |pool| pool.out_of_stock = true);
    let autoscaler = bed.run(&format!("{TO_SPOT} --initial-node-group-backoff-duration=12s"));
    bed.wait_event(&bed.node_of("on-demand"), "MoveAbandoned", "InsufficientInstanceCapacity");
    bed.wait_size("spot", 1);
    assert!(is_untouched());
    assert_eq!(bed.fleet.changes(), ["resize spot 3", "resize spot 1"]);

    bed.set_boot_time(1000);
    bed.fleet.change("spot", |pool| pool.out_of_stock = false);
    bed.wait_size("spot", 3);
    autoscaler.let_passes_go_by(5);
    assert!(is_untouched(), "it was evicted before its new node was Ready");
    bed.set_boot_time(0);
    bed.wait_running("db", 1, "spot");
    bed.wait_size("on-demand", 0);
    bed.wait_size("spot", 1);
    bed.assert_clean();
    assert_eq!(bed.fleet.pool("spot").machines[0].zone, 'a');
}

/// System pods sit beside a notebook on the user node. When the notebook ends, the pool returns to zero.
pub fn jupyterhub(kind: Kind) {
    let tainted = |name| Pool::new(name).taint("hub.jupyter.org/dedicated");
    let bed = Bed::start(kind, vec![Pool::new("general"), tainted("user"), tainted("worker")]);
    let autoscaler = bed.run("--blocking-system-pod-distruption-timeout=2s");
    let notebook = bed.kube.create(App::new("notebook", "2").on("user").tolerating("hub.jupyter.org/dedicated").pod());
    bed.wait_running("notebook", 1, "user");
    let system = |name| App::new(name, "100m").system().tolerating("hub.jupyter.org/dedicated");
    bed.kube.create(system("coredns").label("k8s-app", "kube-dns").deployment(2));
    bed.kube.create(system("metrics-server").spec("volumes", json!([{"name": "tmp", "emptyDir": {}}])).deployment(1));
    bed.wait_running("coredns", 2, "user");
    bed.wait_running("metrics-server", 1, "user");
    bed.kube.create(App::new("hub", "2500m").deployment(1));
    bed.wait_running("hub", 1, "general");

    bed.kube.delete(&path_of(&notebook));
    wait("the user pool is at zero", || {
        assert!(bed.pods("coredns").iter().any(|pod| pod["status"]["phase"] == "Running"), "cluster DNS was down");
        bed.fleet.pool("user").size == 0
    });
    bed.wait_running("coredns", 2, "general");
    bed.wait_running("metrics-server", 1, "general");
    bed.assert_clean();
    assert_eq!(bed.fleet.changes(), ["resize user 1", "resize general 1", "delete user"]);
    assert_eq!(autoscaler.metric("cluster_autoscaler_evicted_pods_total"), 3.0);
}

#[test]
fn system_pods_do_not_hold_a_user_node_on_aws() {
    jupyterhub(Kind::Aws);
}

#[test]
fn a_budget_holds_a_node_until_a_forced_window() {
    let pools = vec![Pool::new("dev").with(|pool| pool.size = 1), Pool::new("prod").with(|pool| pool.min = 1)];
    let mut bed = Bed::with_values(Kind::Aws, pools, "--set rbac.forcedWindows=true");
    let app = App::new("db", "100m");
    bed.kube.create(app.deployment(1));
    bed.kube.create(app.budget(0));
    let pod = bed.wait_running("db", 1, "dev").remove(0);
    bed.fleet.change("prod", |pool| pool.size = 1);
    bed.wait_for_nodes();
    let mut autoscaler = bed.run("");
    autoscaler.let_passes_go_by(6);
    let explained = output(&mut bed.command(&format!("explain node {}", bed.node_of("dev"))));
    assert!(
        explained.contains("DisruptionBudget") && explained.contains("loosen PodDisruptionBudget default/db"),
        "{explained}"
    );
    assert_eq!(bed.fleet.changes(), [""; 0]);
    assert!(autoscaler.process.stop());

    let at = |hours: i64| format!("0 {} * * *", (jiff::Timestamp::now().as_second() / 3600 + hours) % 24);
    bed.config["schedules"] = json!([{"name": "nights", "groups": ["dev*"], "start": at(-1), "end": at(2), "timeZone": "UTC", "maxSize": 0, "force": true}]);
    let _autoscaler = bed.run("");
    bed.wait_event(name_of(&pod), "ScaleDown", "forced by schedule nights");
    bed.wait_size("dev", 0);
    bed.wait_running("db", 1, "prod");
    bed.kube.create(App::new("late", "100m").on("dev").deployment(1));
    assert!(bed.wait_reason("late", "LimitReached")["message"].as_str().unwrap().contains("nights"));
    bed.assert_clean();
}

#[test]
fn a_drain_waits_for_a_budget_between_replicas_and_rolls_back_when_it_cannot_finish() {
    let bed = Bed::start(Kind::Aws, vec![Pool::new("old").with(|pool| pool.size = 1), Pool::new("new")]);
    let app = App::new("web", "100m");
    bed.kube.create(app.deployment(3));
    bed.kube.create(app.budget(1));
    bed.wait_running("web", 3, "old");
    bed.fleet.change("new", |pool| (pool.min, pool.size) = (1, 1));
    bed.wait_for_nodes();
    let node = bed.node_of("old");
    let _autoscaler =
        bed.run("--max-pod-eviction-time=6s --unremovable-node-recheck-timeout=3s --node-delete-delay-after-taint=3s");
    let allow = |count: u32| {
        bed.kube.patch(
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web",
            json!({"spec": {"maxUnavailable": count}}),
        )
    };
    bed.wait_event(&node, "ScaleDown", "marked the node");
    allow(0);
    bed.wait_event(&node, "ScaleDownFailed", "disruption budget");
    bed.assert_clean();
    allow(1);
    bed.wait_running("web", 3, "new");
    bed.wait_size("old", 0);
    bed.assert_clean();
}
