//! Prefers the zones whose electricity is cleanest now.
//!
//! A CronJob keeps the settings up to date: `{"gramsPerKwh": {"us-east-1a": 390, "us-east-1b": 120}}`.

use std::collections::BTreeMap;

use concertina_sdk::{Choice, Expander, Round, ScaleOption};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// By zone or region.
    grams_per_kwh: BTreeMap<String, f64>,
    /// When the figures stop being worth following, in seconds since 1970.
    valid_until: Option<i64>,
}

struct CarbonAware;

impl Expander for CarbonAware {
    type Settings = Settings;

    fn choose(settings: &Settings, round: &Round) -> Choice {
        if settings.valid_until.is_some_and(|end| concertina_sdk::host::now() > end) {
            return Choice::keep(round.options()).because("the carbon figures are out of date");
        }
        let intensity = |option: &ScaleOption| {
            let labels = round.labels(&option.group);
            let places = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];
            places
                .iter()
                .find_map(|key| settings.grams_per_kwh.get(labels.get(*key)?).copied())
                .unwrap_or(f64::INFINITY)
        };
        round.keep_lowest(intensity).because("the cleanest zone")
    }
}

concertina_sdk::export_expander!(CarbonAware);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_without_a_figure_comes_last() {
        let settings = Settings { grams_per_kwh: [("a".into(), 400.0), ("b".into(), 90.0)].into(), valid_until: None };
        let round = Round::new(["a", "b", "c"].map(ScaleOption::new));
        let round = ["a", "b", "c"]
            .iter()
            .fold(round, |round, zone| round.with_label(zone, "topology.kubernetes.io/zone", zone));
        assert_eq!(round.groups_kept(&CarbonAware::choose(&settings, &round)), ["b"]);
    }
}
