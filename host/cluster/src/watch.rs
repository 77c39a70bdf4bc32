//! Keeps a model of the cluster up to date, and wakes the loop when something cannot wait.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use concertina_controller::View;
use concertina_core::model::{Cluster, Store};
use futures::StreamExt;
use kube::runtime::watcher::{self, Event};

use crate::{
    Api, ApiError, WATCHED,
    convert::{Convert, Identity},
    lock,
    objects::for_each_kind,
};

/// Keeps the parsed page of a first listing small.
const PAGE_SIZE: u32 = 250;
/// A watch that lasted this long did work. A listing alone proves nothing, since the watch after it may always fail.
const STEADY: Duration = Duration::from_secs(60);

/// Wakes a thread that waits.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *lock(&self.raised) = true;
        self.changed.notify_all();
    }

    /// Whether it was raised, before or during the wait.
    pub fn wait(&self, at_most: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.raised), at_most, |raised| !*raised);
        std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}

#[derive(Default)]
struct State {
    cluster: Cluster,
    /// The kinds that are not up to date: `None` while the first listing runs.
    behind: BTreeMap<String, Option<ApiError>>,
}

#[derive(Clone)]
pub struct Watches {
    state: Arc<Mutex<State>>,
    identity: Identity,
    signal: Arc<Signal>,
}

impl Watches {
    /// ConfigMaps are watched only in `namespace`.
    pub fn start(api: &Api, namespace: &str, identity: &Identity, signal: Arc<Signal>) -> Self {
        let behind = WATCHED.iter().map(|(_, plural, _)| (plural.to_string(), None)).collect();
        let watches = Self {
            state: Arc::new(Mutex::new(State { behind, ..State::default() })),
            identity: identity.clone(),
            signal,
        };
        for_each_kind!(Kind => {
            api.runtime.spawn(watches.clone().follow(Kind::watched(api.client.clone(), namespace)));
        });
        watches
    }

    async fn follow<K: Convert>(self, objects: kube::Api<K>) {
        let plural = K::plural(&()).into_owned();
        let mut pause = Duration::ZERO;
        loop {
            let started = Instant::now();
            let error = self.list_and_watch(objects.clone(), &plural).await;
            if started.elapsed() > STEADY {
                pause = Duration::ZERO;
            }
            let longest = Duration::from_secs(if error.code == 403 { 60 } else { 5 });
            tracing::debug!(kind = plural, %error, "the watch ended");
            lock(&self.state).behind.insert(plural.clone(), Some(error));
            tokio::time::sleep(pause).await;
            pause = (pause * 2).clamp(Duration::from_millis(200), longest);
        }
    }

    /// After an error a quiet watch looks like a broken one, so only a new listing makes the view current again.
    async fn list_and_watch<K: Convert>(&self, objects: kube::Api<K>, plural: &str) -> ApiError {
        let mut events = std::pin::pin!(watcher::watcher(objects, watcher::Config::default().page_size(PAGE_SIZE)));
        let mut listing = Store::new();
        loop {
            match events.next().await {
                Some(Ok(Event::Init)) => listing.clear(),
                Some(Ok(Event::InitApply(object))) => {
                    listing.extend(self.model_of(&object).map(|model| (object.key(), model)))
                }
                Some(Ok(Event::InitDone)) => {
                    let mut state = lock(&self.state);
                    *K::store(&mut state.cluster) = std::mem::take(&mut listing);
                    state.behind.remove(plural);

                    self.signal.raise();
                }
                Some(Ok(Event::Apply(object))) => self.apply(&object, self.model_of(&object)),
                Some(Ok(Event::Delete(object))) => self.apply(&object, None),
                Some(Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error))) => {
                    return error.into();
                }
                Some(Err(error)) => return ApiError { code: 0, message: error.to_string() },
                None => return ApiError { code: 0, message: "the watch closed".into() },
            }
        }
    }

    fn model_of<K: Convert>(&self, object: &K) -> Option<Arc<K::Model>> {
        let unreadable = |why| tracing::warn!(kind = %K::kind(&()), name = %object.key(), "it is left out: {why}");
        object.convert(&self.identity).map_err(unreadable).ok().flatten().map(Arc::new)
    }

    fn apply<K: Convert>(&self, object: &K, model: Option<Arc<K::Model>>) {
        let mut state = lock(&self.state);
        let store = K::store(&mut state.cluster);
        let before = match model.clone() {
            Some(model) => store.insert(object.key(), model),
            None => store.remove(&object.key()),
        };
        if before != model && K::is_urgent(before.as_deref(), model.as_deref()) {
            self.signal.raise();
        }
    }

    /// Waits until every kind has been listed or has failed.
    pub fn wait_until_listed(&self, at_most: Duration) {
        let started = Instant::now();
        while lock(&self.state).behind.values().any(Option::is_none) && started.elapsed() < at_most {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn view(&self) -> View {
        let state = lock(&self.state);
        let mut view = View { cluster: state.cluster.clone(), stale: None, warnings: Vec::new() };
        for (plural, error) in &state.behind {
            let is_optional = WATCHED.iter().any(|(_, name, optional)| name == plural && *optional);
            match error {
                Some(error) if error.code == 403 && is_optional => {
                    view.warnings.push(format!(
                        "{plural} cannot be read, so what depends on them is left out; allow list and watch on {plural}"
                    ));
                }
                Some(error) => view.stale = Some(format!("{plural} cannot be watched: {error}")),
                None => view.stale = Some(format!("{plural} are still being listed")),
            }
        }
        view
    }
}
