//! Plugins that ConfigMaps bring. A ConfigMap grants nothing, so it cannot hold a provider.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use base64::Engine;
use concertina_cluster::{Event, Signal, Subject};
use concertina_core::{
    model::{Cluster, ConfigMap},
    policy::{Advisor, Choice, Expander, Mode, Round},
};
use concertina_runtime::{Compiled, Kind, Limits, Plugin, Sandbox, built_in};

use super::{LastGood, oci};
use crate::{
    config::{Parse, Position},
    input::text,
};

const SETTINGS_KEYS: [&str; 4] = ["settings.yaml", "settings.yml", "settings.json", "settings"];
/// A registry that was down may be up again.
const RETRY_IMAGE: Duration = Duration::from_secs(60);

pub enum News {
    Event(Event),
    /// A version that works, and is not stored yet.
    Works(LastGood),
}

pub(super) struct ConfigMapPlugins {
    loader: Loader,
    namespace: String,
    slots: BTreeMap<String, Slot>,
    /// The one load that runs beside the loop.
    loading: Option<mpsc::Receiver<Loaded>>,
    pub signal: Option<Arc<Signal>>,
    pub news: Vec<News>,
}

#[derive(Clone)]
struct Loader {
    sandbox: Arc<Sandbox>,
    may_pull: bool,
    reserved_names: Vec<String>,
}

struct Slot {
    tried: (Arc<ConfigMap>, Instant),
    running: Option<Running>,
    problem: Option<String>,
    stand_in: Option<BrokenGuard>,
}

#[derive(Clone)]
struct Running {
    content: Arc<ConfigMap>,
    plugin: Plugin,
    position: Position,
}

struct Loaded {
    name: String,
    content: Arc<ConfigMap>,
    outcome: Result<Running, String>,
    fallback: Option<Running>,
}

impl ConfigMapPlugins {
    pub fn new(sandbox: Arc<Sandbox>, namespace: &str, may_pull: bool) -> Self {
        let loader = Loader { sandbox, may_pull, reserved_names: Vec::new() };
        Self {
            loader,
            namespace: namespace.into(),
            slots: BTreeMap::new(),
            loading: None,
            signal: None,
            news: Vec::new(),
        }
    }

    pub fn reserve(&mut self, names: Vec<String>) {
        self.loader.reserved_names = names;
    }

    /// By the name of their ConfigMap.
    pub fn loaded(&self) -> impl Iterator<Item = (&str, &Plugin, &Position)> {
        self.slots.iter().filter_map(|(name, slot)| {
            slot.running.as_ref().map(|running| (name.as_str(), &running.plugin, &running.position))
        })
    }

    pub fn expanders(&self) -> impl Iterator<Item = (&dyn Expander, Position)> {
        let working = self
            .loaded()
            .filter(|(_, plugin, _)| plugin.is(Kind::Expander))
            .map(|(_, plugin, position)| (plugin as _, position.clone()));
        working.chain(self.slots.values().filter_map(|slot| Some((slot.stand_in.as_ref()? as _, Position::First))))
    }

    pub fn refresh(&mut self, cluster: &Cluster) -> Vec<String> {
        let prefix = format!("{}/", self.namespace);
        let own = cluster.config_maps.iter().filter_map(|(key, content)| Some((key.strip_prefix(&prefix)?, content)));
        let wanted: BTreeMap<&str, &Arc<ConfigMap>> = own.filter(|(_, content)| content.holds_plugin).collect();
        match self.loading.as_ref().map(mpsc::Receiver::try_recv) {
            Some(Err(mpsc::TryRecvError::Empty)) | None => {}
            Some(finished) => {
                self.loading = None;
                finished.into_iter().for_each(|loaded| self.adopt(loaded, cluster));
            }
        }
        self.slots.retain(|name, slot| {
            let stays = wanted.get(name.as_str()).is_some_and(|content| content.uid == slot.tried.0.uid);
            slot.running.iter().filter(|_| !stays).for_each(|running| {
                tracing::info!(plugin = running.plugin.name(), "unloaded, as ConfigMap {name} is gone")
            });
            stays
        });
        for (name, content) in wanted {
            let slot = self.slots.get(name);
            let is_due = |slot: &Slot| {
                slot.problem.is_some() && content.data.contains_key("image") && slot.tried.1.elapsed() > RETRY_IMAGE
            };
            if self.loading.is_some() || slot.is_some_and(|slot| slot.tried.0 == *content && !is_due(slot)) {
                continue;
            }
            let (loader, running) = (self.loader.clone(), slot.and_then(|slot| slot.running.clone()));
            let (name, content, copy) = (
                name.to_owned(),
                content.clone(),
                LastGood::find(cluster, &self.namespace, name, &content.uid).map(|stored| stored.content),
            );
            let load = move || {
                let outcome = loader.load(&content, running.as_ref());
                let fallback = copy
                    .filter(|_| outcome.is_err() && running.is_none())
                    .and_then(|copy| loader.load(&copy, None).ok());
                Loaded { name, content, outcome, fallback }
            };
            match self.signal.clone() {
                None => self.adopt(load(), cluster),
                Some(signal) => {
                    let (sender, receiver) = mpsc::channel();
                    self.loading = Some(receiver);
                    std::thread::spawn(move || sender.send(load()).map(|()| signal.raise()).is_ok());
                }
            }
        }
        self.slots
            .iter()
            .filter_map(|(name, slot)| Some(format!("ConfigMap {prefix}{name}: {}", slot.problem.as_ref()?)))
            .collect()
    }

    fn adopt(&mut self, Loaded { name, content, outcome, fallback }: Loaded, cluster: &Cluster) {
        let earlier = self
            .slots
            .remove(&name)
            .filter(|slot| slot.tried.0.uid == content.uid)
            .and_then(|slot| slot.running)
            .or(fallback);
        let outcome =
            outcome.and_then(|new| match self.loaded().find(|(_, other, _)| other.name() == new.plugin.name()) {
                Some((holder, ..)) => {
                    Err(format!("ConfigMap {holder} already holds a plugin named {}", new.plugin.name()))
                }
                None => Ok(new),
            });
        let (running, problem) = match outcome {
            Ok(new) => (Some(new), None),
            Err(why) if earlier.is_some() => {
                (earlier, Some(format!("the last good version keeps running, since this one is refused: {why}")))
            }
            Err(why) => (None, Some(format!("its plugin is not loaded: {why}"))),
        };
        let loaded = running.as_ref().map(|running| {
            format!(
                "plugin {} {} is loaded ({})",
                running.plugin.name(),
                running.plugin.compiled.version,
                running.plugin.compiled.digest
            )
        });
        let (warning, message) = (problem.is_some(), problem.clone().or(loaded).unwrap_or_default());
        if !warning {
            tracing::info!("ConfigMap {name}: {message}");
            let is_kept = LastGood::find(cluster, &self.namespace, &name, &content.uid)
                .is_some_and(|stored| stored.content == content);
            self.news
                .extend((!is_kept).then(|| News::Works(LastGood { name: name.clone(), content: content.clone() })));
        }
        let subject = Subject::config_map(&self.namespace, &name, &content.uid);
        self.news.push(News::Event(Event {
            subject,
            warning,
            reason: if warning { "PluginRefused" } else { "PluginLoaded" },
            message,
        }));
        let stand_in = (running.is_none() && mode_of(&content) == Ok(Mode::Guard)).then(|| BrokenGuard(name.clone()));
        self.slots.insert(name, Slot { tried: (content, Instant::now()), running, problem, stand_in });
    }
}

fn mode_of(content: &ConfigMap) -> Result<Mode, String> {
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
    fn load(&self, content: &Arc<ConfigMap>, running: Option<&Running>) -> Result<Running, String> {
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
                return Err("its image is not pulled for files; pull it and pass it with --plugin".into());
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

/// Takes the place of an expander that must hold on failure and has never loaded.
struct BrokenGuard(String);

impl Advisor for BrokenGuard {
    fn name(&self) -> &str {
        &self.0
    }

    fn mode(&self) -> Mode {
        Mode::Guard
    }

    fn disagreed(&self, _: &str) {}

    fn rejected(&self, _: &str) {}
}

impl Expander for BrokenGuard {
    fn wants_partial_options(&self) -> bool {
        false
    }

    fn choose(&self, _: &Arc<Round>, _: &[u32]) -> Result<Choice, String> {
        Err("it is not loaded".into())
    }
}
