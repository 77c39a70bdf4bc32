//! The node that an instance type makes under EKS's AL2023 image. Template sources correct it for other platforms.

use concertina_core::model::{ARCH, INSTANCE_TYPE, Machine, OS};

use crate::catalogue::InstanceType;

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

pub(crate) fn machine(kind: &InstanceType, disk_gib: i64) -> Machine {
    let pods = kind.interfaces * (kind.ipv4_per_interface - 1).max(0) + 2;
    // Firmware and the kernel take this much before the kubelet sees any. It is fitted to stay just under what real
    // nodes report, since a template that is too large buys a node in vain.
    let unseen_mib = if kind.is_burstable() { 190 } else { 300 } + kind.memory_mib * 35 / 1000;
    // Partitions and the file system take up to 3.5%.
    let disk = disk_gib * (GIB / 1000) * 965;
    let capacity = [
        ("cpu", kind.vcpus * 1000),
        ("memory", (kind.memory_mib - unseen_mib).max(0) * MIB),
        ("ephemeral-storage", disk / MIB * MIB),
        ("pods", pods),
        (&kind.accelerator, kind.accelerators),
    ];
    // Each is the kubelet's reservation and its eviction threshold.
    let reserved = [
        ("cpu", reserved_cpu(kind.vcpus)),
        ("memory", (11 * pods.min(10_000) + 255 + 100) * MIB),
        ("ephemeral-storage", GIB + disk / 10 / MIB * MIB),
    ];
    Machine {
        name: kind.name.clone(),
        labels: [(INSTANCE_TYPE, kind.name.as_str()), (ARCH, &kind.arch), (OS, "linux")].into_iter().collect(),
        capacity: capacity.into_iter().collect(),
        reserved: reserved.into_iter().collect(),
        attach_limits: [("ebs.csi.aws.com".into(), kind.volumes as u32)].into(),
        facts: [("ipv4-per-interface".into(), kind.ipv4_per_interface.to_string())].into(),
        descriptions: Vec::new(),
    }
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_cpu(cores: i64) -> i64 {
    60 + 10 * (cores - 1).clamp(0, 1) + 5 * (cores - 2).clamp(0, 2) + 5 * (cores - 4).max(0) / 2
}
