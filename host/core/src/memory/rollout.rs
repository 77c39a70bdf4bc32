//! How far the renewal of one group has come.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Group, is_default},
    time::Timestamp,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// What the group launched when it began. With another, it starts over.
    pub launch_config: String,
    pub since: Timestamp,
    /// How many instances had drifted then. More would mean that new ones come drifted.
    pub drifted: usize,
    /// Pods have moved to a new node and become Ready there, so more nodes than one may go at once.
    pub is_proved: bool,
    /// Why no more nodes are renewed.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<ReadinessCheck>,
}

impl Rollout {
    /// Its new nodes have failed, or the first pods on them are not Ready yet.
    pub fn is_in_doubt(&self) -> bool {
        self.stopped.is_some() || (!self.is_proved && self.checks.iter().any(|check| check.drained.is_some()))
    }

    pub fn is_for(&self, group: &Group) -> bool {
        group.launch_config.is_empty() || self.launch_config.is_empty() || group.launch_config == self.launch_config
    }
}

/// The pods of a renewed node, until it is known whether their replacements became Ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessCheck {
    pub node: String,
    /// `namespace/name` of the controllers of those that were Ready.
    pub owners: BTreeSet<String>,
    pub since: Timestamp,
    pub drained: Option<Timestamp>,
}
