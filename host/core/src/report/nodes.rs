//! The wording of why a node stays or goes, and of what would change that.

use super::{Words, disruption, list};
use crate::{
    blockers::Blocker,
    cause::*,
    model::{Effect, Node, REMOVAL_TAINT, Taint},
    plan::RemovalReason,
    time::{Timestamp, after, show_duration, show_time},
};

const MARK_SAFE: &str = "annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true";

impl KeepCause {
    pub fn words(&self) -> Words {
        match self {
            Self::Annotated(annotation) => {
                Words::new(format!("It is annotated {annotation}=true."), "Remove the annotation.")
            }
            Self::ScaleDownOff => Words::new("--scale-down-enabled is false.", "Drop that flag."),
            Self::UnreadyRemovalOff => Words::new(
                "It is not Ready, and --scale-down-unready-enabled is false.",
                "Repair the node, or drop that flag.",
            ),
            Self::SharesProviderId => Words::new(
                "Another Node has the same providerID, and so the same instance.",
                "Delete the Node that is stale.",
            ),
            Self::InstanceProtected => {
                Words::new("Its instance is protected from scale-in.", "Remove the protection in the cloud.")
            }
            Self::InstanceNotInService => {
                Words::new("Its instance is not in service: in standby, warm or stopped.", "Return it to service.")
            }
            Self::Terminating => Words::plain("Its instance or its Node is already being deleted."),
            Self::Starting => Words::plain("It is new, and is not Ready or lacks a device, or has a start-up taint."),
            Self::Minimum(at) => minimum(at),
            Self::Utilized(Utilization { resource, share, threshold }) => Words::new(
                format!(
                    "Pods request {}% of its {resource}, above the threshold of {}%.",
                    (share * 100.0).round_ties_even() as i64,
                    (threshold * 100.0).round_ties_even() as i64
                ),
                "Lower the pods' requests, raise the group's utilization threshold, or pass --consolidate.",
            ),
            Self::NeededBy(pod) => Words::new(
                format!("This plan counts on it for pod {pod}."),
                "It is judged again once that pod is placed. To free it, make room for the pod on another node.",
            ),
            Self::HoldsRoom(holder) => Words::new(
                format!("It holds room for {holder}."),
                "It is judged again when that room is no longer asked for, or another node has it.",
            ),
            Self::Blocked(by) => blocked(by),
            Self::NoPlace(pods) => no_place(pods),
            Self::CannotReplace { reason, group, block } => disruption::cannot_replace(*reason, group, block),
            Self::OnDemandShare { workload, replicas } => disruption::on_demand_share(workload, *replicas),
            Self::NodeBudget(reason, budget) => disruption::spent_budget(*reason, budget),
            Self::SavesTooLittle => Words::plain("No replacement saves enough."),
            Self::PackingIsFragile => Words::plain(
                "It is not replaced: the scheduler could spread its pods so that some would not fit on the new nodes.",
            ),
            Self::NotReached { .. } => Words::new(
                "This plan ran out of work before it came to the node. The next goes on from there.",
                "Wait, or raise --scale-down-simulation-timeout.",
            ),
            Self::HeldByPolicy { hold, until } => held_by_policy(hold, *until),
            Self::Paused(pause) => paused(pause),
            Self::Delayed(reason, delay) => delayed(*reason, delay),
            Self::RetryDelay { until, cause } => retry_delay(&show_time(*until), cause),
            Self::ReasonEnded(reason) => Words::plain(match reason {
                RemovalReason::Scheduled => "The window that was removing it has ended.",
                RemovalReason::Unready => "It is Ready again, or the window that was removing it has ended.",
                RemovalReason::Interrupted => "The cloud's notice for it has ended.",
                RemovalReason::Unhealthy => "Its bad condition has ended, or is no longer one that is repaired.",
                RemovalReason::Drifted | RemovalReason::Expired => "It is no longer due for renewal.",
                RemovalReason::Unknown => "Its removal was begun for a reason that this release does not know.",
                _ => "The setting under which its removal began has been turned off.",
            }),
        }
    }
}

fn minimum(minimum: &Minimum) -> Words {
    match minimum {
        Minimum::Group { group, min } => Words::new(
            format!("Group {group} is at its minimum of {min}."),
            format!("Lower the minimum of group {group}."),
        ),
        Minimum::Cloud { group, min } => Words::new(
            format!("Group {group} is at its minimum of {min}, set in the cloud."),
            format!("Lower the minimum of group {group} in the cloud."),
        ),
        Minimum::CloudAboveWindow { group, min, window, max } => {
            let fix = format!("lower the cloud's own minimum for group {group} to {max}");
            Words::new(
                format!("Schedule {window} wants it gone, but the cloud refuses to go below {min}; {fix}."),
                format!("To let it go, {fix}."),
            )
        }
        Minimum::Window { group, min, window } => Words::new(
            format!("Schedule {window} holds group {group} at {min} or more."),
            format!("Wait for schedule {window} to end, or lower its minSize."),
        ),
        Minimum::Floor { groups, min_nodes } => Words::new(
            format!("Groups {groups} are at their floor of {min_nodes} Ready nodes."),
            "Lower minNodes of that floor in the configuration.",
        ),
        Minimum::Cluster(limit) => Words::new(
            format!("The cluster would fall below the minimum of {}.", limit.flag()),
            format!("Lower the minimum of {}.", limit.flag()),
        ),
    }
}

fn no_place(NoPlace { pods, searched, failure, held }: &NoPlace) -> Words {
    const MAKE_ROOM: &str = "Make room elsewhere, relax the pods' constraints, or pass --consolidate to replace the node with a cheaper one.";
    let (place, advice) = match searched {
        Search::OtherNodes => ("other node", MAKE_ROOM),
        Search::SpotNodes => ("spot node", MAKE_ROOM),
        Search::OldAndNewSpotNodes => (
            "spot node, old or new,",
            "Let a spot group that these pods can use grow, in their volumes' zones, or let the pods run on spot.",
        ),
        Search::OldAndNewNodes => {
            ("node, old or new,", "Make sure that a new node of its group can run these pods, in their volumes' zones.")
        }
        Search::CheaperNodes => {
            ("cheaper node", "Let a cheaper group that these pods can use grow, or lower --consolidation-margin.")
        }
    };
    let mut message = format!("No {place} can take {}.", list(pods));
    if let Some(failure) = failure {
        message += &format!(" Group {} is failing: {}", failure.group, failure.error);
    }
    if let Some(PolicyHold { plugin, message: said }) = held {
        message += &format!(" The expander {plugin} declined: {said}");
    }
    Words::new(message, advice)
}

fn held_by_policy(PolicyHold { plugin, message }: &PolicyHold, until: Option<Timestamp>) -> Words {
    let message = if message.trim().is_empty() { format!("The plugin {plugin} keeps it.") } else { message.clone() };
    let wait = match until {
        Some(until) => format!("The plugin {plugin} delays it until {}. Wait", show_time(until)),
        None => format!("Wait for the plugin {plugin} to allow it"),
    };
    Words::new(message, format!("{wait}, or change that plugin's settings."))
}

pub fn reviewer_failed(name: &str) -> String {
    format!("scale-down plugin {name} failed, and is set to keep nodes when it does")
}

fn paused(pause: &Pause) -> Words {
    let (why, advice) = match pause {
        Pause::StaleView(why) | Pause::GroupFrozen(why) => (why.clone(), None),
        Pause::OptionsUnknown(why) => (
            format!("its group's options are not known, since {why}"),
            Some("Remove that cause. The group's options could forbid what the defaults allow."),
        ),
        Pause::MemoryNotStored(why) => (
            format!("a removal could not be stored: {why}"),
            Some("Run `concertina doctor` with the autoscaler's flags and identity."),
        ),
        Pause::ManyUnhealthy { unhealthy, allowed } => {
            return Words::new(
                format!("Repair is paused: {unhealthy} nodes have a bad condition, and maxUnhealthy allows {allowed}."),
                "Look for a cause that the nodes share, or raise maxUnhealthy.",
            );
        }
        Pause::NewNodeUnhealthy(node) => {
            return Words::new(
                format!("Repair is paused: node {node} has a bad condition in its first hour, so a new one may too."),
                "Look for the cause in the group's image or configuration.",
            );
        }
        Pause::RenewalStopped { group, why } => {
            return Words::new(
                format!("The renewal of group {group} has stopped, since {why}."),
                format!("Correct its launch configuration, or to try the same again, run `concertina forget {group}`."),
            );
        }
        Pause::ManyUnready { unready, nodes } => (format!("{unready} of {nodes} nodes are not Ready"), None),
    };
    Words { message: format!("Scale-down is paused: {why}."), advice: advice.map(Into::into) }
}

fn delayed(reason: RemovalReason, delay: &Delay) -> Words {
    let (why, advice) = match delay {
        Delay::GroupIsGrowing => ("its group is growing".into(), None),
        Delay::Timer(Timer { until, kind }) => {
            let flag = match kind {
                TimerKind::AfterAdd => "--scale-down-delay-after-add",
                TimerKind::AfterDelete => "--scale-down-delay-after-delete",
                TimerKind::AfterFailure => "--scale-down-delay-after-failure",
                TimerKind::Unneeded => "--scale-down-unneeded-time",
                TimerKind::Unready => "--scale-down-unready-time",
            };
            (format!("{flag} holds it until {}", show_time(*until)), Some(format!("Wait, or shorten {flag}.")))
        }
        Delay::MovesBackedOff { until, why } => (
            format!("moves are backed off until {} ({why})", show_time(*until)),
            Some("Wait for the back-off to end.".into()),
        ),
        Delay::FirstRenewal => {
            ("another node of its group is renewed first, to show that a new one works".into(), None)
        }
        Delay::MaxDisrupted(cap) => (
            format!("--max-disrupted-nodes allows {cap} at once"),
            Some("Wait, or raise --max-disrupted-nodes.".into()),
        ),
    };
    Words { message: format!("{}, but {why}.", goes(reason)), advice }
}

fn retry_delay(until: &str, cause: &RetryCause) -> Words {
    let rolled_back = |why| format!("Its removal was rolled back ({why}), so it stays until {until}.");
    match cause {
        RetryCause::RolledBack(why) => {
            Words::new(rolled_back(why), "Wait, or shorten --unremovable-node-recheck-timeout.")
        }
        RetryCause::TaintIsTolerated { why, pod } => Words::new(
            rolled_back(why),
            format!("Narrow the tolerations of pod {pod}, which match the taint {REMOVAL_TAINT}."),
        ),
        RetryCause::CloudDenied(why) => Words::new(
            format!("The cloud denied a removal in its group ({why}), so it stays until {until}."),
            "Allow the call. Drains start again once an empty node of the group has gone.",
        ),
    }
}

fn blocked(Blocked { blocker, pod, budgets, unsupported, system_pod_timeout, wait, .. }: &Blocked) -> Words {
    let (shape, budgets) = (&pod.shape, budgets.join(" and "));
    let (what, advice): (String, String) = match blocker {
        Blocker::MarkedUnsafe => {
            ("is annotated safe-to-evict=false".into(), "Remove the annotation, or wait for the pod to end.".into())
        }
        Blocker::DoNotDisrupt => (
            "is annotated karpenter.sh/do-not-disrupt".into(),
            "Remove the annotation, or wait for the pod to end.".into(),
        ),
        Blocker::GangMember => (
            format!(
                "is a member of gang {}, which could stop as a whole",
                shape.gang.as_ref().map_or("", |link| &link.key)
            ),
            format!("Wait for the gang to end. If it can lose a member, {MARK_SAFE}."),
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
                show_duration(*system_pod_timeout),
                show_time(after(pod.created, *system_pod_timeout))
            ),
            "Wait, give the pod a PodDisruptionBudget, or shorten the group's systempodtimeout option.".into(),
        ),
        Blocker::LastDnsReplica => ReplicaWait::LastDns.words(),
        Blocker::ReplicaNotReady => wait.as_ref().map(ReplicaWait::words).unwrap_or_default(),
        Blocker::RunningJob => (
            "belongs to a Job, and is left to finish".into(),
            format!("Wait for the pod to end. If its work may be lost, pass --evict-jobs, or {MARK_SAFE}."),
        ),
        Blocker::SystemReplicaMoving => (
            "is a system pod, and another replica of it is moving or not Ready".into(),
            format!("Wait until that replica is Ready, pass --skip-nodes-with-system-pods=false, or {MARK_SAFE}."),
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
                unsupported.as_deref().unwrap_or_default()
            ),
            "Wait for the pod to end, or drain the node yourself.".into(),
        ),
        Blocker::RunsToCompletion => {
            ("is annotated safe-to-evict=on-completion".into(), "Wait for the pod to end.".into())
        }
    };
    Words::new(format!("Pod {} {what}.", pod.key), advice)
}

/// Advice on pods that hold a node of a group where they do not belong.
pub(crate) mod stray_pods {
    pub(crate) use super::keep_off;

    pub const NO_GROUP: &str = "No other group can run all of them, even if it grew.";
    pub const HAS_ROOM: &str = "The nodes of other groups have room for them, so none must grow.";

    pub fn must_grow(group: &str, by: u32, to: u32, max: u32) -> String {
        let raise = if to > max { format!(", above its maximum of {max}") } else { String::new() };
        format!("To take them, group {group} must grow by {by}, to {to}{raise}.")
    }
}

pub(crate) fn keep_off(group: &str, pool: &str, template: &Node, pods: &[String]) -> String {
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

pub(crate) fn going(reason: RemovalReason, detail: &RemovalDetail) -> String {
    let why = goes(reason);
    match detail {
        RemovalDetail::None => format!("{why}."),
        RemovalDetail::Window { name, max } => format!("{why}: schedule {name} allows {max} nodes."),
        RemovalDetail::Due(due) => format!("{why}: {due}."),
        RemovalDetail::Saving { old_price, new_price, is_estimate } => {
            let estimated = if *is_estimate { ", at estimated prices" } else { "" };
            format!("{why}: {new_price:.3} an hour in place of {old_price:.3}{estimated}.")
        }
    }
}

pub(super) fn goes(reason: RemovalReason) -> &'static str {
    match reason {
        RemovalReason::Interrupted => "The cloud is about to take it",
        RemovalReason::Unhealthy => "It is unhealthy",
        RemovalReason::Drifted => "It has drifted",
        RemovalReason::Expired => "It is older than its group allows",
        RemovalReason::Unready => "It is not Ready",
        RemovalReason::Scheduled => "A time window lowers its group's maximum",
        RemovalReason::Empty => "It runs no pod that would have to move",
        RemovalReason::Underutilized => "Its pods fit on other nodes",
        RemovalReason::MovedToSpot => "Its pods can run on spot nodes",
        RemovalReason::Replaced => "Its pods can run on fewer or cheaper nodes",
        RemovalReason::Unknown => "Its removal began before it joined, or under another autoscaler or release",
    }
}
