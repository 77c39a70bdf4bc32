//! Holds any scale-up that would take the cluster over an hourly budget.
//!
//! Install it with `--on-failure hold`, so that a fault in it buys nothing.

use std::time::Duration;

use concertina_sdk::{Choice, Expander, Round, expander::Purpose};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    max_per_hour: f64,
}

struct SpendingGuard;

impl Expander for SpendingGuard {
    type Settings = Settings;

    /// Some of a group's nodes may be affordable when all of them are not.
    const PARTIAL_OPTIONS: bool = true;

    fn choose(settings: &Settings, round: &Round) -> Choice {
        // A move ends up cheaper than it starts.
        if round.purpose() != Purpose::PendingPods {
            return Choice::keep(round.options());
        }
        let spent: f64 = round.groups().iter().map(|group| f64::from(group.size) * group.price_per_hour).sum();
        let affordable: Vec<_> =
            round.options().iter().filter(|option| spent + option.price_per_hour <= settings.max_per_hour).collect();
        if affordable.is_empty() {
            let message = format!(
                "A node for this pod would take the cluster over its budget of {} an hour.",
                settings.max_per_hour
            );
            return Choice::hold(message, Duration::from_secs(60));
        }
        Choice::keep(affordable)
    }
}

concertina_sdk::export_expander!(SpendingGuard);

#[cfg(test)]
mod tests {
    use concertina_sdk::ScaleOption;

    use super::*;

    #[test]
    fn only_what_fits_the_budget_goes_on() {
        let options = [("small", 1.0), ("large", 4.0)]
            .map(|(group, price)| ScaleOption::new(group).with(|o| o.price_per_hour = price));
        let round = Round::new(options).with_group("small", 8, 1.0);
        assert_eq!(round.groups_kept(&SpendingGuard::choose(&Settings { max_per_hour: 10.0 }, &round)), ["small"]);
        assert!(SpendingGuard::choose(&Settings { max_per_hour: 8.5 }, &round).held().unwrap().contains("8.5"));
    }
}
