//! Cluster API's custom resources on the real API server, and a stand-in for its controllers.

use serde_json::{Value, json};

use crate::{
    control_plane::Kube,
    fleet::{Fleet, Pool},
    objects::name_of,
    process::{Repeater, until},
};

const BASE: &str = "/apis/cluster.x-k8s.io/v1beta1/namespaces/default";

fn object(kind: &str, metadata: Value, spec: Value) -> Value {
    let mut object =
        json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec});
    object["metadata"]["namespace"] = "default".into();
    object
}

pub fn start(fleet: &Fleet, kube: &Kube) -> Repeater {
    let scale = json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
    for (kind, plural, subresources) in
        [("MachineDeployment", "machinedeployments", scale), ("Machine", "machines", json!({}))]
    {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": "v1beta1", "served": true, "storage": true, "schema": schema, "subresources": subresources});
        let spec = json!({"group": "cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        kube.create(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.cluster.x-k8s.io")}, "spec": spec}));
        until("the resource is served", || kube.try_list(&format!("{BASE}/{plural}")).ok());
    }
    for pool in fleet.lock().pools.iter() {
        let annotations = json!({
            "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": pool.min.to_string(),
            "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": pool.max.to_string(),
            "capacity.cluster-autoscaler.kubernetes.io/cpu": "3920m",
            "capacity.cluster-autoscaler.kubernetes.io/memory": "14600Mi",
            "capacity.cluster-autoscaler.kubernetes.io/labels": pool.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
        });
        kube.create(object(
            "MachineDeployment",
            json!({"name": pool.name, "annotations": annotations}),
            json!({"replicas": pool.size}),
        ));
    }
    let (fleet, kube) = (fleet.clone(), kube.clone());
    Repeater::start(move || {
        let pools = fleet.lock().pools.clone();
        pools.iter().for_each(|pool| drop(reconcile(&kube, &fleet, pool)));
    })
}

/// Like a MachineSet, it deletes marked Machines first.
fn reconcile(kube: &Kube, fleet: &Fleet, pool: &Pool) -> Result<(), String> {
    let name = &pool.name;
    let replicas = kube.call("GET", &format!("{BASE}/machinedeployments/{name}"), &Value::Null)?["spec"]["replicas"]
        .as_u64()
        .unwrap() as u32;
    let machines =
        kube.try_list(&format!("{BASE}/machines?labelSelector=cluster.x-k8s.io/deployment-name%3D{name}"))?;
    let marked = machines
        .iter()
        .filter(|machine| !machine["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_null());
    marked
        .take(pool.size.saturating_sub(replicas) as usize)
        .for_each(|machine| _ = fleet.lock().delete(name_of(machine)));
    if fleet.pool(name).size != replicas {
        fleet.lock().resize(name, replicas);
    }

    let pool = fleet.pool(name);
    let machine = |id: &str, spec| {
        object("Machine", json!({"name": id, "labels": {"cluster.x-k8s.io/deployment-name": name}}), spec)
    };
    let mut wanted: Vec<Value> =
        pool.machines.iter().map(|vm| machine(&vm.id, json!({"providerID": format!("test://{}", vm.id)}))).collect();
    for number in 0..pool.unfilled() {
        let mut failed = machine(&format!("{name}-unfilled-{number}"), json!({}));
        failed["status"] = json!({"phase": "Failed", "failureReason": "InsufficientResources", "failureMessage": "there is no capacity"});
        wanted.push(failed);
    }
    for gone in machines.iter().filter(|machine| wanted.iter().all(|other| name_of(other) != name_of(machine))) {
        kube.call("DELETE", &format!("{BASE}/machines/{}", name_of(gone)), &Value::Null)?;
    }
    wanted
        .iter()
        .filter(|new| machines.iter().all(|other| name_of(other) != name_of(new)))
        .try_for_each(|new| kube.try_create(new).map(drop))
}
