//! The circuit breaker, layer 4 of a template: the fields that a wasted node disproved.

use std::collections::BTreeMap;

use super::{Sample, Template};
use crate::{
    memory::{Correction, Fact, Lessons, Observed},
    model::*,
    settings::TransientTaints,
};

/// A pod that nodes were bought for, and that the scheduler still refuses.
pub(crate) struct Waiting<'a> {
    pod: &'a Pod,
    /// The labels by which its volumes, spread and affinity place it.
    topology_keys: Vec<&'a Sym>,
}

impl<'a> Waiting<'a> {
    pub fn new(pod: &'a Pod, cluster: &'a Cluster) -> Self {
        let shape = &*pod.shape;
        let reach = |used: &ClaimUse| {
            let claim = cluster.claims.get(format!("{}/{}", shape.namespace, used.name).as_str())?;
            match &claim.volume {
                Some(volume) => cluster.volumes.get(volume.as_str())?.node_affinity.as_ref(),
                None => cluster.storage_classes.get(claim.class.as_str())?.topologies.as_ref(),
            }
        };
        let of_volumes = shape.claims.iter().filter_map(reach).flat_map(keys_of);
        let of_spread = shape.spread.iter().map(|spread| &spread.topology_key);
        let of_affinity = shape.affinity.iter().map(|term| &term.topology_key);
        Self { pod, topology_keys: of_volumes.chain(of_spread).chain(of_affinity).collect() }
    }

    /// Whether a label or taint of `node` keeps the pod off it.
    pub fn is_kept_off(&self, promised: &Node, node: &Node) -> bool {
        let rules = &self.pod.shape.node_rules;
        !rules.selects(node) || rules.untolerated(node).is_some() || self.missing_keys(promised, node).next().is_some()
    }

    fn missing_keys(&self, promised: &Node, node: &Node) -> impl Iterator<Item = &Sym> {
        let is_missing = |key: &&Sym| promised.labels.get(key).is_some() && node.labels.get(key).is_none();
        self.topology_keys.iter().copied().filter(is_missing)
    }

    /// The fields by which the node refuses the pod, and the template of its zone does not.
    fn disproved(&self, template: &Template, sample: &Sample, transient: &TransientTaints) -> Vec<Fact> {
        let (shape, node) = (&*self.pod.shape, sample.node);
        let in_zone = template.nodes.iter().find(|promised| promised.labels.value(ZONE) == node.labels.value(ZONE));
        let (promised, rules) = (in_zone.unwrap_or(template.node()), &shape.node_rules);

        let mut keys: Vec<&Sym> = self.missing_keys(promised, node).collect();
        if rules.selects(promised) && !rules.selects(node) {
            keys.extend(rules.affinity.iter().flat_map(keys_of).chain(rules.selector.iter().map(|(key, _)| key)));
        }
        keys.retain(|key| promised.labels.get(key) != node.labels.get(key) && &***key != HOSTNAME);
        keys.sort();
        keys.dedup();
        let labels = keys.into_iter().map(|key| Fact::Label { key: key.clone(), value: node.labels.get(key).cloned() });

        let is_news =
            |taint: &&Taint| taint.is_hard() && !promised.taints.contains(taint) && !transient.contains(taint);
        let taints = node.taints.iter().filter(is_news).filter(|taint| !taint.is_tolerated(&rules.tolerations));

        let amounts = shape.requests.iter().filter_map(|(resource, wanted)| {
            let (amount, stated) = (offered(sample, resource), promised.allocatable.get(resource));
            let room = node.allocatable.get(resource) - sample.overhead.all.get(resource);
            (room < wanted && wanted <= stated && amount < stated)
                .then(|| Fact::Allocatable { resource: resource.into(), amount })
        });
        labels.chain(taints.cloned().map(Fact::Taint)).chain(amounts).collect()
    }
}

fn keys_of(selector: &NodeSelector) -> impl Iterator<Item = &Sym> {
    selector.0.iter().flat_map(|term| &term.labels).map(|wanted| &wanted.key)
}

fn offered(sample: &Sample, resource: &str) -> i64 {
    (sample.node.allocatable.get(resource) - sample.overhead.unforeseen.get(resource)).max(0)
}

fn holds_on(fact: &Fact, sample: &Sample) -> bool {
    match fact {
        Fact::Label { key, value } => sample.node.labels.get(key) == value.as_ref(),
        Fact::Taint(taint) => sample.node.taints.contains(taint),
        Fact::Allocatable { resource, amount } => offered(sample, resource) <= *amount,
    }
}

/// Updates the corrections. `promised` is what had been learned before today's nodes, and so what they were bought on.
pub(super) fn correct(
    group: &Group,
    lessons: &mut Lessons,
    promised: Option<BTreeMap<String, Observed>>,
    samples: &[&Sample],
    waiting: &[Waiting],
    transient: &TransientTaints,
) {
    let stated = || {
        let descriptions: Vec<_> = group.machines.iter().map(|machine| &machine.descriptions).collect();
        digest(&serde_json::to_string(&(&group.tags, descriptions)).unwrap_or_default())
    };
    // One node that someone changed by hand says nothing about the group.
    let is_shared = |fact: &Fact| samples.iter().all(|sample| holds_on(fact, sample));
    if !lessons.corrections.is_empty() && lessons.stated != stated() {
        lessons.corrections.clear();
    }
    lessons.corrections.retain(|correction| is_shared(&correction.fact));
    if let Some((machines, newest)) = promised.zip(samples.iter().max_by_key(|sample| sample.node.created)) {
        let mut before = Lessons { machines, corrections: lessons.corrections.clone(), ..Lessons::default() };
        for waiting in waiting.iter().filter(|waiting| waiting.pod.created <= newest.node.created) {
            let facts = waiting.disproved(&Template::build(group, &before, transient), newest, transient);
            let correction =
                |fact| Correction { node: newest.node.name.clone(), pod: waiting.pod.key.to_string(), fact };
            before.corrections.extend(facts.into_iter().filter(is_shared).map(correction));
        }
        lessons.corrections = before.corrections;
    }
    lessons.stated = if lessons.corrections.is_empty() { String::new() } else { stated() };
}
