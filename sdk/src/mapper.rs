//! Wording the condition of a pending pod.

use crate::{
    CloudError, Settings,
    abi::{IN_SANDBOX, outcomes, reason_mapper as wit},
    types::open_enum,
};

/// Replaces the reason and message that a pending pod shows. The host alone sets True or False.
///
/// ```
/// use concertina_sdk::{NoSettings, Outcome, Reason, ReasonMapper, Wording};
///
/// struct AskForMore;
///
/// impl ReasonMapper for AskForMore {
///     type Settings = NoSettings;
///
///     fn word(_: &NoSettings, outcome: &Outcome) -> Option<Wording> {
///         let message = format!("{} Ask in #platform.", outcome.wording.message);
///         (outcome.kind == Reason::LimitReached).then(|| Wording::new("AskPlatform", message))
///     }
/// }
///
/// concertina_sdk::export_reason_mapper!(AskForMore);
///
/// assert_eq!(AskForMore::word(&NoSettings, &Outcome::new(Reason::LimitReached)).unwrap().reason, "AskPlatform");
/// assert_eq!(AskForMore::word(&NoSettings, &Outcome::new(Reason::WaitingForNode)), None);
/// ```
pub trait ReasonMapper {
    /// The operator's settings: any type that serde can deserialise, or [`NoSettings`](crate::NoSettings).
    type Settings: Settings;

    /// Called once a plan for each distinct outcome. `None` leaves the wording as it is. Keep clocks and counters
    /// out of a message, since each change is a write to the pod.
    fn word(settings: &Self::Settings, outcome: &Outcome) -> Option<Wording>;

    /// Runs at load and when the settings change.
    ///
    /// # Errors
    /// A message for the operator. The previous settings stay.
    fn check(_settings: &Self::Settings) -> Result<(), String> {
        Ok(())
    }
}

open_enum! {
    /// The host's own reason.
    Reason {
        /// This plan adds a node for the pods.
        ScaleUpTriggered = "ScaleUpTriggered",
        /// A node already on its way will take them.
        WaitingForNode = "WaitingForNode",
        /// A launch for them failed, and another group is being tried.
        ProvisioningAttemptFailed = "ProvisioningAttemptFailed",
        /// They need no new node.
        FitsExistingNode = "FitsExistingNode",
        /// No group could ever run them.
        NoMatchingGroup = "NoMatchingGroup",
        /// A group fits, but a limit is reached.
        LimitReached = "LimitReached",
        /// An expander declined.
        HeldByPolicy = "HeldByPolicy",
        /// Every group that fits is failing.
        CloudCapacityError = "CloudCapacityError",
        /// They are too new, expendable, a DaemonSet's, nominated, or cannot be simulated.
        NotConsidered = "NotConsidered",
    }
}

/// What a condition says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wording {
    /// One CamelCase word of at most 64 letters and digits.
    pub reason: String,
    /// 1 to 2,048 bytes.
    pub message: String,
}

impl Wording {
    /// A reason and a message.
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

/// A group that could run the pods and has failed to launch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Failure {
    /// The group's name.
    pub group: String,
    /// What its cloud said.
    pub error: CloudError,
    /// When it is tried again, in RFC 3339.
    pub retry_at: Option<String>,
}

/// What became of some pending pods.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The host's own reason.
    pub kind: Reason,
    /// What earlier mappers, the default one first, made of it.
    pub wording: Wording,
    index: u32,
    given: Given,
}

/// What a test supplies in place of the host.
#[derive(Clone, Debug, Default)]
struct Given {
    namespace: String,
    group: Option<String>,
    node: Option<String>,
    detail: String,
    failures: Vec<Failure>,
    verdicts: Vec<(String, String)>,
}

impl Outcome {
    /// The pods' namespace.
    pub fn namespace(&self) -> String {
        if IN_SANDBOX { outcomes::namespace(self.index) } else { self.given.namespace.clone() }
    }

    /// The group that grows for them, or that their node belongs to.
    pub fn group(&self) -> Option<String> {
        if IN_SANDBOX { outcomes::group(self.index) } else { self.given.group.clone() }
    }

    /// The node that they fit, or the instance that they wait for.
    pub fn node(&self) -> Option<String> {
        if IN_SANDBOX { outcomes::node(self.index) } else { self.given.node.clone() }
    }

    /// The limit that is reached, an expander's message, or why they were not considered.
    pub fn detail(&self) -> String {
        if IN_SANDBOX { outcomes::detail(self.index) } else { self.given.detail.clone() }
    }

    /// The groups that could run them and have failed to launch.
    pub fn failures(&self) -> Vec<Failure> {
        let convert = |outcomes::Failure { group, error, retry_at }| Failure { group, error: error.into(), retry_at };
        if IN_SANDBOX {
            outcomes::failures(self.index).into_iter().map(convert).collect()
        } else {
            self.given.failures.clone()
        }
    }

    /// Each group that cannot run them, and why.
    pub fn verdicts(&self) -> Vec<(String, String)> {
        if IN_SANDBOX { outcomes::verdicts(self.index) } else { self.given.verdicts.clone() }
    }
}

/// Building an outcome in a test.
impl Outcome {
    /// An outcome whose reason and message are both the name of `kind`.
    pub fn new(kind: Reason) -> Self {
        Self { wording: Wording::new(kind.as_str(), kind.as_str()), kind, index: 0, given: Given::default() }
    }

    /// Sets the namespace.
    pub fn with_namespace(mut self, namespace: &str) -> Self {
        self.given.namespace = namespace.into();
        self
    }

    /// Sets the group, and the node or instance.
    pub fn with_group(mut self, group: &str, node: Option<&str>) -> Self {
        (self.given.group, self.given.node) = (Some(group.into()), node.map(Into::into));
        self
    }

    /// Sets the detail.
    pub fn with_detail(mut self, detail: &str) -> Self {
        self.given.detail = detail.into();
        self
    }

    /// Adds a failed group.
    pub fn with_failure(mut self, group: &str, error: CloudError, retry_at: Option<&str>) -> Self {
        self.given.failures.push(Failure { group: group.into(), error, retry_at: retry_at.map(Into::into) });
        self
    }

    /// Adds a group that cannot run the pods.
    pub fn with_verdict(mut self, group: &str, cause: &str) -> Self {
        self.given.verdicts.push((group.into(), cause.into()));
        self
    }
}

impl<T: ReasonMapper> wit::Guest for crate::abi::Export<T> {
    fn word(outcomes: Vec<wit::Outcome>) -> Result<Vec<Option<wit::Wording>>, String> {
        let settings = crate::abi::start()?;
        let word = |(wit::Outcome { kind, wording }, index)| {
            let wording = Wording::new(wording.reason, wording.message);
            let outcome = Outcome { kind: kind.as_str().into(), wording, index, given: Given::default() };
            T::word(&settings, &outcome).map(|Wording { reason, message }| wit::Wording { reason, message })
        };
        Ok(outcomes.into_iter().zip(0..).map(word).collect())
    }
}
