//! Runs the real loop against the simulated world, skipping the time in which nothing can happen.

use std::{cell::RefCell, ops::Range};

use concertina_controller::{Controller, Options, Plugins};
use concertina_core::{
    Request,
    model::{Cluster, Group, Snapshot},
    policy::{Advisors, TemplateSource},
    time::{Duration, Timestamp, after},
};

use crate::{
    Job, Outcome,
    world::{Handle, Pool, World},
};

#[derive(Clone)]
pub struct Scenario {
    /// The cluster and groups at the start, with their template sources' answers.
    pub snapshot: Snapshot,
    pub start: Timestamp,
    pub length: Duration,
    pub jobs: Vec<Job>,
    pub conditions: Conditions,
}

#[derive(Clone)]
pub struct Conditions {
    /// From a launch until the node is Ready.
    pub boot_time: Duration,
    /// For each instance of a group whose name or labels say spot.
    pub spot_interruptions_per_hour: f64,
    /// The share of launches that fail.
    pub capacity_error_rate: f64,
    /// The mean time between faults of every kind, and when they stop.
    pub faults: Option<(Duration, Timestamp)>,
    /// When no call to the cloud is answered.
    pub cloud_outage: Range<Timestamp>,
    /// Report an eviction that a time window alone could excuse.
    pub check_evictions: bool,
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            boot_time: Duration::from_secs(90),
            spot_interruptions_per_hour: 0.0,
            capacity_error_rate: 0.0,
            faults: None,
            cloud_outage: Range::default(),
            check_evictions: false,
        }
    }
}

/// The longest that a settled cluster goes without a pass. Age limits on pods are noticed this late.
const IDLE: Duration = Duration::from_mins(30);

/// `progress` is told the share done.
pub fn simulate(
    scenario: &Scenario,
    options: &Options,
    plugins: &mut dyn Plugins,
    progress: &mut dyn FnMut(f64),
) -> Outcome {
    let Scenario { snapshot, start, length, jobs, conditions } = scenario;
    let world = RefCell::new(World::new(
        *start,
        snapshot.cluster.clone(),
        pools(scenario, options),
        jobs,
        conditions,
        options.seed,
    ));
    let (end, scan) = (after(*start, *length), options.scan_interval.max(Duration::from_secs(1)));
    let idle = if options.settings.schedules.is_empty() { IDLE } else { scan.max(Duration::from_mins(1)) };
    // Cluster Autoscaler's one choice a loop is on a fixed beat; it does not wake for a pod.
    let keeps_beat = options.settings.scale_up.one_group_per_pass;
    let (mut plugins, mut timeline) = (Described(plugins), Vec::new());

    while world.borrow().now < end {
        let (mut cluster, mut cloud, clock) = (Handle(&world), Handle(&world), Handle(&world));
        let memory = world.borrow().stored_memory.clone();
        world.borrow_mut().faults.restart();
        let mut controller = Controller::new(&mut cluster, &mut cloud, &clock, options, memory);
        let (mut due, mut after_change) = (world.borrow().now, world.borrow().now);
        while world.borrow().now < end && !world.borrow().faults.has_crashed() {
            let next = world.borrow().next_happening().filter(|at| *at <= due.min(end));
            world.borrow_mut().advance_to(next.unwrap_or(due.min(end)));
            let has_refused = world.borrow_mut().schedule();
            let now = world.borrow().now;
            if next.is_some() || has_refused {
                let beats = now.duration_since(after_change).as_secs().max(0).div_euclid(scan.as_secs());
                let on_beat =
                    after(after_change, Duration::from_secs((beats + i64::from(now > after_change)) * scan.as_secs()));
                due = due.min(if has_refused && !keeps_beat { after(now, Duration::from_secs(1)) } else { on_beat });
            }
            if now < due || now >= end {
                continue;
            }
            let report = controller.pass(&mut plugins);
            world.borrow_mut().schedule();
            let has_grown =
                report.actions.iter().any(|action| matches!(action, concertina_controller::Action::Grew { .. }));
            after_change = after(now, scan);
            due = match report.settled {
                true => report.plan.revisit_at.map_or(after(now, idle), |at| at.min(after(now, idle))),
                false if keeps_beat && has_grown => after_change,
                false => report.next_pass,
            };
            due = due.max(after(now, Duration::from_secs(1)));
            timeline.extend(report.actions.into_iter().map(|action| (now.duration_since(*start), action)));
            progress(now.duration_since(*start).as_secs_f64() / length.as_secs_f64());
        }
    }
    let world = world.into_inner();
    world.meter.finish(world.cluster, world.now, timeline)
}

/// A new node is its group's template, with what the group's real nodes showed.
fn pools(scenario: &Scenario, options: &Options) -> Vec<Pool> {
    let request = Request {
        snapshot: &scenario.snapshot,
        memory: None,
        settings: &options.settings,
        now: scenario.start,
        seed: 0,
        focus: None,
    };
    let plan = concertina_core::plan(request, &Advisors::default());
    let pool = |(group, status): (&Group, &concertina_core::plan::GroupStatus)| {
        let template = plan.templates.get(&group.name)?.clone();
        let says_spot = |text: &str| text.to_lowercase().contains("spot");
        let is_spot = says_spot(&group.name)
            || template
                .node()
                .labels
                .iter()
                .any(|(key, value)| says_spot(value) || (says_spot(key) && &**value != "false"));
        Some(Pool {
            group: Group { launch_error: None, discovered: true, ..group.clone() },
            template,
            price: status.price.per_hour,
            is_spot,
        })
    };
    scenario.snapshot.groups.iter().zip(&plan.groups).filter_map(pool).collect()
}

/// The scenario's groups already hold their template sources' answers.
struct Described<'p>(&'p mut dyn Plugins);

impl Plugins for Described<'_> {
    fn refresh(&mut self, cluster: &Cluster) -> Vec<String> {
        self.0.refresh(cluster)
    }

    fn advisors(&self) -> Advisors<'_> {
        self.0.advisors()
    }

    fn template_sources(&self, _: &Group) -> Vec<&dyn TemplateSource> {
        Vec::new()
    }
}
