//! What became of each pending pod, put into words by the reason mappers.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    buy::Demand,
    pending::Placed,
    stage::{Limit, Place, Stage},
};
use crate::{
    model::{Node, Pod, Sym},
    plan::{PodReason, PodVerdict},
    policy::{Failure, Mode, Outcome, Wording},
    sched::{ClassId, NodeId, Refusal},
};

const MAX_REASON_BYTES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 2048;
/// Keeps one call of a mapper well inside its deadline.
const OUTCOMES_PER_CALL: usize = 200;

/// Pods that share one outcome and one node.
struct Entry<'p> {
    pods: &'p [&'p Pod],
    outcome: usize,
    node: Option<Arc<str>>,
    advice: Arc<[String]>,
    too_new: bool,
    triggers_scale_up: bool,
}

type OutcomeKey = (PodReason, Sym, Option<String>, Option<String>, String, Vec<String>, Vec<(Sym, Sym)>);

#[derive(Default)]
struct Distinct {
    outcomes: Vec<Outcome>,
    index: FxHashMap<OutcomeKey, usize>,
}

impl Distinct {
    fn add(&mut self, outcome: Outcome) -> usize {
        // Neighbours are nearly always alike.
        if self.outcomes.last() == Some(&outcome) {
            return self.outcomes.len() - 1;
        }
        let Outcome { reason, namespace, group, node, detail, failures, verdicts } = outcome.clone();
        let key = (reason, namespace, group, node, detail, failures.into_iter().map(|f| f.group).collect(), verdicts);
        *self.index.entry(key).or_insert_with(|| {
            self.outcomes.push(outcome);
            self.outcomes.len() - 1
        })
    }
}

fn blank(reason: PodReason, pod: &Pod) -> Outcome {
    let namespace = pod.shape.namespace.clone();
    Outcome { reason, namespace, group: None, node: None, detail: String::new(), failures: vec![], verdicts: vec![] }
}

/// Sorted by pod.
pub(super) fn verdicts(stage: &mut Stage, placed: &Placed) -> Vec<PodVerdict> {
    let (mut distinct, mut entries) = (Distinct::default(), Vec::new());
    let entry = |pods, outcome| Entry {
        pods,
        outcome,
        node: None,
        advice: Arc::default(),
        too_new: false,
        triggers_scale_up: false,
    };
    let names = if placed.demands.is_empty() { Vec::new() } else { node_names(stage) };
    let failed: Vec<usize> =
        (0..stage.groups.len()).filter(|group| stage.groups[*group].last_failure.is_some()).collect();
    let mut causes = FxHashMap::default();
    for passed in &placed.passed_over {
        let outcome =
            distinct.add(Outcome { detail: passed.why.clone(), ..blank(PodReason::NotConsidered, passed.pod) });
        entries.push(Entry { too_new: passed.too_new, ..entry(std::slice::from_ref(&passed.pod), outcome) });
    }
    for demand in &placed.demands {
        let suited: Vec<usize> =
            failed.iter().copied().filter(|group| refusal(stage, *group, demand.class).is_none()).collect();
        for (node, pods) in demand.placements() {
            let outcome = distinct.add(housed(stage, pods[0], node, &suited));
            let triggers_scale_up = matches!(stage.places[node], Place::Planned { .. });
            entries.push(Entry { node: Some(names[node].clone()), triggers_scale_up, ..entry(pods, outcome) });
        }
        if demand.left() > 0 {
            let (outcome, advice) = homeless(stage, demand, &mut causes);
            entries.push(Entry { advice: advice.into(), ..entry(demand.unplaced(), distinct.add(outcome)) });
        }
    }

    let worded = word(stage, &distinct.outcomes).into_iter().zip(&distinct.outcomes);
    let words: Vec<(Arc<str>, Arc<str>, Option<Sym>)> = worded
        .map(|(words, outcome)| (words.reason.into(), words.message.into(), outcome.group.as_ref().map(Sym::from)))
        .collect();
    let mut pods: Vec<(&Pod, &Entry)> =
        entries.iter().flat_map(|entry| entry.pods.iter().map(move |pod| (*pod, entry))).collect();
    pods.sort_by_key(|(pod, _)| &pod.key);
    let verdict = |(pod, entry): (&Pod, &Entry)| {
        let (kind, (reason, message, group)) = (distinct.outcomes[entry.outcome].reason, words[entry.outcome].clone());
        let Entry { too_new, triggers_scale_up, .. } = *entry;
        let (pod, node, advice) = (pod.key.clone(), entry.node.clone(), entry.advice.clone());
        PodVerdict {
            pod,
            status: kind.node_is_coming(),
            reason,
            message,
            group,
            node,
            advice,
            kind,
            too_new,
            triggers_scale_up,
        }
    };
    pods.into_iter().map(verdict).collect()
}

/// A node that does not exist yet is `group#N`.
fn node_names(stage: &Stage) -> Vec<Arc<str>> {
    let mut numbers = vec![0; stage.groups.len()];
    let name = |place: &Place| match *place {
        Place::Existing { host } | Place::Coming { host: Some(host), .. } => {
            Arc::from(&*stage.survey.nodes[host].node.name)
        }
        Place::Coming { group, .. } | Place::Planned { group, .. } => {
            numbers[group] += 1;
            format!("{}#{}", stage.groups[group].group.name, numbers[group]).into()
        }
    };
    stage.places.iter().map(name).collect()
}

/// `suited` are the groups that have failed lately and could run the pod.
fn housed(stage: &Stage, pod: &Pod, node: NodeId, suited: &[usize]) -> Outcome {
    let (reason, group, node) = match stage.places[node] {
        Place::Existing { host } => {
            let view = &stage.survey.nodes[host];
            (PodReason::FitsExistingNode, view.member.map(|(group, _)| group), Some(view.node.name.to_string()))
        }
        Place::Coming { group, instance, .. } => {
            (PodReason::WaitingForNode, Some(group), instance.map(|i| i.id.clone()))
        }
        Place::Planned { group, .. } => (PodReason::ScaleUpTriggered, Some(group), None),
    };
    let others = suited.iter().filter(|other| Some(**other) != group && reason.node_is_coming());
    let since_created =
        others.filter_map(|other| stage.groups[*other].last_failure.as_ref()).filter(|(at, _)| pod.created <= *at);
    let failures: Vec<Failure> = since_created.map(|(_, failure)| failure.clone()).collect();
    let reason = if failures.is_empty() { reason } else { PodReason::ProvisioningAttemptFailed };
    Outcome { group: group.map(|group| stage.groups[group].group.name.clone()), node, failures, ..blank(reason, pod) }
}

/// Why a new node of the group refuses the class, in the zone that comes nearest.
fn refusal<'a>(stage: &mut Stage<'a>, group: usize, class: ClassId) -> Option<Refusal<'a>> {
    let zones = 0..stage.growth[group].zone_sizes.len();
    let refusals: Option<Vec<_>> = zones.map(|zone| stage.try_new_node(group, zone, class).err()).collect();
    refusals?.into_iter().min_by(|a, b| a.distance().total_cmp(&b.distance()))
}

/// `causes` keeps each group's name and latest cause interned, since most classes repeat them.
fn homeless<'a>(
    stage: &mut Stage<'a>,
    demand: &Demand,
    causes: &mut FxHashMap<usize, (Refusal<'a>, Sym, Sym)>,
) -> (Outcome, Vec<String>) {
    let mut outcome = blank(PodReason::NoMatchingGroup, demand.pods[0]);
    if let Some(obstacle) = stage.world.obstacle(demand.class) {
        outcome.detail = obstacle.into();
        return (outcome, vec!["No node can help. Create or repair the claim, or its volume or storage class.".into()]);
    }
    if let Some(message) = &demand.held {
        (outcome.reason, outcome.detail) = (PodReason::HeldByPolicy, message.clone());
        return (outcome, vec!["Wait for the expander to allow it, or change that plugin's settings.".into()]);
    }
    let (mut limits, mut advice, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
    for (group, view) in stage.groups.iter().enumerate() {
        let name = &view.group.name;
        let refused = refusal(stage, group, demand.class);
        let defect =
            view.group.cannot_grow.as_ref().filter(|_| refused.is_some()).map(|why| format!("cannot grow: {why}"));
        if let Some(defect) = defect.or_else(|| stage.growth[group].overfull.clone()) {
            outcome.verdicts.push((name.into(), defect.into()));
        } else if let Some(refused) = refused {
            if causes.get(&group).is_none_or(|(last, ..)| *last != refused) {
                causes.insert(group, (refused, name.into(), refused.to_string().into()));
            }
            outcome.verdicts.extend(causes.get(&group).map(|(_, name, cause)| (name.clone(), cause.clone())));
            refusals.push((refused, view));
        } else if let Some(failure) = &view.failing {
            advice.push(format!(
                "Group {name} is failing to launch: remove the cause, or add a group of another instance type or zone."
            ));
            outcome.failures.push(failure.clone());
            failure.retry_at.into_iter().for_each(|at| stage.revisit(at));
        } else {
            let (limit, fix) = limit_of(stage, group);
            limits.push(limit);
            advice.push(fix);
        }
    }
    if advice.is_empty() {
        // A toleration or a label is no fix for a group whose nodes are too small anyway.
        let requests = &demand.pods[0].shape.requests;
        let is_in_vain = |refused: &Refusal, node: &Node| {
            !matches!(refused, Refusal::Insufficient { .. })
                && requests.iter().any(|(name, amount)| amount > node.allocatable.get(name))
        };
        let mut ranked: Vec<_> = refusals
            .iter()
            .map(|(refused, view)| (is_in_vain(refused, view.template.node()), refused, &view.group.name))
            .collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.distance().total_cmp(&b.1.distance())));
        ranked.dedup_by_key(|(_, refused, _)| std::mem::discriminant(*refused));
        advice.extend(ranked.iter().take(3).map(|(in_vain, refused, group)| {
            refused.advice(group) + if *in_vain { " Its nodes would still be too small." } else { "" }
        }));
    } else {
        outcome.reason = if limits.is_empty() { PodReason::CloudCapacityError } else { PodReason::LimitReached };
        limits.dedup();
        outcome.detail = limits.join("; ");
    }
    if let Some(why) = stage.request.snapshot.stale.as_ref().filter(|_| stage.groups.is_empty()) {
        outcome.detail.clone_from(why);
        advice.push("Run `concertina doctor` with the autoscaler's flags and identity.".into());
    } else if stage.groups.is_empty() {
        outcome.detail = "no group is managed".into();
        advice.push(
            "Check --nodes and --node-group-auto-discovery; `concertina doctor` lists the groups nearly found.".into(),
        );
    }
    advice.dedup();
    (outcome, advice)
}

/// What stops a group that could run the pod, and the fix.
fn limit_of(stage: &Stage, group: usize) -> (String, String) {
    let view = &stage.groups[group];
    let (name, max) = (&view.group.name, view.max);
    if let Some(why) = view.group.frozen.as_ref().or(view.group.cannot_grow.as_ref()) {
        return (
            format!("group {name} cannot grow: {why}"),
            format!("Group {name} can grow again once this ends: {why}."),
        );
    }
    match (stage.headroom(group), view.max_window) {
        ((0, Limit::GroupMax), Some((window, _))) => (
            format!("schedule {} holds group {name} at {max}", window.name),
            format!("Wait for schedule {} to end, or raise its maxSize.", window.name),
        ),
        ((0, Limit::GroupMax), None) => (
            format!("group {name} is at its maximum of {max}"),
            format!("Raise the maximum of group {name} above {max}."),
        ),
        ((0, Limit::Flag(flag)), _) => (format!("the limit {flag} is reached"), format!("Raise {flag}.")),
        _ if view.template.nodes.len() > 1 => (
            format!("group {name} spans zones, and its next nodes would not land where the pod needs one"),
            format!("Split group {name} into one group for each zone, or raise its maximum."),
        ),
        _ => (format!("group {name} was not grown in this pass"), "Wait for the next pass.".into()),
    }
}

fn word(stage: &mut Stage, outcomes: &[Outcome]) -> Vec<Wording> {
    let mut wordings: Vec<Wording> = outcomes.iter().map(last_resort).collect();
    for (outcomes, wordings) in outcomes.chunks(OUTCOMES_PER_CALL).zip(wordings.chunks_mut(OUTCOMES_PER_CALL)) {
        let outcomes: Arc<[Outcome]> = outcomes.into();
        for mapper in &stage.advisors.mappers {
            match mapper
                .word(&outcomes, wordings, stage.request.now)
                .and_then(|answers| checked(answers, outcomes.len()).inspect_err(|why| mapper.rejected(why)))
            {
                Ok(answers) => {
                    for (wording, answer) in
                        wordings.iter_mut().zip(answers).filter_map(|(w, answer)| Some((w, answer?)))
                    {
                        if mapper.mode() != Mode::Shadow {
                            *wording = answer;
                        } else if *wording != answer {
                            mapper.disagreed(&format!("it would say {}: {}", answer.reason, answer.message));
                        }
                    }
                }
                Err(why) => stage.warn_once(format!("reason mapper {} was skipped: {why}", mapper.name())),
            }
        }
    }
    wordings
}

/// What is said if even the default mapper fails.
fn last_resort(outcome: &Outcome) -> Wording {
    let reason = format!("{:?}", outcome.reason);
    let parts =
        [Some(reason.as_str()), outcome.group.as_deref(), Some(outcome.detail.as_str()).filter(|d| !d.is_empty())];
    Wording { message: parts.into_iter().flatten().collect::<Vec<_>>().join(": "), reason }
}

fn checked(answers: Vec<Option<Wording>>, expected: usize) -> Result<Vec<Option<Wording>>, String> {
    if answers.len() != expected {
        return Err(format!("it gave {} answers for {expected} outcomes", answers.len()));
    }
    for Wording { reason, message } in answers.iter().flatten() {
        let is_word =
            reason.starts_with(|c: char| c.is_ascii_uppercase()) && reason.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_word || reason.len() > MAX_REASON_BYTES {
            return Err(format!(
                "its reason \"{reason:.80}\" is not one CamelCase word of at most {MAX_REASON_BYTES} letters and digits"
            ));
        }
        if message.trim().is_empty() || message.len() > MAX_MESSAGE_BYTES {
            return Err(format!(
                "its message for {reason} must have 1 to {MAX_MESSAGE_BYTES} bytes, not {}",
                message.trim().len()
            ));
        }
    }
    Ok(answers)
}
