//! The simulated API server.

use std::sync::Arc;

use concertina_controller::{ClusterApi, Eviction, View};
use concertina_core::{
    memory::Memory,
    model::*,
    time::{Duration, Timestamp},
};

use crate::world::{Handle, World};

fn covers(budget: &Budget, pod: &Pod) -> bool {
    budget.pods.namespaces.contains(&pod.shape.namespace)
        && budget.pods.selector.as_ref().is_some_and(|selector| selector.matches(&pod.shape.labels))
}

impl World<'_> {
    fn update_budgets(&mut self) {
        for (key, budget) in &mut self.cluster.budgets {
            let unavailable = self
                .cluster
                .pods
                .values()
                .filter(|pod| !pod.ready && pod.deleting.is_none() && covers(budget, pod))
                .count();
            let allowed = (self.max_unavailable.get(key).copied().unwrap_or(0) - unavailable as i32).max(0);
            if budget.allowed != allowed {
                Arc::make_mut(budget).allowed = allowed;
            }
        }
    }

    fn take_down(&mut self, pod: &Pod, grace_seconds: u32) {
        if pod.shape.role == Role::Workload {
            self.meter.evictions += 1;
            let shape = &pod.shape;
            let is_protected = shape.safe_to_evict == Some(SafeToEvict::No)
                || (shape.owner.is_none() && shape.safe_to_evict.is_none());
            if self.conditions.check_evictions && is_protected {
                self.violation(format!("protected pod {} was evicted", pod.key));
            } else if self.conditions.check_evictions && !self.has_place_for(pod) {
                self.violation(format!("pod {} was evicted with nowhere to go", pod.key));
            }
        }
        self.stop_pod(&pod.key, Duration::from_secs(grace_seconds.min(10).into()));
    }
}

impl<'s> Handle<'_, 's> {
    fn call<T>(self, call: impl FnOnce(&mut World<'s>) -> T) -> Result<T, String> {
        let world = &mut *self.0.borrow_mut();
        world.faults.before_api_call(world.now).map(|()| call(world))
    }
}

impl ClusterApi for Handle<'_, '_> {
    fn view(&mut self) -> View {
        let world = &mut *self.0.borrow_mut();
        world.update_budgets();
        View {
            cluster: world.cluster.clone(),
            stale: world.faults.before_api_call(world.now).err(),
            warnings: Vec::new(),
        }
    }

    fn may_act(&self) -> bool {
        !self.0.borrow().faults.has_crashed()
    }

    fn save_memory(&mut self, memory: &Memory) -> Result<(), String> {
        self.call(|world| world.stored_memory.clone_from(memory))
    }

    fn set_marks(&mut self, name: &str, marks: Marks, _: Timestamp) -> Result<(), String> {
        self.call(|world| {
            let Some(node) = world.cluster.nodes.get_mut(name).map(Arc::make_mut) else { return };
            let taints = [
                (REMOVAL_TAINT, Effect::NoSchedule, node.marks.removal, marks.removal),
                (CANDIDATE_TAINT, Effect::PreferNoSchedule, node.marks.candidate, marks.candidate),
                (AVOID_TAINT, Effect::PreferNoSchedule, node.marks.avoid, marks.avoid),
            ];
            for (key, effect, has, wanted) in taints {
                node.taints.retain(|taint| !has || &*taint.key != key);
                node.taints.extend(wanted.then(|| Taint::new(key, "", effect)));
            }
            node.cordoned = marks.cordon || (node.cordoned && !node.marks.cordon);
            node.marks = marks;
            world.must_schedule = true;
        })
    }

    fn pods_on(&mut self, node: &str) -> Result<Vec<Pod>, String> {
        self.call(|world| world.pods_on(node).map(|pod| (**pod).clone()).collect())
    }

    fn node_ids(&mut self) -> Result<Vec<(String, Timestamp)>, String> {
        self.call(|world| world.cluster.nodes.values().map(|node| (node.provider_id.clone(), node.created)).collect())
    }

    fn evict(&mut self, pod: &Pod, grace_seconds: u32) -> Eviction {
        let evict = |world: &mut World| {
            world.update_budgets();
            if world.cluster.budgets.values().any(|budget| budget.allowed < 1 && covers(budget, pod)) {
                return Eviction::Refused("its disruption budget is spent".into());
            }
            world.take_down(pod, grace_seconds);
            Eviction::Done
        };
        self.call(evict).unwrap_or_else(Eviction::Failed)
    }

    fn delete_pod(&mut self, pod: &Pod, grace_seconds: u32) -> Result<(), String> {
        self.call(|world| {
            if world.conditions.check_evictions {
                world.violation(format!("pod {} was deleted past its budget", pod.key));
            }
            world.take_down(pod, grace_seconds);
        })
    }
}
