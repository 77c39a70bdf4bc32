//! Writes the verdicts on nodes into the plan.

use super::{
    Going, Kept, Shrinker, Verdict,
    ledger::movers,
    rehome::{Target, fill, lift},
    words,
};
use crate::{
    plan::{KeepReason, KeptNode, Plan, ScaleDown},
    planner::{
        buy::{Order, buy},
        stage::Stage,
    },
    policy::Purpose,
};

impl Shrinker<'_> {
    pub fn report(self, stage: &mut Stage, plan: &mut Plan) {
        plan.in_cooldown = self.cluster_cooldown.is_some_and(|(until, _)| stage.request.now < until);
        for (host, verdict) in self.verdicts.into_iter().enumerate() {
            let view = &stage.survey.nodes[host];
            let (Some(verdict), Some((index, instance))) = (verdict, view.member) else { continue };
            let (node, group) = (view.node.name.to_string(), stage.groups[index].group.name.clone());
            match verdict {
                Verdict::Goes(Going { reason, waits_for, detail, forced_by }) => {
                    let evict = movers(stage, host).map(|(pod, _)| pod.key.to_string()).collect();
                    let message =
                        format!("{}{}{detail}.", words::goes(reason), if detail.is_empty() { "" } else { ": " });
                    let instance = instance.id.clone();
                    plan.scale_downs.push(ScaleDown {
                        node,
                        group,
                        reason,
                        evict,
                        waits_for,
                        message,
                        instance,
                        forced_by,
                    });
                }
                Verdict::Stays(Kept { reason, message, pods, mut advice, unneeded }) => {
                    if stage.request.focus == Some(&node) && !pods.is_empty() && reason != KeepReason::DisruptionBudget
                    {
                        advice.extend(stray_pod_advice(stage, host, index, &pods));
                    }
                    plan.kept_nodes.push(KeptNode { node, group, reason, message, pods, advice, unneeded });
                }
            }
        }
    }
}

/// How to keep these pods off the group, and what the other groups would need to take them.
fn stray_pod_advice(stage: &mut Stage, host: usize, group: usize, pods: &[String]) -> Vec<String> {
    let view = &stage.groups[group];
    let pool = view.group.aliases.first().unwrap_or(&view.group.name);
    let mut advice = vec![words::keep_off(&view.group.name, pool, view.template.node(), pods)];

    let (mark, revisit_at, warnings) = (stage.mark(), stage.revisit_at, stage.warnings.len());
    let before: Vec<u32> = stage.growth.iter().map(|growth| growth.added).collect();
    let own_nodes =
        stage.survey.nodes.iter().zip(&stage.hosts).filter(|(node, _)| node.member.is_some_and(|(of, _)| of == group));
    own_nodes.for_each(|(_, host)| stage.world.close(host.id));
    let mut demands = lift(stage, &[host], |pod| pods.iter().any(|key| **key == *pod.key));
    fill(stage, &mut demands, host, Target::Any, false);
    stage.unlimited = true;
    buy(
        stage,
        &mut demands,
        &Order { purpose: Purpose::PendingPods, may_grow: &|other| other != group, budget: f64::INFINITY },
    );
    stage.unlimited = false;

    for ((other, growth), before) in
        stage.groups.iter().zip(&stage.growth).zip(before).filter(|((_, g), before)| g.added > *before)
    {
        let size = other.group.target + growth.added;
        let raise = if size > other.max { format!(", above its maximum of {}", other.max) } else { String::new() };
        advice.push(format!(
            "To take them, group {} must grow by {}, to {size}{raise}.",
            other.group.name,
            growth.added - before
        ));
    }
    if demands.iter().any(|demand| demand.left() > 0) {
        advice.push("No other group can run all of them, even if it grew.".into());
    } else if advice.len() == 1 {
        advice.push("The nodes of other groups have room for them, so none must grow.".into());
    }
    stage.roll_back(mark);
    stage.revisit_at = revisit_at;
    stage.warnings.truncate(warnings);
    advice
}
