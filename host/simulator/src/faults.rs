//! What goes wrong, at random, in a run that asks for faults.

use std::ops::Range;

use concertina_core::{
    model::{CloudError, ErrorKind, Group, Readiness},
    time::{Duration, Timestamp, after},
};

use crate::world::{Happening, World};

pub(crate) struct Faults {
    rng: fastrand::Rng,
    outage: Range<Timestamp>,
    cloud_down: Option<(Timestamp, ErrorKind)>,
    api_down_until: Timestamp,
    out_of_stock: Option<(usize, Timestamp)>,
    lagging: Option<(Timestamp, Vec<Group>)>,
    /// The next changing call takes effect and its answer is lost.
    loses_answer: bool,
    /// The next instance never becomes a node.
    next_is_dud: bool,
    /// The process dies after this many more calls.
    calls_until_crash: Option<u32>,
}

impl Faults {
    pub fn new(seed: u64, outage: Range<Timestamp>) -> Self {
        let (cloud_down, api_down_until, out_of_stock, lagging, loses_answer, next_is_dud, calls_until_crash) =
            Default::default();
        Self {
            rng: fastrand::Rng::with_seed(!seed),
            outage,
            cloud_down,
            api_down_until,
            out_of_stock,
            lagging,
            loses_answer,
            next_is_dud,
            calls_until_crash,
        }
    }

    pub fn has_crashed(&self) -> bool {
        self.calls_until_crash == Some(0)
    }

    pub fn restart(&mut self) {
        self.calls_until_crash = None;
    }

    fn count_call(&mut self) -> Result<(), String> {
        let remaining =
            self.calls_until_crash.map(|calls| calls.checked_sub(1).ok_or("the process has died")).transpose()?;
        self.calls_until_crash = remaining;
        Ok(())
    }

    pub fn before_api_call(&mut self, now: Timestamp) -> Result<(), String> {
        self.count_call()?;
        if now < self.api_down_until { Err("the simulated API server is down".into()) } else { Ok(()) }
    }

    pub fn before_cloud_call(&mut self, now: Timestamp) -> Result<(), CloudError> {
        self.count_call().map_err(|why| CloudError::new(ErrorKind::Passing, why))?;
        self.cloud_down
            .filter(|(until, _)| now < *until)
            .or(self.outage.contains(&now).then_some((self.outage.end, ErrorKind::Passing)))
            .map_or(Ok(()), |(_, kind)| Err(CloudError::new(kind, "a simulated fault")))
    }

    pub fn after_cloud_change(&mut self) -> Result<(), CloudError> {
        if std::mem::take(&mut self.loses_answer) {
            Err(CloudError::new(ErrorKind::Passing, "the call timed out"))
        } else {
            Ok(())
        }
    }

    pub fn lagging_listing(&self, now: Timestamp) -> Option<Vec<Group>> {
        self.lagging.as_ref().filter(|(until, _)| now < *until).map(|(_, groups)| groups.clone())
    }

    pub fn is_out_of_stock(&self, pool: usize, now: Timestamp) -> bool {
        self.out_of_stock.is_some_and(|(which, until)| which == pool && now < until)
    }

    pub fn take_dud(&mut self) -> bool {
        std::mem::take(&mut self.next_is_dud)
    }
}

impl World<'_> {
    pub(crate) fn plan_fault(&mut self) {
        let Some((mean, until)) = self.conditions.faults else { return };
        let wait = Duration::from_secs(self.faults.rng.i64(1..=2 * mean.as_secs().max(1)));
        if after(self.now, wait) < until && !self.pools.is_empty() {
            self.plan(wait, Happening::Fault);
        } else {
            (self.faults.next_is_dud, self.faults.loses_answer) = (false, false);
        }
    }

    pub(crate) fn inject_fault(&mut self) {
        let (now, faults) = (self.now, &mut self.faults);
        let (pool, choice) = (faults.rng.usize(..self.pools.len()), faults.rng.u32(..11));
        let mut within = |seconds: i64| after(now, Duration::from_secs(faults.rng.i64(1..seconds)));
        match choice {
            0 => faults.cloud_down = Some((within(120), ErrorKind::Throttled)),
            1 => faults.cloud_down = Some((within(400), ErrorKind::Passing)),
            2 => faults.api_down_until = within(90),
            3 => faults.out_of_stock = Some((pool, within(1800))),
            4 => faults.lagging = Some((within(45), self.pools.iter().map(|pool| pool.group.clone()).collect())),
            5 => faults.loses_answer = true,
            6 => faults.next_is_dud = true,
            7 => faults.calls_until_crash = Some(faults.rng.u32(1..40)),
            8 => {
                let victim = faults.rng.choice(&self.pools[pool].group.instances).map(|instance| instance.id.clone());
                victim.into_iter().for_each(|instance| self.end_instance(pool, &instance));
            }
            9 => {
                let outage = Duration::from_secs(faults.rng.i64(30..2400));
                if let Some(name) = faults.rng.choice(self.cluster.nodes.keys()).cloned() {
                    self.set_readiness(&name, Readiness::Unreachable);
                    self.plan(outage, Happening::NodeRecovers(name));
                }
            }
            _ => {
                let group = &mut self.pools[pool].group;
                group.target += u32::from(group.bounds.is_some_and(|(_, max)| group.target < max));
                self.launch(pool);
            }
        }
        self.plan_fault();
    }
}
