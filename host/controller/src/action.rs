//! What a pass did. Logs, events, metrics and the simulator's timeline are views of these.

use std::fmt;

use concertina_core::{
    model::{CloudError, Pod},
    plan::RemovalReason,
};

#[derive(Clone, Debug)]
pub enum Action {
    Grew {
        group: String,
        from: u32,
        to: u32,
        notes: Vec<String>,
    },
    /// The call was refused, or its nodes did not come. The group backs off.
    LaunchFailed {
        group: String,
        error: CloudError,
        nodes: u32,
        at_once: bool,
    },
    Withdrew {
        group: String,
        nodes: u32,
    },
    GaveUp {
        group: String,
        instance: String,
    },
    GiveUpFailed {
        instance: String,
        error: CloudError,
    },
    /// The removal taint came off.
    Released {
        node: String,
    },
    MoveStarted {
        node: String,
        waits_for: Vec<String>,
    },
    MoveAbandoned {
        node: String,
        why: String,
    },
    RemovalStarted {
        node: String,
        reason: RemovalReason,
        pods: Vec<String>,
    },
    Evicted {
        pod: Box<Pod>,
        forced_by: Option<String>,
    },
    EvictionFailed {
        pod: Box<Pod>,
        why: String,
    },
    Terminated {
        node: String,
        group: String,
        reason: RemovalReason,
        drained: bool,
    },
    RolledBack {
        node: String,
        why: String,
    },
    /// A call that will be tried again, or whose outcome is unknown.
    CallFailed {
        what: String,
        why: String,
        to_cloud: bool,
    },
}

impl Action {
    pub fn is_trouble(&self) -> bool {
        matches!(
            self,
            Self::LaunchFailed { .. }
                | Self::GaveUp { .. }
                | Self::GiveUpFailed { .. }
                | Self::MoveAbandoned { .. }
                | Self::EvictionFailed { .. }
                | Self::RolledBack { .. }
                | Self::CallFailed { .. }
        )
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grew { group, from, to, notes } => {
                write!(f, "grew group {group} from {from} to {to} ({})", notes.join("; "))
            }
            Self::LaunchFailed { group, error, .. } => {
                write!(f, "group {group} failed to launch and backs off: {error}")
            }
            Self::Withdrew { group, nodes } => write!(f, "withdrew {nodes} unfilled from group {group}"),
            Self::GaveUp { group, instance } => {
                write!(f, "gave up instance {instance} of group {group}, which never became a node")
            }
            Self::GiveUpFailed { instance, error } => write!(f, "could not give up instance {instance}: {error}"),
            Self::Released { node } => write!(f, "node {node} takes pods again"),
            Self::MoveStarted { node, waits_for } => {
                write!(f, "node {node} waits for new nodes of {}", waits_for.join(", "))
            }
            Self::MoveAbandoned { node, why } => write!(f, "the move off node {node} is abandoned: {why}"),
            Self::RemovalStarted { node, reason, pods } => {
                write!(f, "removing node {node} ({reason:?}), with {} to evict", pods.len())
            }
            Self::Evicted { pod, forced_by: None } => write!(f, "evicted pod {}", pod.key),
            Self::Evicted { pod, forced_by: Some(window) } => {
                write!(f, "evicted pod {}, forced by schedule {window}", pod.key)
            }
            Self::EvictionFailed { pod, why } => write!(f, "could not evict pod {}: {why}", pod.key),
            Self::Terminated { node, group, reason, .. } => {
                write!(f, "removed node {node} of group {group} ({reason:?})")
            }
            Self::RolledBack { node, why } => write!(f, "node {node} stays after all: {why}"),
            Self::CallFailed { what, why, .. } => write!(f, "could not {what}: {why}"),
        }
    }
}
