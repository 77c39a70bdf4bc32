//! Cluster Autoscaler's priority ConfigMap, as the settings of the `priority` expander.

use concertina_cluster::{Event, PRIORITY_CONFIG_MAP, Subject};
use concertina_core::model::Cluster;
use concertina_runtime::Plugin;

use super::{News, configure};
use crate::{config::PluginEntry, input::text};

pub(super) struct PriorityList {
    namespace: String,
    /// The list that was last read, and what is wrong with it.
    seen: Option<(Option<String>, Option<String>)>,
    pub news: Option<News>,
}

impl PriorityList {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), seen: None, news: None }
    }

    /// A broken list leaves the last good one standing.
    pub fn refresh(&mut self, cluster: &Cluster, plugin: &mut Plugin, entry: &PluginEntry) -> Option<String> {
        let key = format!("{}/{PRIORITY_CONFIG_MAP}", self.namespace);
        let found = cluster.config_maps.get(key.as_str());
        let list = found.and_then(|found| found.data.get("priorities")).cloned();
        if self.seen.as_ref().is_none_or(|(seen, _)| *seen != list) {
            let json = text::to_json(list.as_deref().unwrap_or_default().trim_start_matches('\u{feff}'));
            let settings = json.and_then(|json| Ok(serde_json::from_str(&json)?)).map_err(|why| format!("{why:#}"));
            let problem = match settings
                .and_then(|settings| configure(&plugin.compiled, &PluginEntry { settings, ..entry.clone() }))
            {
                Ok(configured) => {
                    *plugin = configured;
                    list.is_none().then(|| {
                        format!("the priority expander has no list; create ConfigMap {key} with the key priorities")
                    })
                }
                Err(why) => {
                    let message = format!(
                        "ConfigMap {key} is not used: {why}; priorities must map each number to a list of regular expressions"
                    );
                    let subject =
                        Subject::config_map(&self.namespace, PRIORITY_CONFIG_MAP, found.map_or("", |found| &found.uid));
                    self.news = Some(News::Event(Event {
                        subject,
                        warning: true,
                        reason: "PriorityConfigMapInvalid",
                        message: message.clone(),
                    }));
                    Some(message)
                }
            };
            self.seen = Some((list, problem));
        }
        self.seen.as_ref().and_then(|(_, problem)| problem.clone())
    }
}
