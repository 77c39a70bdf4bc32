//! Keeps the groups that rank highest in Cluster Autoscaler's priority list.

use std::collections::BTreeMap;

use concertina_sdk::{Choice, Expander, Round};
use regex_lite::Regex;

struct Priority;

/// Regular expressions on group names, by priority. The highest number wins.
type Priorities = BTreeMap<i64, Option<Vec<String>>>;

impl Expander for Priority {
    type Settings = Priorities;

    fn choose(priorities: &Priorities, round: &Round) -> Choice {
        // Cluster Autoscaler never lets a priority below -1 win.
        for (priority, patterns) in priorities.range(-1..).rev() {
            let patterns: Vec<Regex> =
                patterns.iter().flatten().filter_map(|pattern| Regex::new(pattern).ok()).collect();
            let mut matching =
                round.options().iter().filter(|o| patterns.iter().any(|p| p.is_match(&o.group))).peekable();
            if matching.peek().is_some() {
                return Choice::keep(matching).because(format!("priority {priority}"));
            }
        }
        Choice::keep(round.options()).because("no group on offer is in the priority list")
    }

    fn check(priorities: &Priorities) -> Result<(), String> {
        for (priority, patterns) in priorities {
            for pattern in patterns.iter().flatten() {
                Regex::new(pattern).map_err(|why| {
                    format!(
                        "priority {priority}: {pattern:?} is not a regular expression ({why}); write any text as .*"
                    )
                })?;
            }
        }
        Ok(())
    }
}

concertina_sdk::export_expander!(Priority);

#[cfg(test)]
mod tests {
    use concertina_sdk::ScaleOption;

    use super::*;

    fn list(entries: &[(i64, &str)]) -> Priorities {
        entries.iter().map(|(priority, pattern)| (*priority, Some(vec![pattern.to_string()]))).collect()
    }

    fn kept(entries: &[(i64, &str)]) -> String {
        let round = Round::new(["eks-spot-a", "eks-spot-b", "steady"].map(ScaleOption::new));
        round.groups_kept(&Priority::choose(&list(entries), &round)).join(" ")
    }

    #[test]
    fn the_highest_matching_priority_wins_and_patterns_are_unanchored() {
        assert_eq!(kept(&[(9, ".*"), (50, "spot"), (100, "gpu")]), "eks-spot-a eks-spot-b");
    }

    #[test]
    fn without_a_match_every_option_goes_on() {
        assert_eq!(kept(&[(10, "gpu"), (-2, "steady")]), "eks-spot-a eks-spot-b steady");
    }

    #[test]
    fn a_glob_is_refused() {
        assert!(Priority::check(&list(&[(10, "*spot*")])).unwrap_err().contains("priority 10"));
    }
}
