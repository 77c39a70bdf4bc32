//! One decision, with its reasons. Conditions, events, metrics and `explain` are views of it.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    memory::{Lessons, NodeLoad},
    model::{CloudError, Sym},
    policy::Price,
    settings::GroupOptions,
    template::Template,
    time::Timestamp,
};

/// Serialised, this is what `plan -o json` prints.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub scale_ups: Vec<ScaleUp>,
    pub scale_downs: Vec<ScaleDown>,
    pub pods: Vec<PodVerdict>,
    pub kept_nodes: Vec<KeptNode>,
    pub templates: BTreeMap<String, Arc<Template>>,
    pub warnings: Vec<String>,
    /// In the order of the snapshot's groups.
    #[serde(skip)]
    pub groups: Vec<GroupStatus>,
    /// Of the whole cluster, unmanaged nodes too.
    #[serde(skip)]
    pub nodes: NodeCounts,
    /// Few enough nodes are unready for scale-down to go on.
    #[serde(skip)]
    pub healthy: bool,
    #[serde(skip)]
    pub in_cooldown: bool,
    /// The earliest time at which the same snapshot would give another plan.
    #[serde(skip)]
    pub revisit_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScaleUp {
    pub group: String,
    pub from: u32,
    pub to: u32,
    /// Why it grows, with the expanders' notes.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub needed_zones: BTreeMap<Sym, u32>,
    /// One pod of each kind that it is for.
    #[serde(skip)]
    pub sample_pods: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDown {
    pub node: String,
    pub group: String,
    pub reason: RemovalReason,
    pub evict: Vec<String>,
    /// The groups whose new nodes must be Ready before the drain starts.
    pub waits_for: Vec<String>,
    pub message: String,
    #[serde(skip)]
    pub instance: String,
    #[serde(skip)]
    pub forced_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RemovalReason {
    Unready,
    Scheduled,
    Empty,
    Underutilized,
    MovedToSpot,
    Replaced,
}

impl RemovalReason {
    pub fn is_move(self) -> bool {
        matches!(self, Self::MovedToSpot | Self::Replaced)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PodVerdict {
    pub pod: Arc<str>,
    /// A node is on its way.
    #[serde(serialize_with = "as_condition_status")]
    pub status: bool,
    /// The name of `kind`, unless a mapper replaced it.
    pub reason: Arc<str>,
    pub message: Arc<str>,
    pub group: Option<Sym>,
    pub node: Option<Arc<str>>,
    /// What would change the outcome.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub advice: Arc<[String]>,
    #[serde(skip)]
    pub kind: PodReason,
    /// It will be considered in a moment, so it gets no condition yet.
    #[serde(skip)]
    pub too_new: bool,
    /// It has a place on a node that this plan adds.
    #[serde(skip)]
    pub triggers_scale_up: bool,
}

fn as_condition_status<S: Serializer>(status: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(if *status { "True" } else { "False" })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum PodReason {
    ScaleUpTriggered,
    WaitingForNode,
    ProvisioningAttemptFailed,
    FitsExistingNode,
    NoMatchingGroup,
    LimitReached,
    HeldByPolicy,
    CloudCapacityError,
    NotConsidered,
}

impl PodReason {
    pub fn node_is_coming(self) -> bool {
        matches!(self, Self::ScaleUpTriggered | Self::WaitingForNode | Self::ProvisioningAttemptFailed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct KeptNode {
    pub node: String,
    pub group: String,
    pub reason: KeepReason,
    pub message: String,
    pub pods: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
    /// Only a timer or a cool-down holds it, so its timer runs.
    #[serde(skip)]
    pub unneeded: bool,
}

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub enum KeepReason {
    ScaleDownDisabled,
    /// Its instance is protected from scale-in, in standby or in a warm pool.
    Protected,
    /// Someone else is removing it.
    Terminating,
    NotReadyYet,
    MinSize,
    Utilized,
    Needed,
    NotSafeToEvict,
    Unreplicated,
    SystemPod,
    LocalStorage,
    DisruptionBudget,
    /// It holds a pod whose scheduling cannot be simulated.
    NotSimulated,
    NoPlaceToMove,
    /// The view is stale, the group is frozen, or too many nodes are unready.
    Paused,
    Waiting,
}

#[derive(Clone, Debug, Default)]
pub struct GroupStatus {
    pub name: String,
    pub target: u32,
    pub min: u32,
    pub max: u32,
    pub nodes: NodeCounts,
    pub price: Price,
    pub options: GroupOptions,
    pub failure: Option<CloudError>,
    pub lessons: Lessons,
    pub packing: Vec<NodeLoad>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeCounts {
    pub ready: u32,
    pub starting: u32,
    pub unready: u32,
    pub leaving: u32,
    /// Asked for and not yet a Node.
    pub unregistered: u32,
    pub long_unregistered: u32,
}
