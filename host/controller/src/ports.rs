//! What the loop needs from the world. The cloud's trait is the core's `Provider`.

use concertina_core::{
    memory::Memory,
    model::{Cluster, Group, Marks, Pod},
    policy::{Advisors, TemplateSource},
    time::Timestamp,
};

pub trait Clock {
    fn now(&self) -> Timestamp;
}

pub struct View {
    pub cluster: Cluster,
    /// Why it may be out of date.
    pub stale: Option<String>,
    /// Kinds that cannot be read at all.
    pub warnings: Vec<String>,
}

pub enum Eviction {
    /// The pod is terminating or gone.
    Done,
    /// A disruption budget does not allow it now.
    Refused(String),
    Failed(String),
}

/// Every call returns within a bounded time.
pub trait ClusterApi {
    fn view(&mut self) -> View;

    /// Whether this replica still leads. It is asked just before every change.
    fn may_act(&self) -> bool;

    fn save_memory(&mut self, memory: &Memory) -> Result<(), String>;

    /// Makes the taints and the cordon that Concertina owns on a node equal `marks`.
    fn set_marks(&mut self, node: &str, marks: Marks, now: Timestamp) -> Result<(), String>;

    /// From the API server, never from a cache.
    fn pods_on(&mut self, node: &str) -> Result<Vec<Pod>, String>;

    /// The provider id, in lower case, and the creation time of every Node. From the API server too.
    fn node_ids(&mut self) -> Result<Vec<(String, Timestamp)>, String>;

    fn evict(&mut self, pod: &Pod, grace_seconds: u32) -> Eviction;

    /// Past any budget; only for a forced window.
    fn delete_pod(&mut self, pod: &Pod, grace_seconds: u32) -> Result<(), String>;
}

pub trait Plugins {
    /// Takes up changes to plugins and their settings, and returns what is wrong with them.
    fn refresh(&mut self, cluster: &Cluster) -> Vec<String>;

    fn advisors(&self) -> Advisors<'_>;

    /// In the order that they are asked.
    fn template_sources(&self, group: &Group) -> Vec<&dyn TemplateSource>;
}

/// Chance decides between groups, and templates are the machines' own.
pub struct NoPlugins;

impl Plugins for NoPlugins {
    fn refresh(&mut self, _: &Cluster) -> Vec<String> {
        Vec::new()
    }

    fn advisors(&self) -> Advisors<'_> {
        Advisors::default()
    }

    fn template_sources(&self, _: &Group) -> Vec<&dyn TemplateSource> {
        Vec::new()
    }
}
