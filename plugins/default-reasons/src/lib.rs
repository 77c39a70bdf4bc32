//! Words the condition of every pending pod.

use concertina_sdk::{NoSettings, Outcome, Reason, ReasonMapper, Wording};

/// Leaves a later mapper room to add to the message within the host's limit.
const MAX_BYTES: usize = 1500;
const GROUPS_NAMED: usize = 3;

struct DefaultReasons;

impl ReasonMapper for DefaultReasons {
    type Settings = NoSettings;

    fn word(_: &NoSettings, outcome: &Outcome) -> Option<Wording> {
        let group = || outcome.group().unwrap_or_default();
        let coming = || match outcome.node() {
            Some(instance) => format!("Instance {instance} of group {} is starting and will take this pod.", group()),
            None => format!("A node of group {} is on its way for this pod.", group()),
        };
        let mut message = match outcome.kind {
            Reason::ScaleUpTriggered => format!("Group {} is growing for this pod.", group()),
            Reason::WaitingForNode => coming(),
            Reason::ProvisioningAttemptFailed => {
                format!("Trying group {} instead.{} {}", group(), failures(outcome), coming())
            }
            Reason::FitsExistingNode => {
                format!("It fits node {}, so it needs no new one.", outcome.node().unwrap_or_default())
            }
            Reason::NoMatchingGroup if outcome.detail().is_empty() => {
                format!("No group can run it: {}.", folded(outcome.verdicts()))
            }
            Reason::NoMatchingGroup => format!("No group can run it: {}.", outcome.detail()),
            Reason::LimitReached => format!("A group could run it, but {}.{}", outcome.detail(), failures(outcome)),
            Reason::HeldByPolicy => outcome.detail(),
            Reason::CloudCapacityError => format!("Every group that could run it is failing.{}", failures(outcome)),
            Reason::NotConsidered => format!("No node is bought for it: {}.", outcome.detail()),
            _ => return None,
        };
        if message.len() > MAX_BYTES {
            message.truncate(message.floor_char_boundary(MAX_BYTES));
            message.push('…');
        }
        Some(Wording::new(outcome.kind.as_str(), message))
    }
}

fn failures(outcome: &Outcome) -> String {
    let mut text = String::new();
    for failure in outcome.failures() {
        text += &format!(" Group {} failed to launch: {}", failure.group, failure.error.message.trim_end_matches('.'));
        text += &failure.retry_at.map_or(".".into(), |at| format!(" (next try at {at})."));
    }
    text
}

/// One clause for each cause, naming the groups that share it.
fn folded(verdicts: Vec<(String, String)>) -> String {
    let mut causes: Vec<(String, Vec<String>)> = Vec::new();
    for (group, cause) in verdicts {
        match causes.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, groups)) => groups.push(group),
            None => causes.push((cause, vec![group])),
        }
    }
    let clause = |(cause, groups): &(String, Vec<String>)| match groups.len() {
        1 => format!("{} {cause}", groups[0]),
        count if count <= GROUPS_NAMED => format!("each of {} {cause}", groups.join(", ")),
        count => format!("each of {} and {} more {cause}", groups[..GROUPS_NAMED].join(", "), count - GROUPS_NAMED),
    };
    causes.iter().map(clause).collect::<Vec<_>>().join("; ")
}

concertina_sdk::export_reason_mapper!(DefaultReasons);

#[cfg(test)]
mod tests {
    use concertina_sdk::{CloudError, ErrorKind};

    use super::*;

    fn message(outcome: Outcome) -> String {
        DefaultReasons::word(&NoSettings, &outcome).unwrap().message
    }

    #[test]
    fn like_causes_are_folded() {
        let outcome = Outcome::new(Reason::NoMatchingGroup).with_verdict("gpu", "is cordoned");
        let outcome = ["a", "b", "c", "d", "e"]
            .iter()
            .fold(outcome, |outcome, group| outcome.with_verdict(group, "has too little cpu"));
        assert_eq!(
            message(outcome),
            "No group can run it: gpu is cordoned; each of a, b, c and 2 more has too little cpu."
        );
    }

    #[test]
    fn a_failure_gives_the_clouds_words_the_next_try_and_the_fallback() {
        let error = CloudError::new(ErrorKind::NoCapacity, "None left.");
        let outcome = Outcome::new(Reason::ProvisioningAttemptFailed).with_group("steady", Some("i-1")).with_failure(
            "spot",
            error,
            Some("noon"),
        );
        assert_eq!(
            message(outcome),
            "Trying group steady instead. Group spot failed to launch: None left (next try at noon). \
             Instance i-1 of group steady is starting and will take this pod."
        );
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert!(message(Outcome::new(Reason::HeldByPolicy).with_detail(&"€é".repeat(900))).len() <= MAX_BYTES + 3);
    }
}
