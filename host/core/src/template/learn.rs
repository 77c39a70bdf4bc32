//! What a group's real nodes teach: layer 3 of a template, and the corrections of layer 4.

use std::collections::BTreeMap;

use super::Template;
use crate::{
    memory::{Correction, Fact, Lessons, Observed},
    model::*,
    settings::TransientTaints,
};

/// A Ready node of the group that is past its start-up.
pub(crate) struct Sample<'a> {
    pub node: &'a Node,
    pub instance: &'a Instance,
    /// What its mirror pods request.
    pub static_pods: Resources,
    pub attach_limits: Option<&'a AttachLimits>,
}

/// Updates what was `known` with today's nodes. `waiting` are pods that nodes were bought for and that still wait.
pub(crate) fn learn(
    group: &Group,
    known: Option<&Lessons>,
    samples: &[Sample],
    waiting: &[&Pod],
    transient: &TransientTaints,
) -> Lessons {
    let mut lessons = known.filter(|known| known.launch_config == group.launch_config).cloned().unwrap_or_default();
    lessons.launch_config.clone_from(&group.launch_config);
    let is_current = |sample: &&Sample| [&group.launch_config, ""].contains(&sample.instance.launch_config.as_str());
    let samples: Vec<&Sample> = samples.iter().filter(is_current).collect();

    let mut seen: BTreeMap<&str, Observed> = BTreeMap::new();
    for sample in &samples {
        let Some(machine) = machine_of(group, sample) else { continue };
        match seen.get_mut(machine) {
            Some(observed) => narrow(observed, sample),
            None => drop(seen.insert(machine, observe(group, sample, transient))),
        }
    }
    // A taint that nodes did not have at first was put on them later, and a new node will not have it.
    for (observed, earlier) in
        seen.iter_mut().filter_map(|(machine, observed)| Some((observed, lessons.machines.get(*machine)?)))
    {
        observed.taints.retain(|taint| earlier.taints.contains(taint));
    }
    lessons.machines.extend(seen.into_iter().map(|(machine, observed)| (machine.to_owned(), observed)));
    lessons.machines.retain(|name, _| group.machines.iter().any(|machine| machine.name == *name));

    let stated = || {
        let descriptions: Vec<_> = group.machines.iter().map(|machine| &machine.descriptions).collect();
        digest(&serde_json::to_string(&(&group.tags, descriptions)).unwrap_or_default())
    };
    if !lessons.corrections.is_empty() && lessons.stated != stated() {
        lessons.corrections.clear();
    }
    lessons.corrections.retain(|correction| samples.iter().all(|sample| holds_on(&correction.fact, sample.node)));
    if let Some(newest) = samples.iter().map(|sample| sample.node).max_by_key(|node| node.created) {
        for pod in waiting.iter().filter(|pod| pod.created <= newest.created) {
            let template = Template::build(group, &lessons, transient);
            let facts = disproved(&pod.shape, &template, newest, transient);
            // One node that someone changed by hand says nothing about the group.
            let shared = facts.into_iter().filter(|fact| samples.iter().all(|sample| holds_on(fact, sample.node)));
            lessons.corrections.extend(shared.map(|fact| Correction {
                node: newest.name.clone(),
                pod: pod.key.to_string(),
                fact,
            }));
        }
    }
    lessons.stated = if lessons.corrections.is_empty() { String::new() } else { stated() };
    lessons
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
    let tells_zone = group.zones.len() > 1 && (name.starts_with("zone") || key.starts_with("topology."));
    matches!(name, "hostname" | "instance-id")
        || tells_zone
        || OLD_LABEL_NAMES.iter().any(|(_, old)| *old == &**key)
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
        static_pods: sample.static_pods.clone(),
        attach_limits: sample.attach_limits.cloned().unwrap_or_default(),
    }
}

/// Keeps what all nodes have.
fn narrow(observed: &mut Observed, sample: &Sample) {
    observed.labels.retain(|key, value| sample.node.labels.get(key) == Some(value));
    observed.taints.retain(|taint| sample.node.taints.contains(taint));
    if observed.static_pods != sample.static_pods {
        observed.static_pods.lower_to(&sample.static_pods);
    }
    if observed.allocatable != sample.node.allocatable {
        observed.capacity.lower_to(&sample.node.capacity);
        observed.allocatable.lower_to(&sample.node.allocatable);
    }
    for (driver, limit) in sample.attach_limits.into_iter().flatten() {
        observed.attach_limits.entry(driver.clone()).and_modify(|own| *own = *limit.min(own)).or_insert(*limit);
    }
}

fn holds_on(fact: &Fact, node: &Node) -> bool {
    match fact {
        Fact::Label { key, value } => node.labels.get(key) == value.as_ref(),
        Fact::Taint(taint) => node.taints.contains(taint),
        Fact::Allocatable { resource, amount } => node.allocatable.get(resource) <= *amount,
    }
}

/// The fields by which `node` refuses a pod that the template of its zone accepts.
fn disproved(shape: &Shape, template: &Template, node: &Node, transient: &TransientTaints) -> Vec<Fact> {
    let in_zone = template.nodes.iter().find(|promised| promised.labels.value(ZONE) == node.labels.value(ZONE));
    let (promised, rules) = (in_zone.unwrap_or(template.node()), &shape.node_rules);
    let mut facts = Vec::new();
    if rules.selects(promised) && !rules.selects(node) {
        let terms = rules.affinity.iter().flat_map(|affinity| &affinity.0);
        let keys = terms
            .flat_map(|term| &term.labels)
            .map(|wanted| &wanted.key)
            .chain(rules.selector.iter().map(|(key, _)| key));
        let wrong = keys.filter(|key| promised.labels.get(key) != node.labels.get(key) && &***key != HOSTNAME);
        facts.extend(wrong.map(|key| Fact::Label { key: key.clone(), value: node.labels.get(key).cloned() }));
    }
    let unforeseen = |taint: &&Taint| taint.is_hard() && !promised.taints.contains(taint) && !transient.contains(taint);
    let repelling = node.taints.iter().filter(unforeseen).filter(|taint| !taint.is_tolerated(&rules.tolerations));
    facts.extend(repelling.cloned().map(Fact::Taint));
    for (resource, wanted) in shape.requests.iter() {
        let amount = node.allocatable.get(resource);
        if amount < wanted && wanted <= promised.allocatable.get(resource) {
            facts.push(Fact::Allocatable { resource: resource.into(), amount });
        }
    }
    facts.dedup();
    facts
}
