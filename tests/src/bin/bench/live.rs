//! `run` against a real API server and scheduler that hold a large, settled cluster.

use std::time::{Duration, Instant};

use concertina_tests::{
    clouds::Kind,
    control_plane::ControlPlane,
    fleet::{Fleet, Pool},
    kubelet,
    objects::{App, name_of},
    process::{Process, built_plugin, concertina, free_port, output, until, wait},
};
use serde_json::{Value, json};

use crate::{median, usage};

const POOLS: u32 = 10;
const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 20;
const IDLE: Duration = Duration::from_secs(60);
const SCAN_INTERVAL: Duration = Duration::from_secs(10);

/// With the environment, probe and annotations that make a real pod large.
fn running_pod(number: usize, node: &str) -> Value {
    let app = format!("app-{}", number / REPLICAS);
    let mut pod = App::new(&app, "100m").label("pod-template-hash", "7c5c886447").label("team", "shop").pod();
    pod["metadata"]["name"] = format!("{app}-7c5c886447-{number}").into();
    pod["metadata"]["annotations"] = json!({"example.com/note": "n".repeat(200)});
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true}]);
    pod["spec"]["nodeName"] = node.into();
    let container = &mut pod["spec"]["containers"][0];
    container["env"] = (0..10).map(|at| json!({"name": format!("SETTING_{at}"), "value": "v".repeat(30)})).collect();
    container["readinessProbe"] = json!({"httpGet": {"path": "/ready", "port": 8080}});
    pod
}

pub fn run() {
    for nodes in [100, 1000] {
        measure(nodes);
    }
}

fn measure(node_count: u32) {
    let pool =
        |index| Pool::new(&format!("pool{index}")).with(|pool| (pool.size, pool.max) = (node_count / POOLS, 500));
    let (plane, fleet) = (ControlPlane::start_bare(), Fleet::new((0..POOLS).map(pool).collect()));
    let (kube, cloud) = (&plane.kube, Kind::Aws.start(&fleet, &plane.path(""), None));
    let pools = fleet.lock().pools.clone();
    let nodes: Vec<Value> = pools
        .iter()
        .flat_map(|pool| pool.machines.iter().map(|machine| kubelet::node(pool, machine, Kind::Aws)))
        .collect();
    let pods: Vec<Value> = (0..nodes.len() * PODS_PER_NODE)
        .map(|number| running_pod(number, name_of(&nodes[number % nodes.len()])))
        .collect();
    kube.create_all(&nodes);
    kube.create_all(&pods);
    let _scheduler = plane.start_scheduler(json!({}), 0);

    let mut command = concertina();
    cloud.point(command.env("XDG_CACHE_HOME", plane.path("cache")));
    command.args(["run", "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled"]);
    command.args(["--address", "--status-address"].map(|flag| format!("{flag}=127.0.0.1:{}", free_port())));
    let autoscaler = Process::start(command.arg("--kubeconfig").arg(plane.path("admin")), plane.path("concertina.log"));
    let status = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";
    wait("the first pass is done", || kube.call("GET", status, &Value::Null).is_ok());
    std::thread::sleep(SCAN_INTERVAL);

    let used = || (usage::cpu_time(autoscaler.id()), fleet.lock().requests.len());
    let before = used();
    std::thread::sleep(IDLE);
    let after = used();
    let delays: Vec<f64> = pools.iter().take(7).map(|pool| time_to_cloud_call(&plane, &fleet, &pool.name)).collect();
    println!(
        "{node_count} nodes, {} pods: peak {:.0} MB; idle {:.2}% of a core and {} cloud calls a minute; pod to cloud call: median {:.2} s, longest {:.2} s",
        pods.len(),
        usage::peak_memory(autoscaler.id()),
        (after.0 - before.0).div_duration_f64(IDLE) * 100.0,
        after.1 - before.1,
        median(delays.clone()),
        delays.into_iter().fold(0.0, f64::max),
    );

    let settings = plane.write("settings.yaml", "url: https://example.com/quota");
    let manifest =
        output(concertina().args(["plugin", "configmap", &built_plugin("quota-form"), "--settings", &settings]));
    output(&mut plane.run("kubectl", &format!("create -f {}", plane.write("plugin.yaml", &manifest))));
    let created = Instant::now();
    wait("the plugin is compiled", || autoscaler.log().contains("ConfigMap quota-form: plugin"));
    println!("    a plugin's ConfigMap takes effect in {:.1?}", created.elapsed());
}

/// In seconds from the pod's creation, so the scheduler's refusal is counted too.
fn time_to_cloud_call(plane: &ControlPlane, fleet: &Fleet, pool: &str) -> f64 {
    std::thread::sleep(Duration::from_millis(3700));
    let created = Instant::now();
    plane.kube.create(App::new(pool, "3500m").on(pool).pod());
    let is_asked = |(change, _): &&(String, Instant)| change.starts_with(&format!("resize {pool} "));
    let asked = until("the pool is grown", || fleet.lock().changes.iter().find(is_asked).map(|(_, at)| *at));
    (asked - created).as_secs_f64()
}
