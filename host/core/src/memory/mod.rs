//! What outlives a pass. It is stored in the cluster, so a field may be added with a default and never renamed; any
//! other change needs a new [`VERSION`] and a migration in [`Memory::from_json`].

mod history;
mod learned;
mod rollout;
mod stored;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use history::GroupHistory;
pub use learned::{Correction, Fact, Learned, Observed};
pub use rollout::{ReadinessCheck, Rollout};
use serde::{Deserialize, Serialize};
pub use stored::{MAX_STORED_BYTES, Stored};

use crate::{
    model::{CloudError, Description, Notice, Sym, is_default},
    plan::RemovalReason,
    policy::Values,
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
    /// Nodes with our taint whose instance a listing showed terminating, and since when it has been listed in service
    /// again, if it has.
    #[serde(skip_serializing_if = "is_default")]
    pub terminating: BTreeMap<String, Option<Timestamp>>,
    pub removals: BTreeMap<String, Removal>,
    /// Nodes whose replacements have been bought.
    pub moves: BTreeMap<String, Move>,
    /// Nodes whose replacement was abandoned, and until when no other is bought for them. An entry outlives that time
    /// by [`LONG_RETRY_DELAY`], so that a second failure is known as one.
    pub not_replaced_until: BTreeMap<String, Timestamp>,
    #[serde(rename = "landings")]
    pub placement_checks: Vec<PlacementCheck>,
    /// Set when a move got no capacity, or its pods landed in the wrong place.
    pub move_backoff: Option<(Backoff, String)>,
    /// At most one for each workload.
    #[serde(skip_serializing_if = "is_default")]
    pub replacements: Vec<Replacement>,
    /// By `namespace/name` of the Deployment.
    #[serde(skip_serializing_if = "is_default")]
    pub successor_failures: BTreeMap<String, SuccessorFailure>,
    /// By `namespace/name`: pods that seem to fit a node, and that the scheduler refuses.
    #[serde(skip_serializing_if = "is_default")]
    pub refused_pods: BTreeMap<String, RefusedPod>,
    /// By plugin.
    #[serde(skip_serializing_if = "is_default")]
    pub plugin_stores: BTreeMap<String, PluginStore>,
    /// By instance id: those that came from a queue, and so are on no node.
    #[serde(skip_serializing_if = "is_default")]
    pub notices: BTreeMap<String, Notice>,
    /// By `namespace/name`: the waiting gangs that nodes were bought for.
    #[serde(skip_serializing_if = "is_default")]
    pub gangs: BTreeMap<String, GangWait>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GangWait {
    /// When this attempt's first node was bought, and the groups that it has bought from.
    pub since: Option<Timestamp>,
    pub groups: BTreeSet<String>,
    /// The groups that delivered only a part. Meanwhile neither they nor their nodes are used for it.
    pub avoided: BTreeMap<String, Backoff>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PluginStore {
    pub values: Arc<Values>,
    /// Since when no plugin of its name has been loaded.
    #[serde(skip_serializing_if = "is_default")]
    pub absent_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RefusedPod {
    pub uid: String,
    /// From then on the scheduler is believed.
    pub due: Timestamp,
    pub has_had_node: bool,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            version: VERSION,
            refused_pods: BTreeMap::new(),
            plugin_stores: BTreeMap::new(),
            notices: BTreeMap::new(),
            gangs: BTreeMap::new(),
            groups: BTreeMap::new(),
            unneeded: BTreeMap::new(),
            rolled_back: BTreeMap::new(),
            releasing: BTreeSet::new(),
            terminating: BTreeMap::new(),
            removals: BTreeMap::new(),
            moves: BTreeMap::new(),
            not_replaced_until: BTreeMap::new(),
            placement_checks: Vec::new(),
            move_backoff: None,
            replacements: Vec::new(),
            successor_failures: BTreeMap::new(),
        }
    }
}

impl Memory {
    /// Whether the instance of this Node was in a group, and is not in that group's listing now.
    pub fn has_left_its_group(&self, provider_id: &str) -> bool {
        let mut groups = self.groups.values().filter(|group| !group.departed.is_empty()).peekable();
        groups.peek().is_some() && {
            let id = crate::model::digest(provider_id);
            groups.any(|group| group.departed.contains_key(&id))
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
    /// Of those, the ones that the group no longer lists while their Node is still there, and since when.
    #[serde(skip_serializing_if = "is_default")]
    pub departed: BTreeMap<String, Timestamp>,
    pub has_had_node: bool,
    /// Instances that have never been Nodes, by id.
    #[serde(skip_serializing_if = "is_default")]
    pub unregistered: BTreeMap<String, Unregistered>,
    /// Since when each instance had been waited for that went without becoming a Node. Its replacement takes that over,
    /// or a health check that is quicker than our timeout would hide a failure for ever.
    #[serde(skip_serializing_if = "is_default")]
    pub vanished: Vec<Timestamp>,
    /// When the newest Node that no instance claimed was created, as of the last pass in which the group lacked no
    /// Node. An unclaimed Node that is newer could be one of its instances.
    #[serde(skip_serializing_if = "is_default")]
    pub newest_unclaimed: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub unfilled_since: Option<Timestamp>,
    /// Its unfilled capacity failed, and is yet to be withdrawn.
    #[serde(skip_serializing_if = "is_default")]
    pub must_withdraw: bool,
    /// Since when it has not been managed.
    #[serde(skip_serializing_if = "is_default")]
    pub absent_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub operations: Vec<PendingOperation>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_grown: Option<Timestamp>,
    /// Such growth starts no cool-down, so it is kept apart.
    #[serde(skip_serializing_if = "is_default")]
    pub last_grown_for_move: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_shrunk: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_rollback: Option<Timestamp>,
    /// When the cloud last denied a terminate call, and its words. One that succeeds clears it.
    #[serde(skip_serializing_if = "is_default")]
    pub removal_denied: Option<(Timestamp, String)>,
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Option<Rollout>,
    /// When one of its nodes last had a spot notice, to the minute.
    #[serde(skip_serializing_if = "is_default")]
    pub reclaimed_at: Option<Timestamp>,
    /// One pod of each kind that the latest nodes were bought for.
    #[serde(skip_serializing_if = "is_default")]
    pub bought_for: Vec<String>,
    /// The pending pods that its coming nodes are to hold.
    #[serde(skip_serializing_if = "is_default")]
    pub packing: Vec<NodeLoad>,
    #[serde(skip_serializing_if = "is_default")]
    pub history: GroupHistory,
    #[serde(rename = "lessons", skip_serializing_if = "is_default")]
    pub learned: Learned,
    /// The time of the latest request to forget `learned` that was carried out.
    #[serde(skip_serializing_if = "is_default")]
    pub forgotten_at: Option<Timestamp>,
    /// The last good answers of template sources, by instance type.
    #[serde(skip_serializing_if = "is_default")]
    pub descriptions: BTreeMap<String, Vec<Description>>,
    /// The sources whose last good answer was "not mine".
    #[serde(skip_serializing_if = "is_default")]
    pub declined_by: BTreeSet<String>,
    /// A digest of the tags and documents that those answers were given for.
    #[serde(skip_serializing_if = "is_default")]
    pub described_from: String,
    /// Only in the stored form: what several instance types have in common.
    #[serde(skip_serializing_if = "is_default")]
    pub shared: stored::Shared,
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
    /// When its terminate call may have been sent.
    #[serde(rename = "givenUp")]
    pub terminated_at: Option<Timestamp>,
    /// The cloud refused that call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_refused: bool,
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
    /// The time window that overrides the pods' protections, as of the latest plan.
    #[serde(default)]
    pub forced_by: Option<String>,
    pub started: Timestamp,
    /// The pods whose eviction was accepted. The watch may not show that yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evicted: BTreeSet<String>,
    /// A call failed, and is not tried again before this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    /// Its termination was accepted and counted, before the cloud's operation failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_counted: bool,
    /// As of the latest plan.
    #[serde(default, skip_serializing_if = "is_default")]
    pub urgency: Option<Urgency>,
}

/// The terms of a drain that the cloud will not wait for. It takes what pods it may, and nothing but the end of its
/// notice calls it off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Urgency {
    /// When the node is sure to be lost.
    pub lost_at: Option<Timestamp>,
    /// Each of its pods fits a node that is Ready.
    pub has_room: bool,
    /// The instance is left to the cloud, even once it is empty.
    pub keeps_instance: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemovalStep {
    Tainting,
    Tainted,
    Draining,
    /// Workloads are gone; DaemonSet pods were asked to stop.
    Drained,
    Terminated,
    /// The terminate call may have been sent. A step of a later release is read as this one, which assumes least.
    #[serde(other)]
    TerminateUnsure,
}

impl RemovalStep {
    /// Pods may have been evicted.
    pub fn has_begun(self) -> bool {
        !matches!(self, Self::Tainting | Self::Tainted)
    }

    /// The terminate call may have been sent, so the removal can no longer be stopped.
    pub fn is_sent(self) -> bool {
        matches!(self, Self::TerminateUnsure | Self::Terminated)
    }
}

/// From just before a replica's eviction until its workload has as many Ready again. It outlives its drain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// The evicted one.
    pub pod: Arc<str>,
    pub uid: Box<str>,
    /// Before the eviction: the Ready replicas, and all of them.
    pub ready: u32,
    pub replicas: u32,
    /// The new pod has been seen.
    pub has_started: bool,
    pub since: Timestamp,
    pub due: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuccessorFailure {
    pub at: Timestamp,
    /// The API server's words, if it refused the release. Otherwise the successor did not become Ready.
    pub refusal: Option<String>,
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
pub const LONG_RETRY_DELAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub reason: RemovalReason,
    pub started: Timestamp,
    /// When it last had all of its nodes, to the minute, while it waited for its turn to drain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub had_room_at: Option<Timestamp>,
}

impl Move {
    pub fn waits_since(&self) -> Timestamp {
        self.had_room_at.unwrap_or(self.started)
    }
}

/// Pods evicted by a move, until it is known where their replacements went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlacementCheck {
    pub node: String,
    /// `namespace/name` of their controllers.
    pub owners: BTreeSet<String>,
    /// They are steered away from on-demand nodes.
    pub on_spot: bool,
    pub since: Timestamp,
    #[serde(default)]
    pub drained: Option<Timestamp>,
}
