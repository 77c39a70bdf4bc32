//! A configured image that could not be pulled at the start. Scaling goes on while it is tried again.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use concertina_core::policy::Mode;
use concertina_runtime::{Plugin, Sandbox};

use super::{config_maps::BrokenGuard, load_outside, origin_of};
use crate::config::PluginEntry;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub(super) struct Late {
    pub entry: PluginEntry,
    pub stand_in: Option<BrokenGuard>,
    pub problem: String,
    attempts: mpsc::Receiver<anyhow::Result<Plugin>>,
}

impl Late {
    pub fn retry(sandbox: Arc<Sandbox>, entry: PluginEntry, problem: String) -> Self {
        let ((sender, attempts), wanted) = (mpsc::sync_channel(1), entry.clone());
        std::thread::spawn(move || {
            for pause in std::iter::successors(Some(FIRST_RETRY), |pause| Some(LONGEST_RETRY.min(*pause * 2))) {
                std::thread::sleep(pause);
                let outcome = load_outside(&sandbox, &wanted);
                let has_loaded = outcome.is_ok();
                if sender.send(outcome).is_err() || has_loaded {
                    return;
                }
            }
        });
        let stand_in = (entry.mode() == Mode::Guard).then(|| BrokenGuard(origin_of(&entry)));
        Self { entry, stand_in, problem, attempts }
    }

    pub fn poll(&mut self) -> Option<Plugin> {
        self.attempts.try_recv().ok()?.map_err(|why| self.problem = format!("{why:#}")).ok()
    }
}
