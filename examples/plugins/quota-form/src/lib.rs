//! Points a team whose pod hit a limit or a quota at the form for asking for more.

use concertina_sdk::{ErrorKind, Outcome, Reason, ReasonMapper, Wording};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// `{namespace}` in it is filled in.
    url: String,
}

struct QuotaForm;

impl ReasonMapper for QuotaForm {
    type Settings = Settings;

    fn word(settings: &Settings, outcome: &Outcome) -> Option<Wording> {
        let is_over_quota = || outcome.failures().iter().any(|failure| failure.error.kind == ErrorKind::Quota);
        let needs_more =
            outcome.kind == Reason::LimitReached || (outcome.kind == Reason::CloudCapacityError && is_over_quota());
        let url = settings.url.replace("{namespace}", &outcome.namespace());
        needs_more.then(|| Wording::new("QuotaNeeded", format!("{} Ask for more at {url}", outcome.wording.message)))
    }
}

concertina_sdk::export_reason_mapper!(QuotaForm);

#[cfg(test)]
mod tests {
    use concertina_sdk::CloudError;

    use super::*;

    #[test]
    fn a_quota_gets_the_form_and_a_stock_out_does_not() {
        let settings = Settings { url: "https://example.com/quota?team={namespace}".into() };
        let failed = |kind| {
            Outcome::new(Reason::CloudCapacityError).with_namespace("ml").with_failure(
                "gpu",
                CloudError::new(kind, "no"),
                None,
            )
        };
        assert!(QuotaForm::word(&settings, &failed(ErrorKind::Quota)).unwrap().message.ends_with("team=ml"));
        assert_eq!(QuotaForm::word(&settings, &failed(ErrorKind::NoCapacity)), None);
    }
}
