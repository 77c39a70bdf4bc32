//! The configuration file. Its doc comments are the descriptions in the published JSON Schema.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use concertina_calls::Grant;
use concertina_core::{
    model::quantity,
    policy::Mode,
    schedule::{CronTime, Floor, GroupGlobs, Schedule},
    time::{Duration, parse_duration},
};
use concertina_runtime::Limits;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{flags::Options, input::text};

const MAX_BYTES: u64 = 1 << 20;
const DEFAULT_FORCE_GRACE: Duration = Duration::from_mins(10);

/// What Concertina's flags cannot say.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "Concertina configuration")]
pub struct File {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: Kind,
    schedules: Option<Vec<ScheduleEntry>>,
    floors: Option<Vec<FloorEntry>>,
    plugins: Option<Vec<PluginEntry>>,
}

#[derive(Deserialize, JsonSchema)]
enum ApiVersion {
    #[serde(rename = "concertina.dev/v1")]
    V1,
}

#[derive(Deserialize, JsonSchema)]
enum Kind {
    Config,
}

/// A time window that overrides the bounds of some groups. Where windows overlap, the later one wins.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ScheduleEntry {
    name: String,
    /// Globs on a group's name, or that of its pool or EKS node group.
    groups: Vec<String>,
    /// A five-field cron time.
    start: Parsed<CronTime>,
    /// A five-field cron time.
    end: Parsed<CronTime>,
    /// An IANA name, such as Australia/Sydney.
    time_zone: Parsed<TimeZone>,
    min_size: Option<u32>,
    /// It lowers Concertina's minimum with it, never the cloud's own.
    max_size: Option<u32>,
    /// After `forceAfter`, also override budgets, bare pods, local storage and safe-to-evict=false.
    #[serde(default)]
    force: bool,
    /// From the window's start; 10m by default.
    force_after: Option<Parsed<Duration>>,
}

/// At least this many Ready nodes among the groups that match.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FloorEntry {
    groups: Vec<String>,
    min_nodes: u32,
}

/// A plugin to load, or the settings of a built-in one. Give one of `builtIn`, `file` and `image`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PluginEntry {
    pub built_in: Option<String>,
    /// Relative to the configuration file.
    pub file: Option<PathBuf>,
    /// An OCI reference. With a grant it must be pinned, here or by `digest`.
    pub image: Option<String>,
    /// The component must have this digest, as `concertina plugin inspect` prints it.
    pub digest: Option<String>,
    /// Passed to the plugin.
    pub settings: Option<serde_json::Value>,
    /// For an expander that `--expander` does not name: `first` (the default), `last`, `before:NAME` or `after:NAME`.
    pub position: Option<Parsed<Position>>,
    /// Call it and count its disagreements, but never obey it.
    pub shadow: bool,
    pub on_failure: OnFailure,
    pub limits: LimitsEntry,
    /// For a provider.
    pub grant: Option<Grant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum OnFailure {
    /// Go on without it.
    #[default]
    Skip,
    /// An expander that fails holds the scale-up.
    Hold,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Position {
    #[default]
    First,
    Last,
    Before(String),
    After(String),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LimitsEntry {
    /// Of one call: 1s, or 10s for a provider.
    deadline: Option<Parsed<Duration>>,
    /// 64Mi, or 512Mi for a provider. At most 2Gi.
    memory: Option<Parsed<Bytes>>,
    /// What one call may return: 4Mi, or 64Mi for a provider.
    output: Option<Parsed<Bytes>>,
    /// Of the component: 32Mi.
    size: Option<Parsed<Bytes>>,
    /// 2m.
    compile_time: Option<Parsed<Duration>>,
    /// 2Gi.
    compile_memory: Option<Parsed<Bytes>>,
}

#[derive(Clone, Copy, Debug)]
struct Bytes(u64);

/// A string that is checked where it is read, so that an error has its line.
#[derive(Clone, Debug)]
pub struct Parsed<T>(pub T);

pub trait Parse: Sized {
    fn parse(text: &str) -> Result<Self, String>;
}

impl<'de, T: Parse> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::parse(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

impl<T> JsonSchema for Parsed<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

impl Parse for CronTime {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl Parse for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        parse_duration(text)
    }
}

impl Parse for Bytes {
    fn parse(text: &str) -> Result<Self, String> {
        quantity::parse("memory", text).map(|bytes| Self(bytes as u64))
    }
}

impl Parse for TimeZone {
    fn parse(text: &str) -> Result<Self, String> {
        Self::get(text)
            .map_err(|_| format!("{text:?} is not a time zone; write an IANA name such as Europe/Berlin, or UTC"))
    }
}

impl Parse for Position {
    fn parse(text: &str) -> Result<Self, String> {
        match text.split_once(':').map_or((text.trim(), ""), |(word, name)| (word.trim(), name.trim())) {
            ("first", "") => Ok(Self::First),
            ("last", "") => Ok(Self::Last),
            ("before", name) if !name.is_empty() => Ok(Self::Before(name.into())),
            ("after", name) if !name.is_empty() => Ok(Self::After(name.into())),
            _ => Err(format!("{text:?} is not a position; write first, last, before:NAME or after:NAME")),
        }
    }
}

impl PluginEntry {
    pub fn of_file(path: PathBuf) -> Self {
        Self { file: Some(path), ..Self::default() }
    }

    pub fn mode(&self) -> Mode {
        match self.on_failure {
            _ if self.shadow => Mode::Shadow,
            OnFailure::Hold => Mode::Guard,
            OnFailure::Skip => Mode::Advise,
        }
    }
}

impl LimitsEntry {
    pub fn over(&self, defaults: Limits) -> Limits {
        let time =
            |given: &Option<Parsed<Duration>>, default| given.as_ref().map_or(default, |given| given.0.unsigned_abs());
        let bytes = |given: &Option<Parsed<Bytes>>, default| given.as_ref().map_or(default, |given| given.0.0);
        Limits {
            deadline: time(&self.deadline, defaults.deadline),
            memory: bytes(&self.memory, defaults.memory),
            output: bytes(&self.output, defaults.output),
            size: bytes(&self.size, defaults.size),
            compile_time: time(&self.compile_time, defaults.compile_time),
            compile_memory: bytes(&self.compile_memory, defaults.compile_memory),
        }
    }
}

pub fn read(path: &Path, options: &mut Options) -> anyhow::Result<()> {
    let text = text::read(path, MAX_BYTES)?;
    let file: File = text::parse_one(&text)?;
    // Some rules span fields, so their errors point at the entry's first distinctive value.
    let line_of = |value: &str| {
        text.lines()
            .position(|line| line.split('#').next().is_some_and(|line| line.contains(value)))
            .map_or(1, |at| at + 1)
    };
    for entry in file.schedules.into_iter().flatten() {
        let place = format!("line {}: schedule {}", line_of(&entry.name), entry.name);
        options.settings.schedules.push(entry.checked().map_err(|why| anyhow!("{place}: {why}"))?);
    }
    for FloorEntry { groups, min_nodes } in file.floors.into_iter().flatten() {
        options.settings.floors.push(Floor { groups: GroupGlobs::new(&groups), min_nodes });
    }
    for (index, mut entry) in file.plugins.into_iter().flatten().enumerate() {
        if [entry.built_in.is_some(), entry.file.is_some(), entry.image.is_some()]
            .iter()
            .filter(|given| **given)
            .count()
            != 1
        {
            bail!("line {}: plugins[{index}] needs exactly one of builtIn, file and image", line_of("plugins"));
        }
        if let Some(image) = entry
            .image
            .as_ref()
            .filter(|image| entry.grant.is_some() && entry.digest.is_none() && !image.contains("@sha256:"))
        {
            bail!(
                "line {}: a tag can be moved, so an image with a grant must be pinned; add its digest",
                line_of(image)
            );
        }
        entry.file = entry.file.map(|file| path.parent().unwrap_or(Path::new("")).join(file));
        options.plugins.push(entry);
    }
    Ok(())
}

impl ScheduleEntry {
    fn checked(self) -> Result<Schedule, &'static str> {
        match (self.min_size, self.max_size) {
            (None, None) => return Err("give it a minSize or a maxSize"),
            (Some(min), Some(max)) if min > max => return Err("its minSize is above its maxSize"),
            (_, None) if self.force => return Err("force needs a maxSize"),
            _ if self.groups.is_empty() => return Err("name at least one group; \"*\" is all of them"),
            _ if self.start.0 == self.end.0 => return Err("its start and end are the same, so it would never open"),
            _ => {}
        }
        Ok(Schedule {
            groups: GroupGlobs::new(&self.groups),
            force_after: self.force.then(|| self.force_after.map_or(DEFAULT_FORCE_GRACE, |grace| grace.0)),
            name: self.name,
            start: self.start.0,
            end: self.end.0,
            time_zone: self.time_zone.0,
            min_size: self.min_size,
            max_size: self.max_size,
        })
    }
}
