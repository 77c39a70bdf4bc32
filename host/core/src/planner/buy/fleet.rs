//! The cheapest fleet for a set of pods: cutting stock, by column generation and rounding.
//!
//! A linear program says how many nodes to load in each way. Its dual gives every kind of pod a value, and a knapsack
//! search looks for a load worth more than its node. The whole nodes of the answer are kept and the rest is solved
//! again. Effort is bounded in steps, never in time, so the result is repeatable.

use microlp::{ComparisonOp, OptimizationDirection, Problem, Variable};

pub(super) struct Kind {
    pub size: Vec<i64>,
    pub count: u32,
    /// The bins that may hold it.
    pub bins: Vec<usize>,
}

pub(super) struct Bin {
    pub room: Vec<i64>,
    pub price: f64,
    pub limit: u32,
}

/// One node, with a count for each kind of pod on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pattern {
    pub bin: usize,
    pub pods: Vec<(usize, u32)>,
}

const FIRST_SOLVE_STEPS: usize = 80;
const LATER_SOLVE_STEPS: usize = 8;
const KNAPSACK_VISITS: usize = 1500;

struct Solver<'p> {
    kinds: &'p [Kind],
    bins: &'p [Bin],
    left: Vec<u32>,
    limits: Vec<u32>,
    columns: Vec<Pattern>,
    /// What it costs to leave a pod out; more than any node.
    penalty: f64,
}

/// Pods that the bins' limits leave no room for are left out.
pub(super) fn cheapest(kinds: &[Kind], bins: &[Bin]) -> Vec<Pattern> {
    let mut solver = Solver {
        kinds,
        bins,
        left: kinds.iter().map(|kind| kind.count).collect(),
        limits: bins.iter().map(|bin| bin.limit).collect(),
        columns: Vec::new(),
        penalty: 2.0 * bins.iter().map(|bin| bin.price).fold(0.0, f64::max),
    };
    for (index, kind) in kinds.iter().enumerate() {
        let alone =
            |bin: &usize| Pattern { bin: *bin, pods: vec![(index, most(&kind.size, &bins[*bin].room, kind.count))] };
        solver.columns.extend(kind.bins.iter().map(alone));
    }
    let mut fleet = Vec::new();
    let mut steps = FIRST_SOLVE_STEPS;
    while solver.trim_columns() {
        solver.generate(std::mem::replace(&mut steps, LATER_SOLVE_STEPS));
        let Some(amounts) = solver.amounts() else { break };
        let before = fleet.len();
        for (column, amount) in amounts.iter().enumerate() {
            (0..(amount + 1e-6) as u32).for_each(|_| solver.take(column, &mut fleet));
        }
        if fleet.len() == before {
            let fullest =
                amounts.iter().enumerate().filter(|(_, amount)| **amount > 1e-6).max_by(|a, b| a.1.total_cmp(b.1));
            fullest.into_iter().for_each(|(column, _)| solver.take(column, &mut fleet));
        }
        if fleet.len() == before {
            break;
        }
    }
    solver.tidy(&mut fleet);
    fleet
}

fn most(size: &[i64], room: &[i64], count: u32) -> u32 {
    size.iter().zip(room).filter(|(size, _)| **size > 0).map(|(size, room)| room / size).fold(count.into(), i64::min)
        as u32
}

impl Solver<'_> {
    /// Cuts every load down to the pods that are left, and says whether any load remains.
    fn trim_columns(&mut self) -> bool {
        self.columns.iter_mut().for_each(|column| trim(column, &self.left));
        self.columns.retain(|column| !column.pods.is_empty() && self.limits[column.bin] > 0);
        self.columns.sort_unstable();
        self.columns.dedup();
        !self.columns.is_empty()
    }

    fn take(&mut self, column: usize, fleet: &mut Vec<Pattern>) {
        let mut pattern = self.columns[column].clone();
        trim(&mut pattern, &self.left);
        if !pattern.pods.is_empty() && self.limits[pattern.bin] > 0 {
            pattern.pods.iter().for_each(|(kind, count)| self.left[*kind] -= count);
            self.limits[pattern.bin] -= 1;
            fleet.push(pattern);
        }
    }

    /// Adds columns while the dual shows a load worth more than its node. A solver fault only ends the search.
    fn generate(&mut self, steps: usize) -> Option<()> {
        let mut dual = Problem::new(OptimizationDirection::Maximize);
        let values: Vec<Variable> =
            self.left.iter().map(|left| dual.add_var((*left).into(), (0.0, self.penalty))).collect();
        let rents: Vec<Variable> =
            self.limits.iter().map(|limit| dual.add_var(-f64::from(*limit), (0.0, f64::INFINITY))).collect();
        let row = |column: &Pattern| -> Vec<(Variable, f64)> {
            column
                .pods
                .iter()
                .map(|(kind, count)| (values[*kind], f64::from(*count)))
                .chain([(rents[column.bin], -1.0)])
                .collect()
        };
        self.columns
            .iter()
            .for_each(|column| dual.add_constraint(row(column), ComparisonOp::Le, self.bins[column.bin].price));
        let mut solution = dual.solve().ok()?;
        for _ in 0..steps {
            let before = self.columns.len();
            for bin in (0..self.bins.len()).filter(|bin| self.limits[*bin] > 0) {
                let worth: Vec<f64> = values.iter().map(|value| solution[*value]).collect();
                if let Some(column) = self.best_load(bin, &worth, (self.bins[bin].price + solution[rents[bin]]) * 1.001)
                {
                    self.columns.push(column.clone());
                    solution = solution.add_constraint(row(&column), ComparisonOp::Le, self.bins[bin].price).ok()?;
                }
            }
            if self.columns.len() == before {
                break;
            }
        }
        Some(())
    }

    /// How many nodes of each column the relaxed problem uses.
    fn amounts(&self) -> Option<Vec<f64>> {
        let mut primal = Problem::new(OptimizationDirection::Minimize);
        let mut of_kind: Vec<Vec<_>> =
            self.left.iter().map(|_| vec![(primal.add_var(self.penalty, (0.0, f64::INFINITY)), 1.0)]).collect();
        let mut of_bin = vec![Vec::new(); self.bins.len()];
        let mut amounts = Vec::new();
        for column in &self.columns {
            let amount = primal.add_var(self.bins[column.bin].price, (0.0, f64::INFINITY));
            column.pods.iter().for_each(|(kind, count)| of_kind[*kind].push((amount, (*count).into())));
            of_bin[column.bin].push((amount, 1.0));
            amounts.push(amount);
        }
        for (row, left) in of_kind.into_iter().zip(&self.left) {
            primal.add_constraint(row, ComparisonOp::Ge, (*left).into());
        }
        for (row, limit) in of_bin.into_iter().zip(&self.limits).filter(|(row, _)| !row.is_empty()) {
            primal.add_constraint(row, ComparisonOp::Le, (*limit).into());
        }
        let solution = primal.solve().ok()?;
        Some(amounts.into_iter().map(|amount| solution[amount]).collect())
    }

    fn best_load(&self, bin: usize, worth: &[f64], to_beat: f64) -> Option<Pattern> {
        let room = &self.bins[bin].room;
        let is_useful =
            |kind: &usize| self.left[*kind] > 0 && worth[*kind] > 1e-9 && self.kinds[*kind].bins.contains(&bin);
        let share = |kind: usize| {
            self.kinds[kind]
                .size
                .iter()
                .zip(room)
                .map(|(size, room)| *size as f64 / (*room).max(1) as f64)
                .fold(0.0, f64::max)
        };
        let mut items: Vec<usize> = (0..self.kinds.len()).filter(is_useful).collect();
        items.sort_by(|a, b| (worth[*b] / share(*b)).total_cmp(&(worth[*a] / share(*a))));
        // For each item and resource, the best value per unit among it and those after it.
        let mut densest = vec![vec![0.0; room.len()]; items.len() + 1];
        for (at, kind) in items.iter().enumerate().rev() {
            let own = self.kinds[*kind].size.iter().map(|size| worth[*kind] / *size as f64);
            densest[at] = own.zip(&densest[at + 1]).map(|(own, later)| own.max(*later)).collect();
        }
        let mut search = Knapsack {
            solver: self,
            worth,
            items,
            densest,
            room: room.clone(),
            load: vec![],
            best: (to_beat, vec![]),
            visits: 0,
        };
        search.extend(0, 0.0);
        let (_, mut pods) = search.best;
        pods.sort_unstable();
        (!pods.is_empty()).then_some(Pattern { bin, pods })
    }

    /// Rounding leaves a few nodes part empty. Moves each to a cheaper bin, and merges two where one costs less.
    fn tidy(&mut self, fleet: &mut Vec<Pattern>) {
        const LAST_NODES: usize = 60;
        let mut at = fleet.len();
        while at > fleet.len().saturating_sub(LAST_NODES) {
            at -= 1;
            for other in (at..fleet.len()).rev() {
                let replaced: Vec<&Pattern> =
                    if other == at { vec![&fleet[at]] } else { vec![&fleet[at], &fleet[other]] };
                let pods: Vec<_> = replaced.iter().flat_map(|pattern| pattern.pods.iter().copied()).collect();
                let price: f64 = replaced.iter().map(|pattern| self.bins[pattern.bin].price).sum();
                let cheaper =
                    (0..self.bins.len()).filter(|bin| self.bins[*bin].price < price - 1e-9 && self.holds(*bin, &pods));
                let Some(bin) = cheaper.min_by(|a, b| self.bins[*a].price.total_cmp(&self.bins[*b].price)) else {
                    continue;
                };
                replaced.iter().for_each(|pattern| self.limits[pattern.bin] += 1);
                self.limits[bin] -= 1;
                fleet[at] = Pattern { bin, pods };
                if other != at {
                    fleet.remove(other);
                }
            }
        }
    }

    fn holds(&self, bin: usize, pods: &[(usize, u32)]) -> bool {
        let used = |resource: usize| {
            pods.iter().map(|(kind, n)| i128::from(self.kinds[*kind].size[resource]) * i128::from(*n)).sum::<i128>()
        };
        self.limits[bin] > 0
            && pods.iter().all(|(kind, _)| self.kinds[*kind].bins.contains(&bin))
            && self.bins[bin].room.iter().enumerate().all(|(resource, room)| used(resource) <= (*room).into())
    }
}

fn trim(pattern: &mut Pattern, left: &[u32]) {
    pattern.pods.iter_mut().for_each(|(kind, count)| *count = left[*kind].min(*count));
    pattern.pods.retain(|(_, count)| *count > 0);
}

struct Knapsack<'k> {
    solver: &'k Solver<'k>,
    worth: &'k [f64],
    items: Vec<usize>,
    densest: Vec<Vec<f64>>,
    room: Vec<i64>,
    load: Vec<(usize, u32)>,
    best: (f64, Vec<(usize, u32)>),
    visits: usize,
}

impl Knapsack<'_> {
    fn extend(&mut self, from: usize, value: f64) {
        self.visits += 1;
        if value > self.best.0 {
            self.best = (value, self.load.clone());
        }
        for at in from..self.items.len() {
            // A resource that some item does not use has infinite density, and so bounds nothing.
            let bounds = self.room.iter().zip(&self.densest[at]).map(|(room, density)| *room as f64 * density);
            if self.visits > KNAPSACK_VISITS || value + bounds.fold(f64::INFINITY, f64::min) <= self.best.0 {
                return;
            }
            let kind = self.items[at];
            let size = &self.solver.kinds[kind].size;
            if size.iter().zip(&self.room).any(|(size, room)| size > room) {
                continue;
            }
            for count in (1..=most(size, &self.room, self.solver.left[kind])).rev() {
                self.room.iter_mut().zip(size).for_each(|(room, size)| *room -= size * i64::from(count));
                self.load.push((kind, count));
                self.extend(at + 1, value + self.worth[kind] * f64::from(count));
                self.load.pop();
                self.room.iter_mut().zip(size).for_each(|(room, size)| *room += size * i64::from(count));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlike_pods_are_paired_where_that_is_cheaper() {
        let kinds = [[7, 2], [2, 7]].map(|size| Kind { size: size.into(), count: 10, bins: vec![0, 1] });
        let bins = [Bin { room: vec![7, 7], price: 0.7, limit: 99 }, Bin { room: vec![9, 9], price: 1.0, limit: 99 }];
        assert_eq!(cheapest(&kinds, &bins), vec![Pattern { bin: 1, pods: vec![(0, 1), (1, 1)] }; 10]);
    }

    #[test]
    fn a_fleet_holds_each_pod_once_within_every_limit() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bins: Vec<_> = (0..4)
                .map(|_| Bin {
                    room: vec![rng.i64(20..90), rng.i64(20..90)],
                    price: 0.1 + rng.f64(),
                    limit: rng.u32(..6),
                })
                .collect();
            bins[0].limit = 999;
            let kind = |_| Kind {
                size: vec![rng.i64(1..20), rng.i64(0..20)],
                count: rng.u32(1..30),
                bins: vec![0, rng.usize(1..4)],
            };
            let kinds: Vec<_> = (0..8).map(kind).collect();
            let fleet = cheapest(&kinds, &bins);
            for (index, kind) in kinds.iter().enumerate() {
                let held = fleet.iter().flat_map(|node| &node.pods).filter(|(of, _)| *of == index).map(|(_, n)| n);
                assert_eq!(held.sum::<u32>(), kind.count, "seed {seed}");
            }
            for (index, bin) in bins.iter().enumerate() {
                let nodes: Vec<_> = fleet.iter().filter(|node| node.bin == index).collect();
                assert!(nodes.len() as u32 <= bin.limit, "seed {seed}");
                for (node, resource) in nodes.iter().flat_map(|node| [(node, 0), (node, 1)]) {
                    let used: i64 = node.pods.iter().map(|(kind, n)| kinds[*kind].size[resource] * i64::from(*n)).sum();
                    assert!(
                        used <= bin.room[resource]
                            && node.pods.iter().all(|(kind, _)| kinds[*kind].bins.contains(&index))
                    );
                }
            }
        }
    }
}
