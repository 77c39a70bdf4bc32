//! The wording of why a node stays or goes, and of what would change that.

use super::blockers::Blocker;
use crate::{
    model::{Effect, Node, Pod, Taint},
    plan::RemovalReason,
    settings::GroupOptions,
    time::{after, show_duration, show_time},
};

const MARK_SAFE: &str = "annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true";

/// The message and the advice.
pub(super) fn blocked(
    blocker: Blocker,
    pod: &Pod,
    budgets: &[&str],
    unsupported: Option<&str>,
    options: &GroupOptions,
) -> (String, String) {
    let (shape, budgets) = (&pod.shape, budgets.join(" and "));
    let (what, advice) = match blocker {
        Blocker::MarkedUnsafe => {
            ("is annotated safe-to-evict=false".into(), "Remove the annotation, or wait for the pod to end.".into())
        }
        Blocker::DoNotDisrupt => (
            "is annotated karpenter.sh/do-not-disrupt".into(),
            "Remove the annotation, or wait for the pod to end.".into(),
        ),
        Blocker::NoController => (
            "has no controller, so nothing would start it again".into(),
            format!("Give the pod a controller, or {MARK_SAFE}."),
        ),
        Blocker::CustomController => (
            format!(
                "belongs to a {}, which may not start it again",
                shape.owner.as_ref().map_or("", |owner| &owner.kind)
            ),
            format!("Pass --skip-nodes-with-custom-controller-pods=false, or {MARK_SAFE}."),
        ),
        Blocker::TooFewReplicas => {
            ("has fewer replicas than --min-replica-count".into(), "Add replicas, or lower the flag.".into())
        }
        Blocker::YoungSystemPod => (
            format!(
                "is a system pod younger than {}, and holds its node until {}",
                show_duration(options.system_pod_timeout),
                show_time(after(pod.created, options.system_pod_timeout))
            ),
            "Wait, give the pod a PodDisruptionBudget, or shorten the group's systempodtimeout option.".into(),
        ),
        Blocker::LastDnsReplica => {
            ("is the last Ready replica of cluster DNS".into(), "Run at least two replicas of cluster DNS.".into())
        }
        Blocker::SystemReplicaMoving => (
            "is a system pod, and another replica of it is moving or not Ready".into(),
            "Wait until that replica is Ready.".into(),
        ),
        Blocker::LocalStorage => {
            let volumes = shape.local_volumes.iter().map(|volume| &*volume.name).collect::<Vec<_>>().join(",");
            (
                format!("keeps data on the node in {volumes}"),
                format!(
                    "If that data may be lost, annotate the pod cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes={volumes}."
                ),
            )
        }
        Blocker::BudgetSpent => (
            format!("is covered by PodDisruptionBudget {budgets}, which has no disruption left"),
            format!("Add a Ready replica, or loosen PodDisruptionBudget {budgets}."),
        ),
        Blocker::TwoBudgets => (
            format!("is covered by PodDisruptionBudgets {budgets}, and the Eviction API refuses a pod that has two"),
            "Change the budgets' selectors so that only one covers the pod.".into(),
        ),
        Blocker::NotSimulated => (
            format!(
                "may have nowhere to go, since its scheduling cannot be simulated: {}",
                unsupported.unwrap_or_default()
            ),
            "Wait for the pod to end, or drain the node yourself.".into(),
        ),
        Blocker::RunsToCompletion => {
            ("is annotated safe-to-evict=on-completion".into(), "Wait for the pod to end.".into())
        }
    };
    (format!("Pod {} {what}.", pod.key), advice)
}

/// How to keep stray pods off a group.
pub(super) fn keep_off(group: &str, pool: &str, template: &Node, pods: &[String]) -> String {
    let pods = list(pods);
    match template.taints.iter().find(|taint| taint.is_hard()) {
        Some(taint) => format!(
            "Group {group} has the taint {taint}, which did not keep off {pods}. Leave the toleration {} to the pods that \
             belong there, and narrow any toleration that matches every taint.",
            taint.toleration_yaml()
        ),
        None => {
            let value: String = pool.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
            let taint = Taint::new("dedicated", value.trim_matches('-'), Effect::NoSchedule);
            format!(
                "To keep pods like {pods} off group {group}, give it the taint {taint}, and give the pods that belong \
                 there the toleration {}.",
                taint.toleration_yaml()
            )
        }
    }
}

pub(super) fn list(names: &[String]) -> String {
    match names.len() {
        0..=4 => names.join(", "),
        count => format!("{} and {} more", names[..3].join(", "), count - 3),
    }
}

pub(super) fn goes(reason: RemovalReason) -> &'static str {
    match reason {
        RemovalReason::Unready => "It is not Ready",
        RemovalReason::Scheduled => "A time window lowers its group's maximum",
        RemovalReason::Empty => "It runs no pod that would have to move",
        RemovalReason::Underutilized => "Its pods fit on other nodes",
        RemovalReason::MovedToSpot => "Its pods can run on spot nodes",
        RemovalReason::Replaced => "Its pods can run on fewer or cheaper nodes",
    }
}
