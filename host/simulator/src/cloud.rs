//! The simulated cloud. Like an Auto Scaling group, a pool balances its zones and reports a failed launch later.

use std::sync::Arc;

use concertina_core::{
    model::*,
    provider::{Operation, Progress, Provider},
    time::Duration,
};

use crate::world::{Handle, Happening, World};

const SHUTDOWN: Duration = Duration::from_secs(20);
const RETRY_LAUNCH: Duration = Duration::from_secs(60);

impl World<'_> {
    /// Instances that the input lists without a Node are booting.
    pub(crate) fn adopt_instances(&mut self) {
        for pool in 0..self.pools.len() {
            self.pools[pool]
                .group
                .instances
                .retain(|instance| instance.state != InstanceState::Terminating && instance.error.is_none());
            for instance in self.pools[pool].group.instances.clone() {
                if self.node_of(&instance).is_none() {
                    self.plan(self.conditions.boot_time, Happening::NodeJoins { pool, instance: instance.id.clone() });
                }
                self.plan_interruption(pool, instance.id);
            }
            self.launch(pool);
        }
    }

    fn node_of(&self, instance: &Instance) -> Option<Arc<Node>> {
        self.cluster.nodes.values().find(|node| node.provider_id == instance.provider_id).cloned()
    }

    pub(crate) fn launch(&mut self, pool: usize) {
        if self.pools[pool].group.unfilled() > 0
            && (self.faults.is_out_of_stock(pool, self.now) || self.rng.f64() < self.conditions.capacity_error_rate)
        {
            let error = CloudError {
                kind: ErrorKind::NoCapacity,
                message: "the simulated cloud is out of capacity".into(),
                at: Some(self.now),
            };
            self.pools[pool].group.launch_error = Some(error);
            return self.plan(RETRY_LAUNCH, Happening::Reconcile);
        }
        for _ in 0..self.pools[pool].group.unfilled() {
            let id = format!("sim-{}", self.next_serial());
            let group = &mut self.pools[pool].group;
            let size = |zone: &Zone| group.live_instances().filter(|instance| instance.zone == zone.name).count();
            let zone = group
                .zones
                .iter()
                .map(|zone| (size(zone), self.rng.u32(..), &zone.name))
                .min()
                .map(|(.., name)| name.clone());
            let provider_id = format!("sim:///{id}");
            group.launch_error = None;
            group.instances.push(Instance {
                id: id.clone(),
                provider_id,
                zone: zone.unwrap_or_default(),
                state: InstanceState::Starting,
                ..Instance::default()
            });
            self.meter.launched += 1;
            if !self.faults.take_dud() {
                self.plan(self.conditions.boot_time, Happening::NodeJoins { pool, instance: id.clone() });
            }
            self.plan_interruption(pool, id);
        }
    }

    fn plan_interruption(&mut self, pool: usize, instance: String) {
        if self.pools[pool].is_spot && self.conditions.spot_interruptions_per_hour > 0.0 {
            let hours = -(1.0 - self.rng.f64()).ln() / self.conditions.spot_interruptions_per_hour;
            self.plan(
                Duration::from_secs((hours * 3600.0).min(1e9) as i64),
                Happening::InstanceEnds { pool, instance },
            );
        }
    }

    pub(crate) fn join(&mut self, pool: usize, id: &str) {
        let pool = &mut self.pools[pool];
        let Some(instance) =
            pool.group.instances.iter_mut().find(|i| i.id == id && i.state != InstanceState::Terminating)
        else {
            return;
        };
        instance.state = InstanceState::Running;
        let zone = pool.group.zones.iter().position(|zone| zone.name == instance.zone).unwrap_or(0);
        let name = Sym::from(format!("{}-{}", pool.group.name, id.trim_start_matches("sim-")));
        let mut node = Node {
            name: name.clone(),
            provider_id: instance.provider_id.clone(),
            created: self.now,
            since: self.now,
            ..pool.template.nodes[zone].clone()
        };
        node.labels.set(HOSTNAME.into(), name.clone());
        self.cluster.attach_limits.insert((*name).into(), Arc::new(pool.template.attach_limits.clone()));
        for daemon in self.cluster.daemon_sets.clone().values() {
            if daemon.node_rules.selects(&node) && daemon.node_rules.untolerated(&node).is_none() {
                self.start_daemon(daemon, &name);
            }
        }
        self.cluster.nodes.insert((*name).into(), Arc::new(node));
        self.must_schedule = true;
    }

    /// Also how a spot instance is taken back, after which the cloud replaces it.
    pub(crate) fn end_instance(&mut self, pool: usize, id: &str) {
        let instances = &mut self.pools[pool].group.instances;
        let Some(instance) = instances.iter().position(|instance| instance.id == id).map(|at| instances.remove(at))
        else {
            return;
        };
        self.meter.interruptions += u32::from(instance.state != InstanceState::Terminating);
        if let Some(node) = self.node_of(&instance) {
            for key in self.pods_on(&node.name).map(|pod| pod.key.clone()).collect::<Vec<_>>() {
                self.stop_pod(&key, Duration::ZERO);
            }
            self.cluster.nodes.remove(&*node.name);
            self.cluster.attach_limits.remove(&*node.name);
        }
        self.launch(pool);
    }

    fn pool_of(&self, group: &Group) -> Result<usize, CloudError> {
        self.pools
            .iter()
            .position(|pool| pool.group.name == group.name)
            .ok_or_else(|| CloudError::new(ErrorKind::Invalid, "no such group"))
    }

    fn grow(&mut self, asked: &Group, target: u32) -> Result<(), CloudError> {
        let pool = self.pool_of(asked)?;
        let size = self.pools[pool].group.target;
        if target <= asked.target || asked.bounds.is_some_and(|(_, max)| target > max) {
            self.violation(format!("group {} was asked to go from {} to {target}", asked.name, asked.target));
        }
        if size != target && size != asked.target {
            return Err(CloudError::new(ErrorKind::Conflict, format!("its size is now {size}")));
        }
        self.pools[pool].group.target = target;
        self.launch(pool);
        Ok(())
    }

    fn delete(&mut self, asked: &Group, doomed: &Instance) -> Result<(), CloudError> {
        let pool = self.pool_of(asked)?;
        let holds =
            |pod: &&Arc<Pod>| pod.shape.role == Role::Workload && pod.shape.priority >= -10 && pod.deleting.is_none();
        if let Some(pod) = self.node_of(doomed).and_then(|node| self.pods_on(&node.name).find(holds).cloned()) {
            self.violation(format!("instance {} was terminated with pod {} on it", doomed.id, pod.key));
        }
        let group = &mut self.pools[pool].group;
        let instance = group
            .instances
            .iter_mut()
            .find(|instance| instance.id == doomed.id && instance.state != InstanceState::Terminating);
        let instance = instance.ok_or_else(|| CloudError::new(ErrorKind::Conflict, "it is no longer in service"))?;
        if group.target <= group.cloud_min {
            return Err(CloudError::new(ErrorKind::Invalid, "the group is at its minimum"));
        }
        instance.state = InstanceState::Terminating;
        group.target -= 1;
        self.plan(SHUTDOWN, Happening::InstanceEnds { pool, instance: doomed.id.clone() });
        Ok(())
    }
}

impl Handle<'_, '_> {
    fn change(self, apply: impl FnOnce(&mut World) -> Result<(), CloudError>) -> Result<Option<Operation>, CloudError> {
        let world = &mut *self.0.borrow_mut();
        world.faults.before_cloud_call(world.now)?;
        apply(world)?;
        world.faults.after_cloud_change().map(|()| None)
    }
}

impl Provider for Handle<'_, '_> {
    fn list(&mut self) -> Result<Vec<Group>, CloudError> {
        let world = &mut *self.0.borrow_mut();
        world.faults.before_cloud_call(world.now)?;
        Ok(world
            .faults
            .lagging_listing(world.now)
            .unwrap_or_else(|| world.pools.iter().map(|pool| pool.group.clone()).collect()))
    }

    fn grow(&mut self, group: &Group, target: u32, _: &str) -> Result<Option<Operation>, CloudError> {
        self.change(|world| world.grow(group, target))
    }

    fn delete(&mut self, group: &Group, instance: &Instance, _: &str) -> Result<Option<Operation>, CloudError> {
        self.change(|world| world.delete(group, instance))
    }

    fn withdraw(&mut self, group: &Group, _: &str) -> Result<Option<Operation>, CloudError> {
        self.change(|world| {
            let pool = world.pool_of(group)?;
            let group = &mut world.pools[pool].group;
            group.target = (group.target - group.unfilled()).max(group.cloud_min.min(group.target));
            Ok(())
        })
    }

    fn poll(&mut self, _: &Operation) -> Result<Progress, CloudError> {
        Ok(Progress::Done)
    }
}
