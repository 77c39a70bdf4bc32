use concertina_sdk::{Choice, Expander, Round};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Groups whose name holds this word are preferred; "spot" by default.
    word: Option<String>,
}

struct Plugin;

impl Expander for Plugin {
    type Settings = Settings;

    fn choose(settings: &Settings, round: &Round) -> Choice {
        let word = settings.word.as_deref().unwrap_or("spot");
        round.prefer(|option| option.group.contains(word)).because(format!("prefers {word}"))
    }
}

concertina_sdk::export_expander!(Plugin);

#[cfg(test)]
mod tests {
    use concertina_sdk::ScaleOption;

    use super::*;

    #[test]
    fn spot_is_preferred() {
        let round = Round::new([ScaleOption::new("on-demand"), ScaleOption::new("spot")]);
        assert_eq!(round.groups_kept(&Plugin::choose(&Settings::default(), &round)), ["spot"]);
    }
}
