//! What outlives a pass. It is stored in the cluster, so a field may be added with a default and never renamed; any
//! other change needs a new [`VERSION`] and a migration in [`Memory::from_json`].

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    model::{AttachLimits, CloudError, Description, Labels, Resources, Sym, Taint, is_default},
    plan::RemovalReason,
    provider::Operation,
    settings::BackoffPolicy,
    time::{Duration, Timestamp, after},
};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub version: u32,
    pub groups: BTreeMap<String, GroupMemory>,
    /// Since when each node could have gone.
    pub unneeded: BTreeMap<String, Timestamp>,
    pub rolled_back: BTreeMap<String, RolledBack>,
    /// Nodes whose removal ended before the terminate call, until their taint is off.
    pub releasing: BTreeSet<String>,
    pub removals: BTreeMap<String, Removal>,
    /// Nodes whose replacements have been bought.
    pub moves: BTreeMap<String, Move>,
    /// Nodes whose replacement was abandoned, and until when no other is bought for them. An entry outlives that time
    /// by [`LONG_REST`], so that a second failure is known as one.
    pub not_replaced_until: BTreeMap<String, Timestamp>,
    pub landings: Vec<Landing>,
    /// Set when a move got no capacity, or its pods landed in the wrong place.
    pub move_backoff: Option<(Backoff, String)>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            version: VERSION,
            groups: BTreeMap::new(),
            unneeded: BTreeMap::new(),
            rolled_back: BTreeMap::new(),
            releasing: BTreeSet::new(),
            removals: BTreeMap::new(),
            moves: BTreeMap::new(),
            not_replaced_until: BTreeMap::new(),
            landings: Vec::new(),
            move_backoff: None,
        }
    }
}

impl Memory {
    pub fn from_json(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let unreadable = |error| format!("the stored memory is unreadable: {error}");
        match serde_json::from_str::<Versioned>(text).map_err(unreadable)?.version {
            VERSION => serde_json::from_str(text).map_err(unreadable),
            other => {
                Err(format!("the stored memory has format {other}, and this release reads {VERSION}; run a newer one"))
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupMemory {
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<GrowRequest>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<(Backoff, CloudError)>,
    /// Zones where a node was needed and the cloud put none.
    #[serde(skip_serializing_if = "is_default")]
    pub missed_zones: BTreeMap<Sym, Backoff>,
    /// [`digest`](crate::model::digest)s of the provider ids that have been Nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub registered: BTreeSet<String>,
    pub has_had_node: bool,
    /// Instances that have never been Nodes, by id.
    #[serde(skip_serializing_if = "is_default")]
    pub unregistered: BTreeMap<String, Unregistered>,
    #[serde(skip_serializing_if = "is_default")]
    pub unfilled_since: Option<Timestamp>,
    /// Its unfilled capacity failed, and is yet to be given up.
    #[serde(skip_serializing_if = "is_default")]
    pub must_withdraw: bool,
    /// Since when it has not been managed.
    #[serde(skip_serializing_if = "is_default")]
    pub absent_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub operations: Vec<PendingOperation>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_grown: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_shrunk: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_rollback: Option<Timestamp>,
    /// When the cloud last denied a terminate call, and its words. One that succeeds clears it.
    #[serde(skip_serializing_if = "is_default")]
    pub removal_denied: Option<(Timestamp, String)>,
    /// One pod of each kind that the latest nodes were bought for.
    #[serde(skip_serializing_if = "is_default")]
    pub bought_for: Vec<String>,
    /// The pending pods that its coming nodes are to hold.
    #[serde(skip_serializing_if = "is_default")]
    pub packing: Vec<NodeLoad>,
    #[serde(skip_serializing_if = "is_default")]
    pub lessons: Lessons,
    /// The last good answers of template sources, by instance type.
    #[serde(skip_serializing_if = "is_default")]
    pub descriptions: BTreeMap<String, Vec<Description>>,
    /// The sources whose last good answer was "not mine".
    #[serde(skip_serializing_if = "is_default")]
    pub declined_by: BTreeSet<String>,
}

/// Nodes that hold the same pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeLoad {
    pub nodes: u32,
    pub zone: String,
    /// How many of each kind, by a digest of their owner and size.
    pub pods: BTreeMap<String, u32>,
}

/// A scale-up, from just before the call until its nodes have come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GrowRequest {
    pub from: u32,
    pub target: u32,
    pub at: Timestamp,
    /// The cloud has accepted it. Until then it is sent again, with the same key.
    pub confirmed: bool,
    /// How many instances each zone must have for the pods that can use no other.
    pub needed_zones: BTreeMap<Sym, u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Unregistered {
    pub since: Timestamp,
    /// It appeared while a request of ours was open.
    pub asked_for: bool,
    pub given_up: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingOperation {
    pub handle: Operation,
    pub started: Timestamp,
    pub purpose: OperationPurpose,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OperationPurpose {
    Grow,
    Withdraw,
    Remove { node: String },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backoff {
    pub failed_at: Timestamp,
    pub wait: Duration,
}

impl Backoff {
    /// The back-off after one more failure. One inside a running back-off restarts it without doubling.
    pub fn next(previous: Option<Self>, policy: &BackoffPolicy, now: Timestamp) -> Self {
        let wait = match previous.filter(|previous| !previous.is_forgotten(policy, now)) {
            None => policy.initial,
            Some(previous) if previous.holds(now) => previous.wait,
            Some(previous) => previous.wait.saturating_mul(2).min(policy.max).max(policy.initial),
        };
        Self { failed_at: now, wait }
    }

    pub fn until(&self) -> Timestamp {
        after(self.failed_at, self.wait)
    }

    pub fn holds(&self, now: Timestamp) -> bool {
        now < self.until()
    }

    pub fn is_forgotten(&self, policy: &BackoffPolicy, now: Timestamp) -> bool {
        !self.holds(now) && now.duration_since(self.failed_at) >= policy.reset
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub group: String,
    pub instance: String,
    pub reason: RemovalReason,
    pub step: RemovalStep,
    /// When the step began, or the drain last made progress.
    pub since: Timestamp,
    /// The pods that were found a place.
    pub evict: Vec<String>,
    /// The time window that overrides the pods' protections.
    #[serde(default)]
    pub forced_by: Option<String>,
    pub started: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RemovalStep {
    Tainting,
    Tainted,
    Draining,
    /// Workloads are gone; DaemonSet pods were asked to stop.
    Drained,
    /// The terminate call may have been sent.
    TerminateUnsure,
    Terminated,
}

/// A removal that failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolledBack {
    pub at: Timestamp,
    pub why: String,
    /// A pod came in spite of the taint.
    pub taint_was_ignored: bool,
}

/// How long a drain or replacement is not tried again when it would fail the same way, since each try does harm.
pub const LONG_REST: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub reason: RemovalReason,
    pub started: Timestamp,
}

/// Pods evicted by a move, until it is known where their replacements went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Landing {
    pub node: String,
    /// `namespace/name` of their controllers.
    pub owners: BTreeSet<String>,
    /// They are steered away from on-demand nodes.
    pub on_spot: bool,
    pub since: Timestamp,
    #[serde(default)]
    pub drained: Option<Timestamp>,
}

/// What a group's real nodes showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lessons {
    /// A change of launch configuration voids them.
    pub launch_config: String,
    pub machines: BTreeMap<String, Observed>,
    /// A digest of what the sources stated. A change voids the corrections.
    pub stated: String,
    pub corrections: Vec<Correction>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Observed {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// What every node's static pods request, and its DaemonSet pods beyond their templates.
    pub overhead: Resources,
    pub attach_limits: AttachLimits,
}

/// A field of the template that a wasted node disproved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub node: Sym,
    pub pod: String,
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fact {
    Label { key: Sym, value: Option<Sym> },
    Taint(Taint),
    Allocatable { resource: String, amount: i64 },
}
