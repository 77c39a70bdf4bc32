//! Choosing which group grows.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    Amounts, Labels, Settings,
    abi::{IN_SANDBOX, expander as wit, round},
    types::{map_of, open_enum},
};

/// Narrows the options of one round. The next expander in the chain gets what this one keeps.
///
/// ```
/// use concertina_sdk::{Choice, Expander, NoSettings, Round, ScaleOption};
///
/// struct PreferSpot;
///
/// impl Expander for PreferSpot {
///     type Settings = NoSettings;
///
///     fn choose(_: &NoSettings, round: &Round) -> Choice {
///         round.prefer(|option| option.group.contains("spot"))
///     }
/// }
///
/// concertina_sdk::export_expander!(PreferSpot);
///
/// let round = Round::new([ScaleOption::new("on-demand"), ScaleOption::new("spot")]);
/// assert_eq!(round.groups_kept(&PreferSpot::choose(&NoSettings, &round)), ["spot"]);
/// ```
pub trait Expander {
    /// The operator's settings: any type that serde can deserialise, or [`NoSettings`](crate::NoSettings).
    type Settings: Settings;

    /// Also be offered options that are only some well-packed nodes of a group.
    const PARTIAL_OPTIONS: bool = false;

    /// Called with at least one option, and also when only one is left.
    fn choose(settings: &Self::Settings, round: &Round) -> Choice;

    /// Runs at load and when the settings change.
    ///
    /// # Errors
    /// A message for the operator. The previous settings stay.
    fn check(_settings: &Self::Settings) -> Result<(), String> {
        Ok(())
    }
}

/// CPU, memory and GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    /// Thousandths of a core.
    pub cpu_millis: i64,
    /// Bytes.
    pub memory_bytes: i64,
    /// Of any maker.
    pub gpus: i64,
}

/// One way to grow one group.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ScaleOption {
    id: u32,
    /// The name that the operator's cloud shows.
    pub group: String,
    /// The nodes that it adds.
    pub node_count: u32,
    /// The pods that it places.
    pub pod_count: u32,
    /// Of all its pods.
    pub requests: Size,
    /// Of one node.
    pub capacity: Size,
    /// Of all its nodes.
    pub price_per_hour: f64,
    /// The price is worked out from resources, since none is known.
    pub price_is_estimate: bool,
    /// The hourly price that placing its pods is worth, comparable across options.
    pub work: f64,
    /// Only some well-packed nodes of the group; see [`Expander::PARTIAL_OPTIONS`].
    pub partial: bool,
}

impl ScaleOption {
    /// For tests: one node for one pod.
    pub fn new(group: &str) -> Self {
        Self { group: group.into(), node_count: 1, pod_count: 1, work: 1.0, ..Self::default() }
    }

    /// For tests: sets other fields.
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

open_enum! {
    /// Why nodes are wanted.
    Purpose {
        /// Pods are waiting.
        PendingPods = "pending-pods",
        /// Running pods are to leave on-demand nodes.
        MoveToSpot = "move-to-spot",
        /// Nodes are to be replaced by cheaper ones.
        Consolidation = "consolidation",
    }
}

/// A managed group, whether or not it has an option.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GroupSize {
    /// The name that the operator's cloud shows.
    pub name: String,
    /// With this pass's additions so far.
    pub size: u32,
    /// Its minimum.
    pub min: u32,
    /// Its maximum.
    pub max: u32,
    /// Of one node.
    pub price_per_hour: f64,
}

/// Pods of one option that schedule alike.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSet {
    /// Their namespace.
    pub namespace: String,
    /// Their controller's name; empty when they have none.
    pub owner: String,
    /// How many the option places.
    pub count: u32,
    /// Their priority.
    pub priority: i32,
    /// Their labels.
    pub labels: Labels,
}

/// The options of one round. Its methods ask the host for more, so only what is used gets copied.
#[derive(Clone, Debug)]
pub struct Round {
    options: Vec<ScaleOption>,
    given: Given,
}

/// What a test supplies in place of the host.
#[derive(Clone, Debug, Default)]
struct Given {
    purpose: Option<Purpose>,
    groups: Vec<GroupSize>,
    labels: BTreeMap<String, Labels>,
    tags: BTreeMap<String, Labels>,
    pods: BTreeMap<String, Vec<PodSet>>,
}

impl Round {
    /// What is on offer.
    pub fn options(&self) -> &[ScaleOption] {
        &self.options
    }

    /// Keeps the options that pass the test, or all of them if none does.
    pub fn prefer(&self, test: impl Fn(&ScaleOption) -> bool) -> Choice {
        self.keep_lowest(|option| if test(option) { 0.0 } else { 1.0 })
    }

    /// Keeps the options with the lowest score. Near ties are kept too, for the next expander to decide.
    pub fn keep_lowest(&self, score: impl Fn(&ScaleOption) -> f64) -> Choice {
        let scores: Vec<f64> =
            self.options.iter().map(score).map(|s| if s.is_nan() { f64::INFINITY } else { s }).collect();
        let best = scores.iter().copied().fold(f64::INFINITY, f64::min);
        let ties = |score: f64| score == best || (score - best).abs() < 1e-9;
        Choice::keep(self.options.iter().zip(scores).filter(|(_, score)| ties(*score)).map(|(option, _)| option))
    }

    /// Why nodes are wanted.
    pub fn purpose(&self) -> Purpose {
        if IN_SANDBOX {
            round::purpose().as_str().into()
        } else {
            self.given.purpose.clone().unwrap_or(Purpose::PendingPods)
        }
    }

    /// Every managed group.
    pub fn groups(&self) -> Vec<GroupSize> {
        let convert = |round::GroupSize { name, size, min, max, price_per_hour }| GroupSize {
            name,
            size,
            min,
            max,
            price_per_hour,
        };
        if IN_SANDBOX { round::groups().into_iter().map(convert).collect() } else { self.given.groups.clone() }
    }

    /// The labels that a new node of the group will have.
    pub fn labels(&self, group: &str) -> Labels {
        if IN_SANDBOX {
            map_of(round::group_labels(group))
        } else {
            self.given.labels.get(group).cloned().unwrap_or_default()
        }
    }

    /// The group's tags in its cloud.
    pub fn tags(&self, group: &str) -> Labels {
        if IN_SANDBOX {
            map_of(round::group_tags(group))
        } else {
            self.given.tags.get(group).cloned().unwrap_or_default()
        }
    }

    /// The zones in which a new node of the group may land. In a test, that of its zone label.
    pub fn zones(&self, group: &str) -> Vec<String> {
        if IN_SANDBOX {
            round::group_zones(group)
        } else {
            self.labels(group).remove("topology.kubernetes.io/zone").into_iter().collect()
        }
    }

    /// The sum of the requests of the option's pods, for every resource.
    pub fn requests(&self, option: &ScaleOption) -> Amounts {
        let Size { cpu_millis, memory_bytes, .. } = option.requests;
        map_of(if IN_SANDBOX {
            round::requests(option.id)
        } else {
            vec![("cpu".into(), cpu_millis), ("memory".into(), memory_bytes)]
        })
    }

    /// The pods that the option places.
    pub fn pods(&self, option: &ScaleOption) -> Vec<PodSet> {
        if !IN_SANDBOX {
            return self.given.pods.get(&option.group).cloned().unwrap_or_default();
        }
        let convert = |(round::PodSet { namespace, owner, count, priority }, index)| PodSet {
            namespace,
            owner,
            count,
            priority,
            labels: map_of(round::pod_labels(option.id, index)),
        };
        round::pods(option.id).into_iter().zip(0..).map(convert).collect()
    }
}

/// Building a round in a test.
impl Round {
    /// A round for pending pods.
    pub fn new(options: impl IntoIterator<Item = ScaleOption>) -> Self {
        Self {
            options: options.into_iter().zip(0..).map(|(option, id)| ScaleOption { id, ..option }).collect(),
            given: Given::default(),
        }
    }

    /// Sets why nodes are wanted.
    pub fn with_purpose(mut self, purpose: Purpose) -> Self {
        self.given.purpose = Some(purpose);
        self
    }

    /// Adds a managed group with `size` nodes.
    pub fn with_group(mut self, name: &str, size: u32, price_per_hour: f64) -> Self {
        self.given.groups.push(GroupSize { name: name.into(), size, min: 0, max: u32::MAX, price_per_hour });
        self
    }

    /// Gives a group's nodes a label.
    pub fn with_label(mut self, group: &str, key: &str, value: &str) -> Self {
        self.given.labels.entry(group.into()).or_default().insert(key.into(), value.into());
        self
    }

    /// Gives a group a tag.
    pub fn with_tag(mut self, group: &str, key: &str, value: &str) -> Self {
        self.given.tags.entry(group.into()).or_default().insert(key.into(), value.into());
        self
    }

    /// Adds pods to a group's option.
    pub fn with_pods(mut self, group: &str, namespace: &str, count: u32, labels: &[(&str, &str)]) -> Self {
        let labels = labels.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
        self.given.pods.entry(group.into()).or_default().push(PodSet {
            namespace: namespace.into(),
            count,
            labels,
            ..PodSet::default()
        });
        self
    }

    /// The groups of the options that a choice keeps; none for a hold.
    pub fn groups_kept(&self, choice: &Choice) -> Vec<&str> {
        let is_kept =
            |option: &&ScaleOption| matches!(&choice.0, Ok(wit::Choice::Keep(keep)) if keep.ids.contains(&option.id));
        self.options.iter().filter(is_kept).map(|option| option.group.as_str()).collect()
    }
}

/// An expander's answer.
#[derive(Clone, Debug)]
pub struct Choice(Result<wit::Choice, String>);

impl Choice {
    /// Passes these options on. Keeping none counts as a failure; use [`hold`](Self::hold) to decline.
    pub fn keep<'a>(options: impl IntoIterator<Item = &'a ScaleOption>) -> Self {
        Self(Ok(wit::Choice::Keep(wit::Keep {
            ids: options.into_iter().map(|option| option.id).collect(),
            note: String::new(),
        })))
    }

    /// Buys nothing for these pods now. They show the message. The host asks again by `retry_after`, often sooner.
    pub fn hold(message: impl Into<String>, retry_after: Duration) -> Self {
        let retry_after_seconds = retry_after.as_secs().try_into().unwrap_or(u32::MAX);
        Self(Ok(wit::Choice::Hold(wit::Hold { message: message.into(), retry_after_seconds })))
    }

    /// Reports that the expander cannot decide. It is skipped, unless the operator set it to hold on failure.
    pub fn fail(message: impl Into<String>) -> Self {
        Self(Err(message.into()))
    }

    /// Says why, in the plan and the log.
    pub fn because(mut self, note: impl Into<String>) -> Self {
        if let Ok(wit::Choice::Keep(keep)) = &mut self.0 {
            keep.note = note.into();
        }
        self
    }

    /// For tests: the message of a hold.
    pub fn held(&self) -> Option<&str> {
        if let Ok(wit::Choice::Hold(hold)) = &self.0 { Some(&hold.message) } else { None }
    }
}

impl<T: Expander> wit::Guest for crate::abi::Export<T> {
    fn choose(options: Vec<wit::ScaleOption>) -> Result<wit::Choice, String> {
        let size = |wit::Size { cpu_millis, memory_bytes, gpus }| Size { cpu_millis, memory_bytes, gpus };
        let convert = |option: wit::ScaleOption| ScaleOption {
            id: option.id,
            group: option.group,
            node_count: option.node_count,
            pod_count: option.pod_count,
            requests: size(option.requests),
            capacity: size(option.capacity),
            price_per_hour: option.price_per_hour,
            price_is_estimate: option.price_is_estimate,
            work: option.work,
            partial: option.partial,
        };
        let settings = crate::abi::start()?;
        // The instance ends with the call, so freeing the options would only cost time.
        let round = std::mem::ManuallyDrop::new(Round {
            options: options.into_iter().map(convert).collect(),
            given: Given::default(),
        });
        T::choose(&settings, &round).0
    }
}
