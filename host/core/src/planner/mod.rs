//! The planner: survey the groups, place the pending pods, then find the nodes that can go.

mod buy;
mod chain;
mod outcomes;
mod overhead;
mod packing;
mod pending;
mod shrink;
mod stage;
mod survey;

pub use shrink::blockers;
use stage::{Place, Stage};
use survey::Survey;

use crate::{
    memory::Memory,
    model::Snapshot,
    plan::{GroupStatus, Plan, ScaleUp},
    policy::Advisors,
    settings::Settings,
    time::Timestamp,
};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub snapshot: &'a Snapshot,
    /// Without it, every waiting period counts as over.
    pub memory: Option<&'a Memory>,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub seed: u64,
    /// A node to give fuller advice on. The decision is the same.
    pub focus: Option<&'a str>,
}

pub fn plan(request: Request, advisors: &Advisors) -> Plan {
    let survey = Survey::new(request);
    let mut stage = Stage::new(request, &survey, advisors);
    let mut shrinker = shrink::Shrinker::new(&stage);

    // Windows come first, so that no pending pod is counted on a node that must go.
    shrinker.apply_windows(&mut stage);
    let placed = pending::place(&mut stage);
    shrinker.resume(&mut stage);
    buy::reach_minimums(&mut stage);
    let pods = outcomes::verdicts(&mut stage, &placed);
    shrinker.find_removals(&mut stage);

    let mut plan = Plan { pods, nodes: survey.counts, healthy: survey.healthy, ..Plan::default() };
    shrinker.report(&mut stage, &mut plan);
    plan.scale_ups = scale_ups(&stage);
    plan.revisit_at = stage.revisit_at;
    plan.warnings = [&request.snapshot.warnings[..], &survey.warnings, &stage.warnings].concat();
    for (view, growth) in survey.groups.iter().zip(stage.growth) {
        plan.templates.insert(view.group.name.clone(), view.template.clone());
        plan.groups.push(GroupStatus {
            name: view.group.name.clone(),
            target: view.group.target,
            min: view.min,
            max: view.max,
            nodes: view.counts,
            price: view.price,
            options: view.options.clone(),
            failure: view.failing.as_ref().map(|failure| failure.error.clone()),
            lessons: view.lessons.clone(),
            packing: growth.packing,
        });
    }
    plan
}

fn scale_ups(stage: &Stage) -> Vec<ScaleUp> {
    let grown = stage.groups.iter().zip(&stage.growth).enumerate().filter(|(_, (_, growth))| growth.added > 0);
    let scale_ups = grown.map(|(index, (view, growth))| ScaleUp {
        group: view.group.name.clone(),
        from: view.group.target,
        to: view.group.target + growth.added,
        notes: growth.notes.clone(),
        needed_zones: (stage.places.iter())
            .filter_map(|place| match place {
                Place::Planned { group, zone, nth_in_zone, pinned: true } if *group == index => {
                    Some((view.group.zones.get(*zone)?.name.clone(), *nth_in_zone))
                }
                _ => None,
            })
            .collect(),
        sample_pods: growth.sample_pods.clone(),
    });
    scale_ups.collect()
}
