//! The output of gcloud.

use concertina_sdk::{Value, provider::NodeGroup};

use crate::{
    group::{migs, node_group},
    items,
    node::POOL_LABEL,
    text,
};

const MANAGER: &str = "compute#instanceGroupManager";
const MACHINE_TYPE: &str = "compute#machineType";

pub fn recognises(document: &Value) -> bool {
    document["nodePools"].is_array() || document["kind"] == MANAGER || document["kind"] == MACHINE_TYPE
}

pub fn read(documents: &[Value], discovery: &[String]) -> Result<Vec<NodeGroup>, String> {
    let cluster = documents.iter().rfind(|document| document["nodePools"].is_array());
    let cluster = cluster.ok_or("add the output of `gcloud container clusters describe --format=json`")?;
    if documents.iter().any(|other| other["nodePools"].is_array() && other["name"] != cluster["name"]) {
        return Err("they describe several clusters; keep one".into());
    }
    let mut groups = Vec::new();
    for (pool, mig) in items(&cluster["nodePools"]).iter().flat_map(|pool| migs(pool).map(move |mig| (pool, mig))) {
        let manager = documents.iter().rfind(|document| document["kind"] == MANAGER && mig.is(document)).ok_or_else(|| {
            format!("the size of {} is unknown; add the output of `gcloud compute instance-groups managed list --format=json`", mig.name)
        })?;
        let wanted = text(&pool["config"]["machineType"]);
        let machine_type =
            documents.iter().find(|document| document["kind"] == MACHINE_TYPE && document["name"] == wanted);
        let unknown = || {
            format!(
                "machine type {wanted} is unknown; add the output of `gcloud compute machine-types list --format=json`"
            )
        };
        let mut group = node_group(cluster, pool, &mig, manager, machine_type.ok_or_else(unknown), discovery);
        group.member_labels.extend(
            [(POOL_LABEL, text(&pool["name"])), ("topology.kubernetes.io/zone", mig.zone)]
                .map(|(key, value)| (key.into(), value.into())),
        );
        groups.push(group);
    }
    Ok(groups)
}
