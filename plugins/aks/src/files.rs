//! The output of az.

use std::collections::BTreeMap;

use concertina_sdk::{Value, provider::NodeGroup};

use crate::{field, group::node_group, items, node::POOL_LABEL, text};

fn is_cluster(document: &Value) -> bool {
    field(document, "agentPoolProfiles").is_array()
}

fn is_pool(document: &Value) -> bool {
    field(document, "vmSize").is_string()
}

fn is_sku(document: &Value) -> bool {
    document["resourceType"].is_string() && document["locations"].is_array()
}

pub fn recognises(document: &Value) -> bool {
    is_cluster(document) || is_pool(document) || is_sku(document)
}

pub fn read(documents: &[Value], discovery: &[String]) -> Result<Vec<NodeGroup>, String> {
    let cluster = documents.iter().rfind(|document| is_cluster(document));
    if documents
        .iter()
        .any(|other| is_cluster(other) && cluster.is_some_and(|cluster| other["name"] != cluster["name"]))
    {
        return Err("they describe several clusters; keep one".into());
    }
    let mut pools = BTreeMap::new();
    let listed = cluster
        .into_iter()
        .flat_map(|cluster| items(cluster, "agentPoolProfiles"))
        .chain(documents.iter().filter(|document| is_pool(document)));
    pools.extend(listed.map(|pool| (text(pool, "name"), pool)));
    if pools.is_empty() {
        return Err("add the output of `az aks show` or `az aks nodepool list`".into());
    }
    let group = |(name, pool): (&str, &Value)| {
        let size = text(pool, "vmSize");
        let sku = documents.iter().find(|sku| is_sku(sku) && text(sku, "name").eq_ignore_ascii_case(size));
        // A list of pools does not name its region, and a list of sizes does.
        let region =
            cluster.map(|cluster| text(cluster, "location")).or(sku.and_then(|sku| sku["locations"][0].as_str()));
        let unknown = || {
            format!("VM size {size} is unknown; add the output of `az vm list-skus --location REGION --size {size}`")
        };
        let mut group =
            node_group(pool, &region.unwrap_or_default().to_lowercase(), sku.ok_or_else(unknown), discovery)?;
        group.member_labels.insert(POOL_LABEL.into(), name.into());
        Ok(group)
    };
    pools.into_iter().map(group).collect()
}
