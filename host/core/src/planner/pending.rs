//! Decides which unplaced pods count, and finds each a node: one that exists, one that is coming, or a new one.

use super::{
    buy::{Demand, Order, buy, demands_of},
    packing,
    stage::{Place, Stage},
};
use crate::{
    model::{Pod, Role},
    policy::Purpose,
    sched::ClassId,
    time::{after, show_duration},
};

/// Enough to notice a wasted node, and few enough to store.
const SAMPLE_PODS: usize = 20;

pub(super) struct Placed<'a> {
    pub demands: Vec<Demand<'a>>,
    pub passed_over: Vec<PassedOver<'a>>,
}

pub(super) struct PassedOver<'a> {
    pub pod: &'a Pod,
    pub why: String,
    pub too_new: bool,
}

pub(super) fn place<'a>(stage: &mut Stage<'a>) -> Placed<'a> {
    let (mut considered, mut passed_over) = (Vec::new(), Vec::new());
    let (request, settings) = (stage.request, &stage.request.settings.scale_up);
    for (pod, class) in std::mem::take(&mut stage.unplaced) {
        let is_bypassed = || settings.bypassed_schedulers.iter().any(|name| **name == *pod.shape.scheduler);
        if request.snapshot.live && !pod.unschedulable && !is_bypassed() {
            continue;
        }
        let delay = settings.new_pod_delay.max(pod.shape.scale_up_delay.unwrap_or_default());
        if let Some(why) = why_not(stage, pod, class) {
            passed_over.push(PassedOver { pod, why, too_new: false });
        } else if delay.is_positive() && request.now.duration_since(pod.created) < delay {
            stage.revisit(after(pod.created, delay));
            passed_over.push(PassedOver {
                pod,
                why: format!("it is younger than its scale-up delay of {}", show_duration(delay)),
                too_new: true,
            });
        } else {
            considered.push((pod, class));
        }
    }

    let mut demands = demands_of(considered);
    packing::restore(stage, &mut demands);
    // A pod can need another that comes later in the order, so go round until nothing more fits.
    let mut first_pass = true;
    while demands.iter_mut().fold(false, |any, demand| {
        let worth_trying = first_pass || stage.world.can_gain_from_others(demand.class);
        any | (worth_trying && demand.fill(&mut stage.world, 0, |_| true))
    }) {
        first_pass = false;
    }
    let order = Order { purpose: Purpose::PendingPods, may_grow: &|_| true, budget: f64::INFINITY };
    let notes = buy(stage, &mut demands, &order);
    if request.memory.is_some() {
        packing::record(stage, &demands);
    }

    let mut pods_per_group = vec![0; stage.groups.len()];
    for demand in &demands {
        for (node, pods) in demand.placements() {
            stage.rely_on(node, pods[0]);
            if let Place::Planned { group, .. } = stage.places[node] {
                let samples = &mut stage.growth[group].sample_pods;
                let is_sampled = |key: &String| demand.pods.iter().take(SAMPLE_PODS).any(|pod| *pod.key == **key);
                if samples.len() < SAMPLE_PODS && !samples.iter().any(is_sampled) {
                    samples.push(pods[0].key.to_string());
                }
                pods_per_group[group] += pods.len();
            }
        }
    }
    for (growth, pods) in stage.growth.iter_mut().zip(pods_per_group).filter(|(_, pods)| *pods > 0) {
        growth.note(format!("for {pods} pending pod{}", if pods == 1 { "" } else { "s" }));
    }
    notes.into_iter().for_each(|(group, note)| stage.growth[group].note(note));
    Placed { demands, passed_over }
}

fn why_not(stage: &Stage, pod: &Pod, class: ClassId) -> Option<String> {
    let (shape, settings) = (&*pod.shape, &stage.request.settings.scale_up);
    let allowed = &settings.allowed_schedulers;
    let nominated = pod.nominated.as_ref().filter(|node| stage.request.snapshot.cluster.nodes.contains_key(&***node));
    if shape.role != Role::Workload {
        Some("it belongs to a DaemonSet, and a new node would get a pod of its own".into())
    } else if shape.priority < settings.expendable_below {
        Some(format!(
            "its priority {} is below --expendable-pods-priority-cutoff={}",
            shape.priority, settings.expendable_below
        ))
    } else if let Some(node) = nominated {
        Some(format!("it is nominated to node {node} and waits for a preemption there"))
    } else if !allowed.is_empty() && !allowed.iter().any(|name| **name == *shape.scheduler) {
        Some(format!("its scheduler {} is not in --allowed-scheduler-names", shape.scheduler))
    } else {
        stage.world.unsupported(class).map(|what| format!("its scheduling cannot be simulated: {what}"))
    }
}
