//! Slow, lossy and mistaken clouds, odd objects, and what Cluster Autoscaler leaves behind.

use std::time::Duration;

use concertina_tests::{
    bed::Bed,
    clouds::Kind,
    fleet::{Fault, Pool},
    objects::*,
    process::*,
};
use serde_json::json;

fn sized(name: &str, size: u32) -> Pool {
    Pool::new(name).with(|pool| pool.size = size)
}

#[test]
fn a_node_that_aks_deletes_slowly_and_without_an_answer_takes_no_pod_meanwhile() {
    let bed = Bed::start(Kind::Aks, vec![sized("old", 1), Pool::new("new")]);
    bed.fleet.lock().delete_time = Duration::from_secs(85);
    bed.fleet.lock().fault = Some(Fault::LoseAnswer);
    let autoscaler = bed.run("");
    autoscaler.wait_log("could not terminate node");
    bed.fleet.lock().fault = None;
    wait("the node is gone", || {
        let nodes = bed.nodes();
        assert!(nodes.iter().all(|node| node["spec"]["unschedulable"] == true), "it was put back in service");
        nodes.is_empty()
    });
    autoscaler.wait_log("removed node");
    assert_eq!(bed.fleet.changes(), ["delete old"]);
}

#[test]
fn a_provider_whose_read_outlasts_the_lease_writes_nothing() {
    let bed = Bed::start(Kind::Aks, vec![Pool::new("general")]);
    let autoscaler = bed.run("");
    autoscaler.let_passes_go_by(2);
    bed.fleet.lock().fault = Some(Fault::Slow("agentPools/general", 5));
    bed.kube.create(App::new("web", "1").pod());
    wait("the provider reads the pool to grow it", || {
        bed.fleet.lock().requests.iter().any(|path| path.ends_with("agentPools/general"))
    });
    let taken = json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}});
    bed.kube.patch("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/concertina", taken);
    autoscaler.wait_log("the write was not sent");
    assert_eq!(bed.fleet.changes(), [""; 0]);
}

#[test]
fn a_drain_goes_on_while_the_cloud_is_slow_to_list() {
    let bed = Bed::start(Kind::Gke, vec![sized("old", 1), Pool::new("new")]);
    bed.kube.create(App::new("web", "100m").deployment(1));
    bed.wait_running("web", 1, "old");
    bed.fleet.change("new", |pool| (pool.min, pool.size) = (1, 1));
    bed.wait_for_nodes();
    let autoscaler = bed.run("--node-delete-delay-after-taint=3s");
    autoscaler.wait_log("removing node");
    bed.fleet.lock().fault = Some(Fault::Slow("", 12));
    bed.wait_running("web", 1, "new");
    assert!(bed.fleet.lock().faulted <= 3, "the drain waited for a whole listing");
}

#[test]
fn a_group_whose_launch_template_is_denied_keeps_its_options() {
    let option =
        ("k8s.io/cluster-autoscaler/node-template/autoscaling-options/scaledownunneededtime".into(), "24h".into());
    let bed = Bed::start(Kind::Aws, vec![sized("patient", 1).with(|pool| pool.tags.push(option)), sized("hasty", 1)]);
    bed.fleet.lock().fault = Some(Fault::Deny("DescribeLaunchTemplateVersions"));
    let autoscaler = bed.run("");
    autoscaler.wait_log("its disk size is a guess");
    bed.wait_size("hasty", 0);
    autoscaler.let_passes_go_by(6);
    assert_eq!(bed.fleet.changes(), ["delete hasty"]);
}

#[test]
fn a_warm_pool_is_listed_with_its_group_or_warned_of() {
    let bed = Bed::start(Kind::Aws, vec![Pool::new("general").with(|pool| pool.has_warm_pool = true)]);
    let snapshot = output(&mut bed.command("snapshot"));
    assert!(snapshot.contains("i-0warm") && !snapshot.contains("its warm pool"), "{snapshot}");
    bed.fleet.lock().fault = Some(Fault::Deny("DescribeWarmPool"));
    let (_, plan) = outcome(&mut bed.command("plan"));
    assert!(plan.contains("its warm pool will count as unready") && plan.contains("DescribeWarmPool"), "{plan}");
}

#[test]
fn a_node_whose_provider_id_is_listed_wrongly_is_kept_and_both_the_kit_and_the_doctor_say_so() {
    let bed = Bed::start(Kind::Gke, vec![Pool::new("general").with(|pool| pool.has_wrong_ids = true)]);
    let autoscaler = bed.run("--max-node-provision-time=4s");
    bed.kube.create(App::new("web", "1").deployment(1));
    bed.wait_running("web", 1, "general");
    autoscaler.wait_log("which matches no instance");
    autoscaler.let_passes_go_by(5);
    assert_eq!(bed.fleet.changes(), ["resize general 1"]);
    for command in ["doctor", "plugin test gke"] {
        let (code, report) = outcome(&mut bed.command(command));
        assert!(code == 1 && report.contains("no running instance of group general"), "{report}");
    }
}

#[test]
fn an_eks_group_in_mid_upgrade_grows_once_behind_a_start_up_taint_and_shrinks_only_afterwards() {
    let own = Pool::new("own").with(|pool| {
        (pool.managed, pool.is_upgrading, pool.startup_taint) = (true, true, Some("node.cilium.io/agent-not-ready"));
    });
    let bed = Bed::start(Kind::Aws, vec![Pool::new("another").with(|pool| pool.is_foreign = true), own]);
    let autoscaler = bed.run("");
    bed.kube.create(App::new("web", "1").deployment(1));
    bed.wait_running("web", 1, "own");
    bed.delete_deployment("web");
    autoscaler.let_passes_go_by(8);
    assert_eq!(bed.fleet.changes(), ["resize own 1"]);
    drop(autoscaler);

    bed.fleet.change("own", |pool| pool.is_upgrading = false);
    let _autoscaler = bed.run("");
    bed.wait_size("own", 0);
    bed.assert_clean();
}

#[test]
fn aks_loses_several_nodes_in_one_call_and_a_pool_whose_upgrade_was_aborted_is_left_alone() {
    let bed = Bed::start(Kind::Aks, vec![sized("idle", 3), Pool::new("aborted").with(|pool| pool.is_upgrading = true)]);
    bed.kube.create(App::new("web", "1").on("aborted").deployment(1));
    let _autoscaler = bed.run("");
    bed.wait_size("idle", 0);
    bed.assert_clean();
    let calls = bed.fleet.lock().requests.iter().filter(|path| path.ends_with("deleteMachines")).count();
    // One node may be ready a pass before the others.
    assert_eq!((calls <= 2, bed.fleet.changes()), (true, vec!["delete idle".to_owned(); 3]));
}

#[test]
fn a_tenants_odd_objects_stop_nothing() {
    const END_OF_TIME: &str = "9999-12-31T23:59:59Z";
    let bed = Bed::start(Kind::Aws, vec![Pool::new("general")]);
    let mut agent = App::new("agent", "10m").on("none").workload("DaemonSet", 0);
    agent["spec"]["template"]["metadata"]["creationTimestamp"] = END_OF_TIME.into();
    bed.kube.create(agent);
    let deep = (0..130).fold(json!({}), |inner, _| json!({"f:a": inner}));
    for (name, time, fields) in [("late", END_OF_TIME, json!({"f:a": {}})), ("deep", "2026-01-01T00:00:00Z", deep)] {
        let mut pod = App::new(name, "10m").spec("schedulerName", "none".into()).pod();
        let entry = json!({"manager": "tenant", "operation": "Update", "apiVersion": "v1", "time": time, "fieldsType": "FieldsV1", "fieldsV1": fields});
        pod["metadata"]["managedFields"] = json!([entry]);
        pod["metadata"]["namespace"] = "kube-public".into();
        bed.kube.create(pod);
    }
    let _autoscaler = bed.run("");
    bed.kube.create(App::new("web", "1").pod());
    bed.wait_size("general", 1);
    let snapshot = output(&mut bed.command("snapshot"));
    assert!(["default/agent", "kube-public/late", "kube-public/deep"].iter().all(|key| snapshot.contains(key)));
}

#[test]
fn what_cluster_autoscaler_left_on_a_node_is_lifted_and_its_node_limit_is_exported() {
    let bed = Bed::start(Kind::Aws, vec![sized("general", 1), Pool::new("other")]);
    bed.kube.create(App::new("web", "3").deployment(1));
    bed.wait_running("web", 1, "general");
    let taints = json!([
        {"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"},
        {"key": "DeletionCandidateOfClusterAutoscaler", "value": "1", "effect": "PreferNoSchedule"},
    ]);
    bed.kube.patch(
        &format!("/api/v1/nodes/{}", bed.node_of("general")),
        json!({"spec": {"taints": taints, "unschedulable": true}}),
    );
    for (flags, limit) in [("", 10.0), ("--max-nodes-total=7", 7.0)] {
        let mut autoscaler = bed.run(flags);
        bed.assert_clean();
        autoscaler.let_passes_go_by(2);
        assert_eq!(autoscaler.metric("cluster_autoscaler_max_nodes_count"), limit);
        assert!(autoscaler.metric("concertina_memory_bytes") > 100.0);
        assert!(autoscaler.process.stop());
    }
    assert_eq!(bed.fleet.changes(), [""; 0]);
}

#[test]
fn the_released_cluster_api_provider_takes_a_group_up_and_down() {
    // Under another name it describes no group, so a node must teach the template.
    let mut bed = Bed::start(Kind::ClusterApi, vec![sized("general", 1)]);
    let file = bed.plane.path("released.wasm");
    std::fs::write(&file, released_component("cluster-api", "cluster-old")).unwrap();
    let rule = json!({"apiGroup": "cluster.x-k8s.io", "resources": ["machinedeployments", "machinedeployments/scale", "machines"], "verbs": ["get", "list", "update", "patch"]});
    bed.config["plugins"] = json!([{"file": file, "grant": {"kubernetes": [rule]}}]);
    // That build patches a Machine, where today's updates it.
    for words in [
        "create clusterrole old --verb=patch --resource=machines.cluster.x-k8s.io",
        "create clusterrolebinding old --clusterrole=old --serviceaccount=kube-system:concertina",
    ] {
        assert!(bed.plane.run("kubectl", words).output().unwrap().status.success());
    }
    bed.kube.create(App::new("web", "3").deployment(2));
    let _autoscaler = bed.run("--cloud-provider=cluster-old");
    bed.wait_running("web", 2, "general");
    bed.delete_deployment("web");
    bed.wait_size("general", 0);
    bed.assert_clean();
}
