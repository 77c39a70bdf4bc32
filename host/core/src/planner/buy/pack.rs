//! Packs pods onto new nodes, first fit by decreasing size, opening each node where the cloud would put it.

use super::demand::{Demand, shares};
use crate::{
    planner::stage::{Place, Stage},
    sched::NodeId,
};

/// The pods of one node: a demand and a count for each kind.
pub(super) type Load = Vec<(usize, u32)>;

pub(super) struct Placement {
    pub demand: usize,
    pub node: NodeId,
    pub count: u32,
}

pub(super) struct Packer<'s, 'a> {
    stage: &'s mut Stage<'a>,
    demands: &'s [Demand<'a>],
    /// The chosen group, then those that share its growth.
    groups: Vec<usize>,
    first: NodeId,
    /// The new nodes that still have a pod slot and may have room.
    open: Vec<NodeId>,
    placements: Vec<Placement>,
}

impl<'s, 'a> Packer<'s, 'a> {
    pub fn new(stage: &'s mut Stage<'a>, demands: &'s [Demand<'a>], groups: Vec<usize>) -> Self {
        Self { first: stage.places.len(), stage, demands, groups, open: Vec::new(), placements: Vec::new() }
    }

    /// Places as many pods of these demands as the group can take.
    pub fn pack(mut self, wanting: Vec<usize>) -> Vec<Placement> {
        let room = &self.stage.growth[self.groups[0]].room;
        let shape = |index: usize| self.stage.world.shape(self.demands[index].class);
        let size = |index| (shape(index).priority, shares(&shape(index).requests, room).sum::<f64>());
        let mut sized: Vec<_> = wanting.into_iter().map(|index| (size(index), index)).collect();
        sized.sort_by(|(a, _), (b, _)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let smallest = sized
            .iter()
            .map(|(_, index)| &shape(*index).requests)
            .fold([i64::MAX; 2], |least, requests| [least[0].min(requests.cpu()), least[1].min(requests.memory())]);
        for (step, (_, index)) in sized.into_iter().enumerate() {
            self.place_all(index);
            if step % 32 == 0 {
                let world = &self.stage.world;
                self.open.retain(|node| {
                    world.free_cpu_and_memory(*node).into_iter().zip(smallest).all(|(free, least)| free >= least)
                });
            }
        }
        self.finish()
    }

    /// Opens one node for each load.
    pub fn load(mut self, loads: &[Load]) -> Vec<Placement> {
        let mut left: Vec<u32> = self.demands.iter().map(Demand::left).collect();
        for load in loads {
            let Some(node) =
                load.iter().find(|(index, _)| left[*index] > 0).and_then(|(index, _)| self.open_node(*index))
            else {
                continue;
            };
            for (index, count) in load {
                left[*index] -= self.fill(*index, node, left[*index].min(*count));
            }
        }
        self.finish()
    }

    fn place_all(&mut self, index: usize) {
        let demand = &self.demands[index];
        let rescans = self.stage.world.can_gain_from_others(demand.class);
        let requests = &self.stage.world.shape(demand.class).requests;
        let (mut left, mut from, wanted) = (demand.left(), 0, [requests.cpu(), requests.memory()]);
        while left > 0 {
            let before = left;
            for at in from..self.open.len() {
                let free = self.stage.world.free_cpu_and_memory(self.open[at]);
                if wanted[0] <= free[0] && wanted[1] <= free[1] {
                    left -= self.fill(index, self.open[at], left);
                    if left == 0 {
                        return;
                    }
                }
            }
            if rescans && left < before {
                continue;
            }
            from = if rescans { 0 } else { self.open.len() };
            let Some(node) = self.open_node(index) else { return };
            left -= self.fill(index, node, left);
        }
    }

    /// Puts up to `wanted` pods on a new node, and returns how many.
    fn fill(&mut self, index: usize, node: NodeId, wanted: u32) -> u32 {
        let (demand, world) = (&self.demands[index], &mut self.stage.world);
        let Place::Planned { group, pinned, .. } = &mut self.stage.places[node] else { return 0 };
        let Some(fit) = demand.fit(*group) else { return 0 };
        if fit.picky && world.admits(demand.class, world.node(node)).is_err() {
            return 0;
        }
        let mut placed = 0;
        while let count @ 1.. = world.room_for(demand.class, node, wanted - placed) {
            world.place(demand.class, node, count);
            placed += count;
        }
        if placed > 0 {
            *pinned |= fit.picky;
            self.placements.push(Placement { demand: index, node, count: placed });
        }
        placed
    }

    /// A node that takes a pod of the demand, in the smallest group that can give one.
    fn open_node(&mut self, index: usize) -> Option<NodeId> {
        if let [group] = self.groups[..] {
            return self.open_in(group, index);
        }
        let mut groups = self.groups.clone();
        groups.sort_by_key(|group| self.stage.groups[*group].group.target + self.stage.growth[*group].added);
        groups.into_iter().find_map(|group| self.open_in(group, index))
    }

    fn open_in(&mut self, group: usize, index: usize) -> Option<NodeId> {
        let class = self.demands[index].class;
        self.demands[index].fit(group)?;
        let (mark, before) = (self.stage.mark(), self.stage.places.len());
        let node = match self.stage.growth[group].zone_sizes.len() {
            _ if self.stage.headroom(group).0 == 0 => None,
            1 => Some(self.stage.buy(group, 0)),
            _ => self.reach_zone(group, index),
        };
        let node = node.filter(|node| self.stage.world.has_room(class, *node).is_ok());
        match node {
            Some(node) => self.open.extend(before..=node),
            None => self.stage.roll_back(mark),
        }
        node
    }

    /// A group over several zones cannot be told where to launch, so spares fill the zones that come first.
    fn reach_zone(&mut self, group: usize, index: usize) -> Option<NodeId> {
        let (stage, class) = (&mut *self.stage, self.demands[index].class);
        let zones = stage.growth[group].zone_sizes.len();
        let suits: Vec<bool> = (0..zones).map(|zone| stage.try_new_node(group, zone, class).is_ok()).collect();
        // More spares than this would cost more than the pod's wait.
        for _ in 0..2 * zones {
            if stage.headroom(group).0 == 0 || !suits.contains(&true) {
                break;
            }
            let next = stage.next_zones(group);
            match next.iter().find(|zone| suits[**zone]) {
                Some(zone) => {
                    let node = stage.buy(group, *zone);
                    if let Place::Planned { pinned, .. } = &mut stage.places[node] {
                        // Where it is the only next zone, a miss must still be noticed.
                        *pinned = next.iter().any(|zone| !suits[*zone]) || (next.len() == 1 && suits.contains(&false));
                    }
                    return Some(node);
                }
                None => drop(stage.buy(group, next[0])),
            }
        }
        None
    }

    /// Where zones tie, the one that is needed may come last. Buying the whole tie makes it certain.
    fn finish(self) -> Vec<Placement> {
        let stage = self.stage;
        for node in self.first..stage.places.len() {
            let Place::Planned { group, nth_in_zone, pinned: true, .. } = stage.places[node] else { continue };
            while stage.groups[group].group.balances_zones && stage.headroom(group).0 > 0 {
                let zone = stage.next_zones(group)[0];
                if stage.growth[group].zone_sizes[zone] >= nth_in_zone {
                    break;
                }
                stage.buy(group, zone);
            }
        }
        self.placements
    }
}
