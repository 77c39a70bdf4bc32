//! The machines of a stand-in cloud. Each cloud's server is a view of this, and the kubelet makes nodes from it.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::http::Reply;

/// A machine has 4 cores and 16 GiB, unless `allocatable` says otherwise.
#[derive(Clone, Default)]
pub struct Pool {
    pub name: String,
    /// Letters, such as `a`.
    pub zones: Vec<char>,
    pub min: u32,
    pub max: u32,
    pub size: u32,
    pub gpus: u32,
    /// Its GPUs are devices, which are published three seconds after its node.
    pub uses_dra: bool,
    /// On AWS, stated in the group's tags.
    pub allocatable: Vec<(String, String)>,
    pub price: Option<f64>,
    pub labels: Vec<(String, String)>,
    /// Keys of taints with the value `true` and the effect `NoSchedule`.
    pub taints: Vec<String>,
    /// On AWS: an EKS managed node group, and not a group with template tags.
    pub managed: bool,
    pub out_of_stock: bool,
    /// Its instances never become nodes.
    pub is_dud: bool,
    /// Its nodes lack the labels that the cloud states.
    pub drops_labels: bool,
    /// Its nodes have other provider ids than the cloud lists.
    pub has_wrong_ids: bool,
    /// Its nodes register with this taint, which is lifted after three seconds.
    pub startup_taint: Option<&'static str>,
    /// The cloud is rolling out a new version to it.
    pub is_upgrading: bool,
    /// On AWS: it is tagged for another cluster.
    pub is_foreign: bool,
    /// On AWS: more tags.
    pub tags: Vec<(String, String)>,
    /// On AWS, once its launch template has been changed: that template's id, and how often.
    pub template_id: Option<String>,
    pub revision: u32,
    /// No pod becomes Ready on a machine of this revision.
    pub broken_revision: Option<u32>,
    pub is_refreshing: bool,
    /// On AWS: one stopped instance waits in its warm pool.
    pub has_warm_pool: bool,
    pub failed_at: Option<Timestamp>,
    pub machines: Vec<Machine>,
    /// Deleted machines, and when each is gone. They no longer count in `size`, and their nodes run on.
    pub deleted: Vec<(Machine, Instant)>,
}

#[derive(Clone)]
pub struct Machine {
    pub id: String,
    pub zone: char,
    pub launched: Instant,
    pub revision: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Throttle,
    Fail,
    /// A change takes effect, and its answer never comes.
    Hang,
    /// A change takes effect, and a gateway answers 504.
    LoseAnswer,
    /// A change has no effect, and gets the same answer.
    LoseWrite,
    /// Requests whose action or path has these words are not allowed.
    Deny(&'static str),
    /// Such requests take this many seconds.
    Slow(&'static str, u64),
}

#[derive(Default)]
pub struct State {
    pub pools: Vec<Pool>,
    pub boot_time: Duration,
    /// How many milliseconds a new Node may take to become Ready. With `None` it registers Ready.
    pub ready_after: Option<std::ops::Range<u64>>,
    pub delete_time: Duration,
    pub fault: Option<Fault>,
    /// Calls that met the fault.
    pub faulted: u32,
    /// The only bearer token that is accepted.
    pub token: String,
    pub launched: u32,
    /// Each change that the autoscaler made, such as `resize gpu 1` or `delete gpu`, and when.
    pub changes: Vec<(String, Instant)>,
    /// Each request's action or path.
    pub requests: Vec<String>,
    /// What must never happen, such as a machine deleted with pods on it.
    pub violations: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Fleet(Arc<Mutex<State>>);

impl Pool {
    /// At zero in zone `a`, with the label `pool`.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), zones: vec!['a'], max: 5, ..Self::default() }.label("pool", name)
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    pub fn taint(mut self, key: &str) -> Self {
        self.taints.push(key.into());
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn label_map(&self) -> Value {
        self.labels.iter().cloned().collect()
    }

    pub fn taint_list(&self, effect: &str) -> Value {
        self.taints.iter().map(|key| json!({"key": key, "value": "true", "effect": effect})).collect()
    }

    pub fn dying(&self) -> impl Iterator<Item = &Machine> {
        self.deleted.iter().filter(|(_, gone)| Instant::now() < *gone).map(|(machine, _)| machine)
    }

    pub fn unfilled(&self) -> u32 {
        self.size.saturating_sub(self.machines.len() as u32)
    }
}

impl Fleet {
    pub fn new(pools: Vec<Pool>) -> Self {
        let fleet = Self(Arc::new(Mutex::new(State {
            pools,
            boot_time: Duration::from_secs(1),
            delete_time: Duration::from_secs(3),
            token: "first-token".into(),
            ..State::default()
        })));
        fleet.lock().reconcile();
        fleet
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn pool(&self, name: &str) -> Pool {
        self.lock().pool(name).unwrap().clone()
    }

    /// A change by someone other than the autoscaler.
    pub fn change(&self, name: &str, change: impl FnOnce(&mut Pool)) {
        let mut state = self.lock();
        change(state.pool(name).unwrap());
        state.reconcile();
    }

    /// Answers a request as the present fault has it. `refuse` words a status as the cloud would.
    pub fn serve(
        &self,
        request: &str,
        is_change: bool,
        refuse: fn(u16) -> Reply,
        answer: impl FnOnce() -> Reply,
    ) -> Reply {
        let fault = self.lock().admit(request, is_change);
        let reply = match fault {
            Some(Fault::Throttle) => return refuse(429),
            Some(Fault::Fail) => return refuse(500),
            Some(Fault::Deny(_)) => return refuse(403),
            Some(Fault::LoseWrite) => return refuse(504),
            Some(Fault::Hang | Fault::LoseAnswer | Fault::Slow(..)) | None => answer(),
        };
        match fault {
            Some(Fault::LoseAnswer) => return refuse(504),
            Some(Fault::Hang) => std::thread::sleep(Duration::from_secs(16)),
            Some(Fault::Slow(_, seconds)) => std::thread::sleep(Duration::from_secs(seconds)),
            _ => {}
        }
        reply
    }

    pub fn changes(&self) -> Vec<String> {
        self.lock().changes.iter().map(|(change, _)| change.clone()).collect()
    }
}

impl State {
    pub fn pool(&mut self, name: &str) -> Option<&mut Pool> {
        self.pools.iter_mut().find(|pool| pool.name == name)
    }

    /// A new machine goes to the zone with the fewest; of equal zones, the last.
    fn reconcile(&mut self) {
        for pool in &mut self.pools {
            pool.machines.truncate(pool.size as usize);
            if pool.out_of_stock && pool.unfilled() > 0 {
                pool.failed_at = Some(Timestamp::now());
                continue;
            }
            for _ in 0..pool.unfilled() {
                let zone = *pool
                    .zones
                    .iter()
                    .rev()
                    .min_by_key(|zone| pool.machines.iter().filter(|machine| machine.zone == **zone).count())
                    .unwrap();
                self.launched += 1;
                pool.failed_at = None;
                pool.machines.push(Machine {
                    id: format!("i-{:08x}", self.launched),
                    zone,
                    launched: Instant::now(),
                    revision: pool.revision,
                });
            }
        }
    }

    pub fn resize(&mut self, name: &str, size: u32) {
        let pool = self.pool(name).unwrap();
        pool.size = size;
        if (size as usize) < pool.machines.len() {
            self.violations.push(format!("{name} was lowered to {size}, which lets the cloud pick a victim"));
        }
        self.changes.push((format!("resize {name} {size}"), Instant::now()));
        self.reconcile();
    }

    /// Whether the machine existed.
    pub fn delete(&mut self, id: &str) -> bool {
        let Some(pool) = self.pools.iter_mut().find(|pool| pool.machines.iter().any(|machine| machine.id == id)) else {
            return false;
        };
        let gone = Instant::now() + self.delete_time;
        pool.deleted.extend(pool.machines.extract_if(.., |machine| machine.id == id).map(|machine| (machine, gone)));
        pool.size -= 1;
        self.changes.push((format!("delete {}", pool.name), Instant::now()));
        true
    }

    /// Notes a request, and returns the fault that it meets.
    fn admit(&mut self, request: &str, is_change: bool) -> Option<Fault> {
        self.requests.push(request.into());
        let fault = self.fault.filter(|fault| match fault {
            Fault::Throttle | Fault::Fail => true,
            Fault::Hang | Fault::LoseAnswer | Fault::LoseWrite => is_change,
            Fault::Deny(words) | Fault::Slow(words, _) => request.contains(words),
        });
        self.faulted += u32::from(fault.is_some());
        fault
    }
}
