//! Makes a running plugin from what one ConfigMap holds.

use std::sync::Arc;

use base64::Engine;
use concertina_core::{model::ConfigMap, policy::Mode};
use concertina_runtime::{Compiled, Kind, Limits, Plugin, Sandbox, built_in};

use super::oci;
use crate::{
    config::{Parse, Position},
    input::text,
};

const SETTINGS_KEYS: [&str; 4] = ["settings.yaml", "settings.yml", "settings.json", "settings"];

#[derive(Clone)]
pub(super) struct Loader {
    pub sandbox: Arc<Sandbox>,
    pub may_pull: bool,
    pub reserved_names: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Running {
    pub content: Arc<ConfigMap>,
    pub plugin: Plugin,
    pub position: Position,
}

pub(super) fn mode_of(content: &ConfigMap) -> Result<Mode, String> {
    let value = |key: &str, default| content.data.get(key).map_or(default, |value| value.trim());
    match (value("shadow", "false"), value("onFailure", "skip")) {
        ("true", _) => Ok(Mode::Shadow),
        ("false", "hold") => Ok(Mode::Guard),
        ("false", "skip") => Ok(Mode::Advise),
        _ => Err("shadow must be true or false, and onFailure skip or hold".into()),
    }
}

impl Loader {
    /// A change of settings alone compiles nothing.
    pub fn load(&self, content: &Arc<ConfigMap>, running: Option<&Running>) -> Result<Running, String> {
        let known = ["image", "position", "shadow", "onFailure"];
        if let Some(key) = content.data.keys().find(|key| !known.iter().chain(&SETTINGS_KEYS).any(|known| known == key))
        {
            return Err(format!(
                "it has the unknown key {key}; beside the component it may have settings.yaml, image, position, shadow and onFailure"
            ));
        }
        let position = content.data.get("position").map(|text| Position::parse(text)).transpose()?.unwrap_or_default();
        let settings = SETTINGS_KEYS
            .iter()
            .find_map(|key| content.data.get(*key))
            .map_or("", |text| text.trim_start_matches('\u{feff}'));
        let settings = text::to_json(settings).map_err(|why| format!("its settings: {why:#}"))?;
        let has_same_code = |running: &&Running| {
            running.content.binary_data == content.binary_data
                && running.content.data.get("image") == content.data.get("image")
        };
        let compiled = running
            .filter(has_same_code)
            .map_or_else(|| self.compile(content), |running| Ok(running.plugin.compiled.clone()))?;
        Ok(Running {
            content: content.clone(),
            plugin: compiled.configure(settings, Limits::POLICY, mode_of(content)?)?,
            position,
        })
    }

    fn compile(&self, content: &ConfigMap) -> Result<Arc<Compiled>, String> {
        let (bytes, limits) = match (&content.binary_data.values().collect::<Vec<_>>()[..], content.data.get("image")) {
            ([encoded], None) => (
                base64::prelude::BASE64_STANDARD.decode(encoded).map_err(|error| error.to_string())?,
                Limits::CONFIG_MAP,
            ),
            ([], Some(_)) if !self.may_pull => {
                return Err("a file causes no download unless you pass --pull".into());
            }
            ([], Some(image)) => {
                (oci::pull(image.trim(), Limits::POLICY.size).map_err(|why| format!("{why:#}"))?, Limits::POLICY)
            }
            _ => return Err("it needs either one binary file, such as plugin.wasm, or the key image".into()),
        };
        let compiled = self.sandbox.load(&bytes, &limits)?;
        if built_in(&compiled.name).is_some() || self.reserved_names.contains(&compiled.name) {
            return Err(format!(
                "the name {} belongs to a built-in or configured plugin; rename its crate",
                compiled.name
            ));
        }
        if compiled.kinds.contains(&Kind::Provider) {
            return Err(
                "a provider needs a grant, which a ConfigMap cannot give; load it in the file of --config".into()
            );
        }
        Ok(compiled)
    }
}
