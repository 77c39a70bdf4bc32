//! Checks where the pods of a move went. A move that missed would miss again, so moves back off.

use concertina_core::{
    blockers::workload_of,
    memory::{Landing, RemovalStep},
    model::{Pod, Snapshot},
    plan::{RemovalReason, ScaleDown},
    time::{Duration, Timestamp},
};

use crate::Controller;

/// How long after a drain its replacements are looked for.
const SHORTEST_WATCH: Duration = Duration::from_secs(5);
/// The same, while one of them has no node.
const LONGEST_WATCH: Duration = Duration::from_mins(5);

impl Controller<'_> {
    pub(crate) fn expect_landing(&mut self, down: &ScaleDown, snapshot: &Snapshot, now: Timestamp) {
        let (cluster, labels) = (&snapshot.cluster, self.options.settings.moves.to_spot.as_ref());
        // Pods that leave a spot node were found a place on spot too.
        let leaves_spot = matches!(down.reason, RemovalReason::Underutilized | RemovalReason::Replaced)
            && labels
                .zip(cluster.nodes.get(&*down.node))
                .is_some_and(|(labels, node)| labels.spot.matches(&node.labels));
        let on_spot = leaves_spot || down.reason == RemovalReason::MovedToSpot;
        if on_spot || down.reason.is_move() {
            let owners = down.evict.iter().filter_map(|key| workload_of(cluster.pods.get(key.as_str())?)).collect();
            self.memory.landings.push(Landing { node: down.node.clone(), owners, on_spot, since: now, drained: None });
        }
    }

    pub(crate) fn check_landings(&mut self, snapshot: &Snapshot, now: Timestamp) {
        for mut landing in std::mem::take(&mut self.memory.landings) {
            if self.memory.removals.get(&landing.node).is_none_or(|removal| removal.step >= RemovalStep::Drained) {
                landing.drained.get_or_insert(now);
            }
            let Some(waited) = landing.drained.map(|drained| now.duration_since(drained)) else {
                self.memory.landings.push(landing);
                continue;
            };
            let is_replacement = |pod: &&Pod| {
                pod.created.as_second() >= landing.since.as_second()
                    && workload_of(pod).is_some_and(|owner| landing.owners.contains(&owner))
            };
            let new: Vec<&Pod> = snapshot.cluster.pods.values().map(|pod| &**pod).filter(is_replacement).collect();
            let watch = if new.iter().any(|pod| pod.is_unplaced()) { LONGEST_WATCH } else { SHORTEST_WATCH };
            if let Some(why) = new.iter().find_map(|pod| self.miss(&landing, pod, waited, snapshot)) {
                self.back_off_moves(&landing.node, why, now);
            } else if waited < watch {
                self.memory.landings.push(landing);
            }
        }
    }

    fn miss(&self, landing: &Landing, pod: &Pod, waited: Duration, snapshot: &Snapshot) -> Option<String> {
        let Some(node) = &pod.node else {
            let is_stranded = pod.unschedulable && pod.is_unplaced() && waited >= SHORTEST_WATCH;
            return is_stranded.then(|| format!("the scheduler found no node for pod {}", pod.key));
        };
        let labels = self.options.settings.moves.to_spot.as_ref().filter(|_| landing.on_spot)?;
        let is_astray = labels.is_on_demand(snapshot.cluster.nodes.get(&**node)?);
        is_astray.then(|| format!("pod {} landed on on-demand node {node}", pod.key))
    }
}
