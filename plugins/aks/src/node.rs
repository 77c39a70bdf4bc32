//! What a pool's node looks like: AKS's reservations, its labels and taints, and Cluster Autoscaler's tags.

use concertina_sdk::{Description, Effect, Labels, Machine, Taint, Value};

use crate::{field, items, number, pairs, text};

pub const DOCUMENT: &str = "aks-pool";
pub const POOL_LABEL: &str = "kubernetes.azure.com/agentpool";
const SPOT: &str = "kubernetes.azure.com/scalesetpriority";
const TAG_PREFIX: &str = "k8s.io_cluster-autoscaler_node-template_";
const MIB: i64 = 1 << 20;

pub fn document(pool: &Value) -> Value {
    let used = ["name", "mode", "osType", "osSKU", "nodeLabels", "nodeTaints", "scaleSetPriority"];
    used.into_iter().map(|name| (name, field(pool, name).clone())).collect()
}

pub fn machine(sku: &Value, pool: &Value) -> Result<Machine, String> {
    let name = text(pool, "vmSize");
    let capability = |wanted: &str| {
        items(sku, "capabilities").iter().find(|has| has["name"] == wanted).map(|has| text(has, "value"))
    };
    let amount = |wanted: &str| capability(wanted)?.parse::<f64>().ok().filter(|amount| (0.0..1e6).contains(amount));
    let (cores, gib) = amount("vCPUsAvailable")
        .or(amount("vCPUs"))
        .zip(amount("MemoryGB"))
        .ok_or_else(|| format!("VM size {name} states no vCPUs or memory"))?;
    let (cores, mib) = (cores as i64, (gib * 1024.0) as i64);
    let arch = if capability("CpuArchitectureType").is_some_and(|arch| arch.eq_ignore_ascii_case("arm64")) {
        "arm64"
    } else {
        "amd64"
    };
    // The kernel's share, fitted to stay just under what real nodes report.
    let mut machine = Machine::new(name, arch, cores * 1000, (mib - 120 - mib * 178 / 10_000).max(0) * MIB);

    let pods = i64::from(number(pool, "maxPods").unwrap_or(110));
    let disk =
        i64::from(number(pool, "osDiskSizeGB").filter(|size| *size > 0).unwrap_or(128)) * (1024 * 965 / 1000) * MIB;
    let capacity =
        [("pods", pods), ("ephemeral-storage", disk), ("nvidia.com/gpu", amount("GPUs").unwrap_or(0.0) as i64)];
    machine.capacity.extend(capacity.map(|(name, amount)| (name.into(), amount)));
    let cpu = if cores < 4 { 20 + 40 * cores } else { 100 + 10 * cores };
    let reserved = [("cpu", cpu), ("memory", reserved_mib(pool, mib, pods) * MIB), ("ephemeral-storage", disk / 10)];
    machine.reserved.extend(reserved.map(|(name, amount)| (name.into(), amount)));
    machine.attach_limits.extend(amount("MaxDataDiskCount").map(|count| ("disk.csi.azure.com".into(), count as u32)));
    Ok(machine)
}

/// With the eviction threshold. The rule changed in Kubernetes 1.29.
fn reserved_mib(pool: &Value, mib: i64, pods: i64) -> i64 {
    let minor = ["currentOrchestratorVersion", "orchestratorVersion"]
        .iter()
        .find_map(|key| text(pool, key).split('.').nth(1)?.parse::<u32>().ok());
    let for_windows = if text(pool, "osType") == "Windows" { 2048 } else { 0 };
    if minor.is_none_or(|minor| minor >= 29) {
        return (20 * pods + 50).min(mib / 4) + 100 + for_windows;
    }
    let tiers = [(0, 4, 25), (4, 8, 20), (8, 16, 10), (16, 128, 6), (128, 1 << 30, 2)];
    let percent_mib: i64 =
        tiers.iter().map(|(from, to, percent)| (mib.min(to * 1024) - from * 1024).max(0) * percent).sum();
    (percent_mib + 99) / 100 + 750 + for_windows
}

pub fn describe(pool: &Value, tags: &Labels, machine: &Machine) -> Result<Description, String> {
    let mut node = Description::authoritative();
    // The tags only claim, so the pool's own fields come second and win.
    for (tag, value) in tags {
        let Some((section, key)) = tag.strip_prefix(TAG_PREFIX).and_then(|rest| rest.split_once('_')) else { continue };
        let key = if section == "resources" {
            key.replace("~2", "/").replace('_', "/")
        } else {
            key.replace('_', "/").replace("~2", "_")
        };
        node = node.template_tag(section, &key, value).map_err(|why| format!("tag {tag}: {why}"))?;
    }
    let (name, is_spot) = (text(pool, "name"), text(pool, "scaleSetPriority") == "Spot");
    let accelerator = if machine.amount("nvidia.com/gpu") > 0 { "nvidia" } else { "" };
    let added = [
        ("agentpool", name),
        (POOL_LABEL, name),
        ("kubernetes.io/os", &text(pool, "osType").to_lowercase()),
        ("kubernetes.azure.com/mode", &text(pool, "mode").to_lowercase()),
        ("kubernetes.azure.com/role", "agent"),
        ("kubernetes.azure.com/os-sku", text(pool, "osSKU")),
        ("kubernetes.azure.com/accelerator", accelerator),
        ("accelerator", accelerator),
        (SPOT, if is_spot { "spot" } else { "" }),
    ];
    let added =
        added.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_owned(), value.to_owned()));
    for (key, value) in added.chain(pairs(pool, "nodeLabels")) {
        if let Some(claimed) = node.labels.insert(key.clone(), value.clone()).filter(|claimed| *claimed != value) {
            node.warnings.push(format!(
                "label {key} is {claimed:?} by a tag but {value:?} by the pool, which wins; correct or remove the tag"
            ));
        }
    }
    let own: Result<Vec<Taint>, _> =
        items(pool, "nodeTaints").iter().filter_map(Value::as_str).map(str::parse).collect();
    let spot = is_spot.then(|| Taint::new(SPOT, "spot", Effect::NoSchedule));
    node.taints = Some(own?.into_iter().chain(spot).chain(node.taints.into_iter().flatten()).collect());
    Ok(node)
}

#[cfg(test)]
mod tests {
    use concertina_sdk::json;

    use super::*;

    #[test]
    fn tags_are_unescaped_and_lose_to_the_pool() {
        let tags = [("label_a.io_b~2c", "x"), ("label_tier", "old"), ("resources_a.io_fpga", "2")];
        let tags = tags.map(|(key, value)| (format!("{TAG_PREFIX}{key}"), value.into())).into();
        let pool = json!({"name": "p", "nodeLabels": {"tier": "new"}, "nodeTaints": ["bare:NoSchedule"]});
        let node = describe(&pool, &tags, &Machine::default()).unwrap();
        assert_eq!((&*node.labels["a.io/b_c"], &*node.labels["tier"], node.capacity["a.io/fpga"]), ("x", "new", 2));
        assert_eq!((node.warnings.len(), node.taints), (1, Some(vec![Taint::new("bare", "", Effect::NoSchedule)])));
    }
}
