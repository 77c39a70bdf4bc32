//! What a group's real nodes showed about its next node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Backoff;
use crate::model::{AttachLimits, Labels, LocalDisk, Resources, Slice, Sym, Taint, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Learned {
    /// A change of it voids the corrections, and makes `machines` outdated.
    pub launch_config: String,
    pub machines: BTreeMap<String, Observed>,
    /// By zone: the labels that tell it, such as its id.
    #[serde(skip_serializing_if = "is_default")]
    pub zones: BTreeMap<Sym, Labels>,
    /// A digest of what the sources stated. A change voids the corrections and the suspected ones.
    pub stated: String,
    pub corrections: Vec<Correction>,
    /// What one unusable node showed, or a correction that has expired. One more such node makes it a correction.
    #[serde(skip_serializing_if = "is_default")]
    pub suspected: Vec<Correction>,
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
    /// What a provisioner published for every node.
    #[serde(skip_serializing_if = "is_default")]
    pub local_disks: Vec<LocalDisk>,
    /// The devices of one node, with one slice for each pool.
    #[serde(skip_serializing_if = "is_default")]
    pub slices: Vec<Slice>,
    /// The drivers that were expected, and that no node has now.
    #[serde(skip_serializing_if = "is_default")]
    pub absent_drivers: BTreeSet<Sym>,
    /// The stated taints that the nodes had lost. Like the next two, it is against what was stated then, so that a
    /// later change to a source takes effect in a group at zero.
    #[serde(skip_serializing_if = "is_default")]
    pub lifted: Vec<Taint>,
    /// The taints that several nodes had and no source stated.
    #[serde(skip_serializing_if = "is_default")]
    pub unstated: Vec<Taint>,
    /// The taints that only one node has shown, on which no workload ran. At zero they are not in `taints`.
    #[serde(skip_serializing_if = "is_default")]
    pub seen_once: Vec<Taint>,
    /// The labels, as tags claimed them, that had another value on the nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub overruled: Labels,
    /// It comes from an earlier launch configuration.
    #[serde(skip_serializing_if = "is_default")]
    pub is_outdated: bool,
}

impl Observed {
    /// Keeps only what can let a pod buy a node, since only a new node can show what still holds.
    pub(crate) fn outdate(&mut self) {
        (self.taints, self.unstated, self.overruled, self.overhead, self.absent_drivers) = Default::default();
        self.seen_once.clear();
        self.is_outdated = true;
    }
}

/// A field of the template that a node disproved, by refusing the pod that it was bought for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub node: Sym,
    pub pod: String,
    pub fact: Fact,
    /// When it was made, and how long it lasts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Option<Backoff>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fact {
    Label { key: Sym, value: Option<Sym> },
    Taint(Taint),
    Allocatable { resource: String, amount: i64 },
}
