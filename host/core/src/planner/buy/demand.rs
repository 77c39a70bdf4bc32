//! Pods that need a place, by class, and the groups that could give them one.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    model::{Pod, Resources},
    planner::stage::{Resident, Stage},
    sched::{ClassId, NodeId, World},
};

pub struct Demand<'a> {
    pub class: ClassId,
    pub pods: Vec<&'a Pod>,
    /// Where its pods went, in the order of `pods`.
    pub homes: Vec<(NodeId, u32)>,
    placed: u32,
    /// The message of the expander that declined it.
    pub held: Option<String>,
    pub(super) fits: Vec<Fit>,
    /// It is offered to groups of this rank and better.
    rank: usize,
    /// The least share of a node's price that one pod takes up.
    pub(super) worth: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub group: usize,
    rank: usize,
    /// Only some of the group's zones will do.
    pub picky: bool,
}

/// Highest priority first, then largest.
pub fn demands_of<'a>(pods: impl IntoIterator<Item = Resident<'a>>) -> Vec<Demand<'a>> {
    let mut index = FxHashMap::default();
    let mut demands: Vec<Demand> = Vec::new();
    for (pod, class) in pods {
        let at = *index.entry(class).or_insert(demands.len());
        if at == demands.len() {
            demands.push(Demand {
                class,
                pods: vec![],
                homes: vec![],
                placed: 0,
                held: None,
                fits: vec![],
                rank: 0,
                worth: 0.0,
            });
        }
        demands[at].pods.push(pod);
    }
    demands.sort_by_cached_key(|demand| {
        let shape = &demand.pods[0].shape;
        Reverse((shape.priority, shape.requests.gpus(), shape.requests.cpu(), shape.requests.memory()))
    });
    demands
}

impl<'a> Demand<'a> {
    pub fn left(&self) -> u32 {
        self.pods.len() as u32 - self.placed
    }

    pub fn unplaced(&self) -> &[&'a Pod] {
        &self.pods[self.placed as usize..]
    }

    /// Each node used, with the pods on it.
    pub fn placements(&self) -> impl Iterator<Item = (NodeId, &[&'a Pod])> {
        let mut rest = &self.pods[..];
        self.homes.iter().map(move |(node, count)| (*node, rest.split_off(..*count as usize).unwrap_or_default()))
    }

    pub(super) fn settle_on(&mut self, node: NodeId, count: u32) {
        self.homes.push((node, count));
        self.placed += count;
    }

    /// Places what it can on nodes that the world already has, and says whether it placed any.
    pub fn fill(&mut self, world: &mut World, first: NodeId, allowed: impl Fn(NodeId) -> bool) -> bool {
        let (before, mut from) = (self.placed, first);
        while self.left() > 0 {
            let Some(node) = world.find(self.class, from, &allowed) else { break };
            let count = world.room_for(self.class, node, self.left());
            world.place(self.class, node, count);
            self.settle_on(node, count);
            if !world.can_gain_from_others(self.class) {
                from = node;
            }
        }
        self.placed > before
    }

    /// Places up to `wanted` pods on one node, and returns how many.
    pub fn fill_node(&mut self, world: &mut World, node: NodeId, wanted: u32) -> u32 {
        let (before, wanted) = (self.placed, wanted.min(self.left()));
        while self.placed - before < wanted && world.check(self.class, node).is_ok() {
            let count = world.room_for(self.class, node, wanted - (self.placed - before));
            world.place(self.class, node, count);
            self.settle_on(node, count);
        }
        self.placed - before
    }

    pub(super) fn fit(&self, group: usize) -> Option<&Fit> {
        self.fits.iter().find(|fit| fit.group == group && fit.rank <= self.rank)
    }

    pub(super) fn is_offered_to(&self, group: usize) -> bool {
        self.left() > 0 && self.held.is_none() && self.fit(group).is_some()
    }

    /// Opens it to its next best groups, and says whether there were any.
    pub(super) fn relax(&mut self) -> bool {
        let relaxes = self.left() > 0 && self.held.is_none() && self.fits.iter().any(|fit| fit.rank > self.rank);
        self.rank += usize::from(relaxes);
        relaxes
    }
}

/// The largest share of any resource of `room` that one pod takes; above 1 when it does not fit.
pub(super) fn dominant_share(requests: &Resources, room: &Resources) -> f64 {
    shares(requests, room).fold(0.0, f64::max)
}

pub(super) fn shares(requests: &Resources, room: &Resources) -> impl Iterator<Item = f64> {
    let basic = [requests.basic[0], requests.basic[1], requests.basic[2], 1].into_iter().zip(room.basic);
    let extended = requests.extended.iter().map(|(name, amount)| (*amount, room.get(name)));
    basic.chain(extended).filter(|(wanted, _)| *wanted > 0).map(|(wanted, has)| wanted as f64 / has as f64)
}

/// Ranks the groups for each demand, and returns the demands that each group may serve.
pub(super) fn match_groups(stage: &Stage, demands: &mut [Demand], may_grow: &dyn Fn(usize) -> bool) -> Vec<Vec<usize>> {
    let is_usable =
        |group: &usize| may_grow(*group) && stage.can_launch(*group) && stage.growth[*group].overfull.is_none();
    let usable: Vec<usize> = (0..stage.groups.len()).filter(is_usable).collect();
    let mut admitting: FxHashMap<usize, Vec<(usize, usize, bool)>> = FxHashMap::default();
    let mut served = vec![Vec::new(); stage.groups.len()];
    for (index, demand) in demands.iter_mut().enumerate().filter(|(_, demand)| demand.left() > 0) {
        let (class, shape) = (demand.class, stage.world.shape(demand.class));
        let groups = admitting.entry(stage.world.rule_set(class)).or_insert_with(|| {
            let admit = |group: &usize| {
                let nodes = &stage.groups[*group].template.nodes;
                let zones: Vec<_> =
                    (0..nodes.len()).filter(|zone| stage.world.admits(class, &nodes[*zone]).is_ok()).collect();
                zones.first().map(|zone| (*group, *zone, zones.len() < nodes.len()))
            };
            usable.iter().filter_map(admit).collect()
        });
        let mut ranked = Vec::new();
        demand.worth = f64::INFINITY;
        for &(group, zone, picky) in groups.iter() {
            let (view, share) = (&stage.groups[group], dominant_share(&shape.requests, &stage.growth[group].room));
            if share <= 1.0 {
                demand.worth = demand.worth.min(share * view.price.per_hour.max(1e-9));
                let failed_it =
                    view.last_failure.as_ref().filter(|(at, _)| demand.pods.iter().any(|pod| pod.created <= *at));
                let is_gamble = picky || (view.template.nodes.len() > 1 && !shape.affinity.is_empty());
                ranked.push((
                    (failed_it.map(|(at, _)| *at), Reverse(shape.liking(&view.template.nodes[zone])), is_gamble),
                    group,
                    picky,
                ));
                served[group].push(index);
            }
        }
        ranked.sort_unstable();
        let ranks = ranked.chunk_by(|a, b| a.0 == b.0).enumerate();
        demand.fits = ranks
            .flat_map(|(rank, run)| run.iter().map(move |&(_, group, picky)| Fit { group, rank, picky }))
            .collect();
    }
    served
}
