//! What a group's real nodes teach: layer 3 of a template.

use std::collections::BTreeMap;

use super::{
    Waiting, corrections, devices,
    draft::{Draft, keep_shared_disks},
};
use crate::{
    memory::{Learned, Observed},
    model::*,
    settings::TransientTaints,
    time::{Duration, Timestamp},
};

/// By this age a node has lost the taints that it only starts with.
const SETTLED_AGE: Duration = Duration::from_mins(15);

/// A Ready node of the group that is past its start-up.
pub(crate) struct Sample<'a> {
    pub node: &'a Node,
    pub instance: &'a Instance,
    pub overhead: Overhead,
    pub runs_workload: bool,
    pub attach_limits: Option<&'a AttachLimits>,
    pub local_disks: &'a [LocalDisk],
    /// The complete ones that are its alone.
    pub pools: &'a [Pool<'a>],
}

/// The requests of a node's static and DaemonSet pods.
#[derive(Clone, Default)]
pub(crate) struct Overhead {
    pub all: Resources,
    /// The part that no DaemonSet's template states.
    pub unforeseen: Resources,
}

/// What one pass shows about a group.
pub(crate) struct Evidence<'a> {
    pub group: &'a Group,
    pub samples: &'a [Sample<'a>],
    pub waiting: &'a [Waiting<'a>],
    /// By zone: the labels that tell it on any node of the cluster, whatever its group.
    pub zone_ids: &'a BTreeMap<Sym, Labels>,
    /// The cluster uses Dynamic Resource Allocation.
    pub has_devices: bool,
    pub transient: &'a TransientTaints,
    pub now: Timestamp,
}

impl Learned {
    /// What still holds of it for the group as it is listed now. What cannot be read has not changed.
    pub(crate) fn valid_for(&self, group: &Group) -> Self {
        if group.machines.is_empty() {
            return self.clone();
        }
        let mut valid = self.clone();
        if !group.launch_config.is_empty() && group.launch_config != self.launch_config {
            let (launch_config, Self { machines, zones, .. }) = (group.launch_config.clone(), valid);
            valid = Self { launch_config, machines, zones, ..Self::default() };
            valid.machines.values_mut().for_each(Observed::outdate);
        }
        valid.zones.retain(|name, _| group.zones.iter().any(|zone| zone.name == *name));
        valid.machines.retain(|name, _| group.machines.iter().any(|machine| machine.name == *name));
        corrections::drop_if_restated(&mut valid, group);
        valid
    }
}

/// Adds today's nodes to what is `known`, which is [valid for](Learned::valid_for) the group.
pub(crate) fn learn(known: &Learned, evidence: &Evidence) -> Learned {
    let group = evidence.group;
    let mut learned = known.clone();
    if group.machines.is_empty() {
        return learned;
    }
    let is_current = |sample: &&Sample| [&known.launch_config, ""].contains(&sample.instance.launch_config.as_str());
    let mut samples: Vec<&Sample> = evidence.samples.iter().filter(is_current).collect();
    corrections::update(&mut learned, &samples, evidence);
    samples.retain(|sample| !corrections::is_unusable(&learned, sample));

    // Nodes of an earlier launch configuration speak only for a type that nothing else does.
    let older: Vec<&Sample> = evidence.samples.iter().filter(|sample| !is_current(sample)).collect();
    for (samples, is_outdated) in [(&samples, false), (&older, true)] {
        let mut by_machine: BTreeMap<&str, Vec<&Sample>> = BTreeMap::new();
        for sample in samples {
            if let Some(name) = machine_of(group, sample) {
                by_machine.entry(name).or_default().push(sample);
            }
        }
        for machine in &group.machines {
            let earlier = learned.machines.get(&machine.name);
            let Some(own) = by_machine.get(&*machine.name).filter(|_| !is_outdated || earlier.is_none()) else {
                continue;
            };
            let mut observed = observe_all(machine, own, earlier, evidence);
            if is_outdated {
                observed.lifted.clear();
                observed.outdate();
            }
            learned.machines.insert(machine.name.clone(), observed);
        }
    }
    // It may have been an operator's passing taint or one bad boot, and at zero no node could show that it is over.
    if group.live_instances().next().is_none() {
        for observed in learned.machines.values_mut() {
            (observed.unstated, observed.absent_drivers) = Default::default();
            observed.taints.retain(|taint| !observed.seen_once.contains(taint));
        }
    }
    learn_zones(&mut learned, evidence);
    learned
}

/// `samples` is not empty.
fn observe_all(machine: &Machine, samples: &[&Sample], earlier: Option<&Observed>, evidence: &Evidence) -> Observed {
    let stated = Draft::stated(machine, &mut Vec::new());
    let mut observed = observe(evidence.group, samples[0], evidence.transient);
    for sample in &samples[1..] {
        narrow(&mut observed, sample);
    }
    // A device that has failed is still in its node's capacity, or at least in that of the others.
    for sample in samples {
        for (name, amount) in &sample.node.capacity.extended {
            if observed.capacity.get(name) > 0 || stated.node.capacity.get(name) > 0 {
                observed.capacity.set(name, observed.capacity.get(name).max(*amount));
                observed.allocatable.set(name, observed.capacity.get(name));
            }
        }
    }
    if evidence.has_devices {
        devices::learn(&mut observed, samples, earlier, &stated.node.slices);
    }
    if matches!(samples, [only] if !only.runs_workload) {
        observed.seen_once = observed.taints.clone();
    }
    // A taint that nodes did not have at first was put on them later, and a new node will not have it.
    if let Some(earlier) = earlier.filter(|earlier| !earlier.is_outdated) {
        observed.taints.retain(|taint| earlier.taints.contains(taint) || earlier.seen_once.contains(taint));
        // One that was dropped at zero is now on a second node.
        observed.seen_once.retain(|taint| earlier.taints.contains(taint) && earlier.seen_once.contains(taint));
        // Volumes may have been made by hand. Once a node has lacked them, only a new one shows that they come back.
        if samples.iter().all(|sample| evidence.now.duration_since(sample.node.created) >= 2 * SETTLED_AGE) {
            keep_shared_disks(&mut observed.local_disks, &earlier.local_disks);
        }
    }

    let was_unstated = |taint: &Taint| earlier.is_some_and(|earlier| earlier.unstated.contains(taint));
    observed.unstated = observed.taints.clone();
    observed.unstated.retain(|taint| !stated.node.taints.contains(taint) && (samples.len() > 1 || was_unstated(taint)));

    let is_settled = |sample: &Sample| evidence.now.duration_since(sample.node.created) >= SETTLED_AGE;
    let has_settled = samples.iter().any(|sample| is_settled(sample));
    for taint in stated.node.taints.iter().filter(|taint| !evidence.transient.contains(taint)) {
        let mut witnesses = samples.iter().filter(|sample| !has_settled || is_settled(sample));
        let was_lifted = !has_settled && earlier.is_some_and(|earlier| earlier.lifted.contains(taint));
        if was_lifted || witnesses.all(|sample| !sample.node.taints.contains(taint)) {
            observed.lifted.push(taint.clone());
        }
    }
    observed.overruled = stated.claimed;
    let shown = &observed.labels;
    observed.overruled.retain(|key, value| shown.get(key).is_some_and(|own| own != value));
    observed
}

/// In a group of one zone, the labels that tell it are learned like any other.
fn learn_zones(learned: &mut Learned, Evidence { group, samples, zone_ids, .. }: &Evidence) {
    for zone in &group.zones {
        let mut own = samples.iter().filter(|sample| group.zones.len() > 1 && sample.instance.zone == zone.name);
        let shown = own.next().map(|first| {
            let mut labels = first.node.labels.clone();
            labels.retain(|key, _| names_zone(key) && zone.labels.get(key).is_none() && !is_old_name(key));
            for sample in own {
                labels.retain(|key, value| sample.node.labels.get(key) == Some(value));
            }
            labels
        });
        if let Some(labels) = shown.filter(|labels| !labels.is_empty()) {
            learned.zones.insert(zone.name.clone(), labels);
        } else if let Some(labels) = zone_ids.get(&zone.name) {
            learned.zones.entry(zone.name.clone()).or_insert_with(|| labels.clone());
        }
    }
}

fn names_zone(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.starts_with("zone"))
}

fn is_old_name(key: &str) -> bool {
    OLD_LABEL_NAMES.iter().any(|(_, old)| *old == key)
}

fn machine_of<'g>(group: &'g Group, sample: &Sample) -> Option<&'g str> {
    let stated = sample.node.labels.value(INSTANCE_TYPE).unwrap_or(&sample.instance.machine);
    match &group.machines[..] {
        [only] if stated.is_empty() || only.labels.value(INSTANCE_TYPE).is_none() => Some(&only.name),
        machines => machines.iter().map(|machine| machine.name.as_str()).find(|name| name.eq_ignore_ascii_case(stated)),
    }
}

/// A label that tells where a node is, or which one it is.
fn is_particular(group: &Group, key: &Sym) -> bool {
    let name = key.rsplit('/').next().unwrap_or_default();
    let tells_zone = group.zones.len() > 1 && (names_zone(key) || key.starts_with("topology."));
    matches!(name, "hostname" | "instance-id")
        || tells_zone
        || is_old_name(key)
        || group.zones.iter().any(|zone| zone.labels.get(key).is_some())
}

fn observe(group: &Group, sample: &Sample, transient: &TransientTaints) -> Observed {
    let node = sample.node;
    let mut labels = node.labels.clone();
    labels.retain(|key, value| !is_particular(group, key) && *value != node.name && **value != *sample.instance.id);
    Observed {
        labels,
        taints: node.taints.iter().filter(|taint| !transient.contains(taint)).cloned().collect(),
        capacity: node.capacity.clone(),
        allocatable: node.allocatable.clone(),
        overhead: sample.overhead.unforeseen.clone(),
        attach_limits: sample.attach_limits.cloned().unwrap_or_default(),
        local_disks: sample.local_disks.to_vec(),
        ..Observed::default()
    }
}

/// Keeps what all nodes have.
fn narrow(observed: &mut Observed, sample: &Sample) {
    observed.labels.retain(|key, value| sample.node.labels.get(key) == Some(value));
    observed.taints.retain(|taint| sample.node.taints.contains(taint));
    keep_shared_disks(&mut observed.local_disks, sample.local_disks);
    if observed.overhead != sample.overhead.unforeseen {
        observed.overhead.lower_to(&sample.overhead.unforeseen);
    }
    if observed.allocatable != sample.node.allocatable {
        observed.capacity.lower_to(&sample.node.capacity);
        observed.allocatable.lower_to(&sample.node.allocatable);
    }
    for (driver, limit) in sample.attach_limits.into_iter().flatten() {
        observed.attach_limits.entry(driver.clone()).and_modify(|own| *own = *limit.min(own)).or_insert(*limit);
    }
}
