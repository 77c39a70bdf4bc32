//! One listing: the groups, then what they refer to, which is asked for only now and then.

use std::{
    collections::BTreeMap,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use concertina_core::model::{CallOutcome, CloudError, ErrorKind, Group};
use serde_json::Value;

use super::Aws;
use crate::{
    Discovery, Inventory,
    catalogue::{BUILT_IN, InstanceType},
    documents::{AsgInstance, Launch, TemplateRef},
    inventory::Answer,
};

/// For what can change under the same name: a node group, or a template's `$Latest`.
const SHORT: Duration = Duration::from_secs(60);
pub(super) const LONG: Duration = Duration::from_secs(3600);
/// Past this, a listing asks nothing more and goes on with what it has.
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
/// So that one service which cannot be reached leaves time for the others.
const READ_TIMEOUT: Duration = Duration::from_secs(8);
/// A private cluster may have no way to EKS at all.
const UNAVAILABLE_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Cache {
    templates: Memo<TemplateRef, Launch>,
    configurations: Memo<String, Launch>,
    types: Memo<String, InstanceType>,
    nodegroups: Memo<(String, String), Value>,
    refreshes: Memo<String, String>,
    warm_pools: Memo<String, Vec<AsgInstance>>,
    /// By instance type, and the zones of a spot price.
    pub prices: Memo<(String, Vec<String>), f64>,
}

/// The answers of one kind of call.
pub(super) struct Memo<K, V> {
    answers: BTreeMap<K, Remembered<V>>,
    /// Its service did not answer or throttled, and is not asked before this time.
    resting: Option<(Instant, CloudError)>,
}

struct Remembered<V> {
    expires: Instant,
    answer: Result<V, CloudError>,
    /// When it was first asked for, or last answered.
    failing_since: Instant,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { answers: BTreeMap::new(), resting: None }
    }
}

impl<K: Ord + Clone, V: Clone> Memo<K, V> {
    /// A transient fault or a denial leaves the last good answer standing.
    pub async fn get(
        &mut self,
        key: &K,
        keep: Duration,
        give_up_at: Instant,
        fetch: impl Future<Output = Result<V, CloudError>>,
    ) -> Answer<V> {
        let now = Instant::now();
        if let Some(known) = self.answers.get(key).filter(|known| now < known.expires) {
            return known.answer.clone().map_err(|error| error.message);
        }
        let fetched = match self.resting.clone().filter(|(until, _)| now < *until) {
            Some((_, error)) => Err(error),
            None => self.ask(give_up_at.min(now + READ_TIMEOUT), fetch).await,
        };
        let earlier = self.answers.remove(key);
        let failing_since = earlier.as_ref().filter(|_| fetched.is_err()).map_or(now, |earlier| earlier.failing_since);
        let (keep, answer) = match fetched {
            Ok(value) => (keep, Ok(value)),
            Err(error) if error.kind == ErrorKind::Permission => {
                (SHORT, earlier.and_then(|earlier| earlier.answer.ok()).ok_or(error))
            }
            Err(error) if error.kind.outcome() == CallOutcome::Refused => (SHORT, Err(error)),
            Err(error) => (SHORT / 6, earlier.and_then(|earlier| earlier.answer.ok()).ok_or(error)),
        };
        self.answers.retain(|_, known| now < known.expires + LONG);
        self.answers.insert(key.clone(), Remembered { expires: now + keep, answer: answer.clone(), failing_since });
        answer.map_err(|error| error.message)
    }

    async fn ask(
        &mut self,
        until: Instant,
        fetch: impl Future<Output = Result<V, CloudError>>,
    ) -> Result<V, CloudError> {
        let started = Instant::now();
        let late = |_| CloudError::new(ErrorKind::Passing, "AWS does not answer in time; it is asked again soon");
        let fetched = tokio::time::timeout_at(until.into(), fetch).await.map_err(late).flatten();
        if let Some(error) = fetched.as_ref().err().filter(|error| error.kind.outcome() != CallOutcome::Refused) {
            // The longer that it kept a listing waiting, the longer it rests.
            self.resting = Some((Instant::now() + (8 * started.elapsed()).clamp(SHORT / 6, SHORT), error.clone()));
        }
        fetched
    }

    /// It is denied, or has long been asked for in vain.
    fn is_unavailable(&self, key: &K) -> bool {
        self.answers.get(key).is_some_and(|known| {
            let is_lasting = |error: &CloudError| {
                error.kind == ErrorKind::Permission || known.failing_since.elapsed() > UNAVAILABLE_AFTER
            };
            known.answer.as_ref().is_err_and(is_lasting)
        })
    }
}

impl Aws {
    pub(super) async fn list_groups(&mut self) -> Result<Vec<Group>, CloudError> {
        let (clients, cache) = (&self.clients, &mut self.cache);
        let mut listed = Vec::new();
        if !self.names.is_empty() {
            listed.extend(clients.describe_groups(&self.names, &Discovery::default()).await?);
        }
        // Auto Scaling knows only its own names, and another cluster may have a node group of the same name.
        if let Some(cluster) = &self.cluster_name
            && self.names.iter().any(|name| listed.iter().all(|asg| asg.auto_scaling_group_name != *name))
        {
            let tags = Discovery([("eks:cluster-name".to_owned(), cluster.clone())].into());
            let mut own = clients.describe_groups(&[], &tags).await?;
            own.retain(|asg| asg.nodegroup().is_some_and(|(of, name)| of == *cluster && self.names.contains(&name)));
            listed.extend(own);
        }
        if self.names.is_empty() || !self.discovery.0.is_empty() {
            listed.extend(clients.describe_groups(&[], &self.discovery).await?);
        }

        let (mut inventory, until) = (Inventory::default(), Instant::now() + LISTING_TIMEOUT);
        inventory.ignores_group_protection = self.ignores_group_protection;
        for mut asg in listed {
            for wanted in asg.templates() {
                let keep = if wanted.version.as_ref().is_some_and(|version| version.parse::<u64>().is_ok()) {
                    LONG
                } else {
                    SHORT
                };
                let answer = cache.templates.get(wanted, keep, until, clients.signed.launch_template(wanted)).await;
                inventory.templates.insert(wanted.clone(), answer);
            }
            if let Some(name) = asg.launch_configuration_name.as_ref().filter(|_| asg.template().is_none()) {
                inventory.configurations.insert(
                    name.clone(),
                    cache.configurations.get(name, LONG, until, clients.launch_configuration(name)).await,
                );
            }
            if let Some(key) = asg.nodegroup() {
                inventory
                    .nodegroups
                    .insert(key.clone(), cache.nodegroups.get(&key, SHORT, until, clients.nodegroup(&key)).await);
                inventory.unavailable.extend(cache.nodegroups.is_unavailable(&key).then_some(key));
            }
            let from_launch = inventory.launch_of(&asg).ok().and_then(|launch| launch.instance_type.clone());
            for name in asg.overrides().iter().filter_map(|choice| choice.instance_type.clone()).chain(from_launch) {
                if !(self.static_types && BUILT_IN.contains_key(&name)) {
                    let unknown = || {
                        CloudError::new(
                            ErrorKind::Invalid,
                            "EC2 does not offer it here; correct the group's instance types",
                        )
                    };
                    let fetch = async {
                        clients
                            .signed
                            .instance_types(Some(&name))
                            .await?
                            .into_iter()
                            .find(|kind| kind.name == name)
                            .ok_or_else(unknown)
                    };
                    inventory.types.insert(name.clone(), cache.types.get(&name, 24 * LONG, until, fetch).await);
                }
            }
            let name = asg.auto_scaling_group_name.clone();
            let working = asg.instances.iter().filter(|instance| {
                ["Pending", "InService"].iter().any(|state| instance.lifecycle_state.starts_with(state))
            });
            if working.count() < asg.desired_capacity as usize && Instant::now() < until {
                inventory
                    .activities
                    .insert(name.clone(), clients.activities(&name).await.map_err(|error| error.message));
            }
            if self.reads_refreshes && !asg.instances.is_empty() {
                // A refresh mostly follows a change of template at once, and must be seen before the drift is acted on.
                let launch = inventory.launch_of(&asg).map_or("", |launch| &launch.identity);
                let key = format!("{name} {launch}");
                let status = cache.refreshes.get(&key, SHORT / 2, until, clients.refresh_status(&name)).await;
                inventory.refreshes.insert(name.clone(), status);
            }
            if asg.warm_pool_size > 0 {
                match cache.warm_pools.get(&name, SHORT, until, clients.warm_pool(&name)).await {
                    Ok(mut warm) => {
                        warm.retain(|it| asg.instances.iter().all(|other| other.instance_id != it.instance_id));
                        asg.instances.extend(warm);
                    }
                    Err(why) => _ = inventory.unread_warm_pools.insert(name.clone(), why),
                }
            }
            inventory.groups.insert(name, asg);
        }

        let mut groups = inventory.groups(&self.discovery);
        for group in groups.iter_mut().filter(|_| self.wants_prices.load(Ordering::Relaxed)) {
            super::prices::add_price(group, &inventory, &clients.signed, cache, until).await;
        }
        Ok(groups)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_that_does_not_answer_is_asked_once_and_its_last_answers_stand() {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let (mut memo, soon) = (Memo::default(), || Instant::now() + Duration::from_millis(20));
            assert_eq!(memo.get(&"old", Duration::ZERO, soon(), async { Ok(1) }).await, Ok(1));
            assert!(memo.get(&"new", SHORT, soon(), std::future::pending()).await.is_err());
            assert_eq!(memo.get(&"old", SHORT, soon(), async { Ok(2) }).await, Ok(1));
            assert!(!memo.is_unavailable(&"new"));
            memo.answers.get_mut("new").unwrap().answer = Err(CloudError::new(ErrorKind::Permission, "denied"));
            assert!(memo.is_unavailable(&"new"));
        });
    }
}
