//! A cluster and cloud that change only when the loop or the test changes them.

use std::{cell::RefCell, sync::Arc};

use concertina_controller::{Clock, ClusterApi, Controller, Eviction, NoPlugins, Options, Plugins, Report, View};
use concertina_core::{
    memory::Memory,
    model::*,
    provider::{Operation, Progress, Provider},
    settings::Settings,
    time::{Duration, Timestamp, after},
};

#[derive(Default)]
pub struct Rig {
    pub now: Timestamp,
    pub settings: Settings,
    pub cluster: Cluster,
    pub groups: Vec<Group>,
    /// Provider ids of Nodes that the API server has and the watch does not show.
    pub unwatched: Vec<String>,
    pub listing_fails: bool,
    /// What every changing cloud call fails with.
    pub refusal: Option<ErrorKind>,
    /// Evictions and changing cloud calls, the refused ones too.
    pub calls: Vec<String>,
    pub memory: Memory,
}

/// Of one type with four cores, at zero.
pub fn group(name: &str) -> Group {
    let capacity = [("cpu", 4000), ("pods", 110)].into_iter().collect();
    let machines = vec![Machine { name: "four".into(), capacity, ..Machine::default() }];
    Group { name: name.into(), bounds: Some((0, 9)), machines, ..Group::default() }
}

pub fn shape(cpu: i64) -> Shape {
    let owner = Some(Owner { kind: "ReplicaSet".into(), name: "app".into() });
    Shape { namespace: "default".into(), owner, requests: [("cpu", cpu)].into_iter().collect(), ..Shape::default() }
}

/// The node `old` runs the pod `first`, which a node of the group `cheap` could run for half the price.
pub fn replaceable() -> Rig {
    let priced = |name: &str, price: f64| Group { price_per_hour: Some(price), ..group(name) };
    let mut rig = Rig::new(vec![priced("dear", 2.0), priced("cheap", 1.0)]);
    rig.settings.moves.consolidate = true;
    rig.join("old");
    rig.add_pod("first", shape(3000), Some("old"));
    rig
}

impl Rig {
    pub fn new(groups: Vec<Group>) -> Self {
        Self { groups, now: Timestamp::from_second(1_800_000_000).unwrap(), ..Self::default() }
    }

    /// An instance of the first group.
    pub fn launch(&mut self, id: &str) {
        let (group, provider_id) = (&mut self.groups[0], format!("rig:///{id}"));
        group.instances.push(Instance {
            id: id.into(),
            provider_id,
            state: InstanceState::Running,
            ..Instance::default()
        });
        group.target = group.target.max(group.instances.len() as u32);
    }

    /// An instance of the first group, and its Node.
    pub fn join(&mut self, name: &str) -> &mut Node {
        self.launch(name);
        let allocatable = self.groups[0].machines[0].capacity.clone();
        let (provider_id, readiness, now) = (format!("rig:///{name}"), Readiness::Ready, self.now);
        let node = Node {
            name: name.into(),
            provider_id,
            allocatable,
            readiness,
            created: now,
            since: now,
            ..Node::default()
        };
        self.cluster.nodes.insert(name.into(), Arc::new(node));
        self.node(name)
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(self.cluster.nodes.get_mut(name).unwrap())
    }

    pub fn add_pod(&mut self, name: &str, shape: Shape, node: Option<&str>) {
        let (key, node): (Arc<str>, _) = (format!("default/{name}").into(), node.map(Sym::from));
        let (shape, unschedulable) = (shape.into(), node.is_none());
        let pod = Pod { key: key.clone(), shape, node, unschedulable, created: self.now, ..Pod::default() };
        self.cluster.pods.insert(key, Arc::new(pod));
    }

    /// A pass of a process that has just started, ten seconds after the last one.
    pub fn pass_with(&mut self, plugins: &mut dyn Plugins) -> Report {
        self.passes(1, plugins)
    }

    pub fn pass(&mut self) -> Report {
        self.pass_with(&mut NoPlugins)
    }

    /// The last pass of a process that runs for so long.
    pub fn run_minutes(&mut self, minutes: u32) -> Report {
        self.passes(minutes * 6, &mut NoPlugins)
    }

    pub fn run_until(&mut self, holds: impl Fn(&Self) -> bool) {
        assert!(
            (0..1000).any(|_| holds(self) || {
                self.pass();
                false
            }),
            "{:?}",
            self.calls
        );
    }

    fn passes(&mut self, count: u32, plugins: &mut dyn Plugins) -> Report {
        let (settings, memory, scan_interval) = (self.settings.clone(), self.memory.clone(), Duration::from_secs(10));
        let options =
            Options { settings, selection: Default::default(), scan_interval, dry_run: false, seed: 0, own_pod: None };
        let shared = RefCell::new(self);
        let (mut cluster, mut cloud, clock) = (Handle(&shared), Handle(&shared), Handle(&shared));
        let mut controller = Controller::new(&mut cluster, &mut cloud, &clock, &options, memory);
        let mut pass = || {
            let later = after(clock.now(), scan_interval);
            shared.borrow_mut().now = later;
            controller.pass(plugins)
        };
        (1..count).for_each(|_| drop(pass()));
        pass()
    }
}

struct Handle<'h, 'r>(&'h RefCell<&'r mut Rig>);

impl Clock for Handle<'_, '_> {
    fn now(&self) -> Timestamp {
        self.0.borrow().now
    }
}

impl ClusterApi for Handle<'_, '_> {
    fn view(&mut self) -> View {
        View { cluster: self.0.borrow().cluster.clone(), stale: None, warnings: Vec::new() }
    }

    fn may_act(&self) -> bool {
        true
    }

    fn save_memory(&mut self, memory: &Memory) -> Result<(), String> {
        self.0.borrow_mut().memory.clone_from(memory);
        Ok(())
    }

    fn set_marks(&mut self, name: &str, marks: Marks, _: Timestamp) -> Result<(), String> {
        let mut rig = self.0.borrow_mut();
        let node = rig.node(name);
        node.taints = Vec::from_iter(marks.removal.then(|| Taint::new(REMOVAL_TAINT, "", Effect::NoSchedule)));
        (node.cordoned, node.marks) = (marks.cordon, marks);
        Ok(())
    }

    fn pods_on(&mut self, node: &str) -> Result<Vec<Pod>, String> {
        let rig = self.0.borrow();
        Ok(rig
            .cluster
            .pods
            .values()
            .filter(|pod| pod.node.as_deref() == Some(node))
            .map(|pod| (**pod).clone())
            .collect())
    }

    fn node_ids(&mut self) -> Result<Vec<(String, Timestamp)>, String> {
        let rig = self.0.borrow();
        let watched = rig.cluster.nodes.values().map(|node| (node.provider_id.clone(), node.created));
        Ok(watched.chain(rig.unwatched.iter().map(|id| (id.clone(), rig.now))).collect())
    }

    fn evict(&mut self, pod: &Pod, _: u32) -> Eviction {
        let mut rig = self.0.borrow_mut();
        rig.calls.push(format!("evict {}", pod.name()));
        rig.cluster.pods.remove(&pod.key);
        Eviction::Done
    }

    fn delete_pod(&mut self, pod: &Pod, _: u32) -> Result<(), String> {
        panic!("{} was deleted past its budget", pod.key)
    }
}

impl Handle<'_, '_> {
    fn change(
        &self,
        call: String,
        of: &Group,
        apply: impl FnOnce(&mut Group),
    ) -> Result<Option<Operation>, CloudError> {
        let mut rig = self.0.borrow_mut();
        rig.calls.push(call);
        rig.refusal.map_or(Ok(()), |kind| Err(CloudError::new(kind, "refused")))?;
        apply(rig.groups.iter_mut().find(|group| group.name == of.name).unwrap());
        Ok(None)
    }
}

impl Provider for Handle<'_, '_> {
    fn list(&mut self) -> Result<Vec<Group>, CloudError> {
        let rig = self.0.borrow();
        if rig.listing_fails { Err(CloudError::new(ErrorKind::Passing, "no answer")) } else { Ok(rig.groups.clone()) }
    }

    fn grow(&mut self, group: &Group, target: u32, _: &str) -> Result<Option<Operation>, CloudError> {
        self.change(format!("grow {} {target}", group.name), group, |group| group.target = target)
    }

    fn delete(&mut self, group: &Group, doomed: &Instance, _: &str) -> Result<Option<Operation>, CloudError> {
        self.change(format!("delete {}", doomed.id), group, |group| {
            group.instances.retain(|instance| instance.id != doomed.id);
            group.target -= 1;
        })
    }

    fn withdraw(&mut self, group: &Group, _: &str) -> Result<Option<Operation>, CloudError> {
        self.change(format!("withdraw {}", group.name), group, |group| group.target -= group.unfilled())
    }

    fn poll(&mut self, _: &Operation) -> Result<Progress, CloudError> {
        Ok(Progress::Done)
    }
}
