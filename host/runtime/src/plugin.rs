//! A compiled component, and the same with settings and limits, ready to call.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use concertina_core::{
    model::one_line,
    policy::{Advisor, Mode},
    time::Timestamp,
};
use wasmtime::{
    Store, Trap, UpdateDeadline, WasmBacktrace,
    component::{Component, Instance, InstancePre},
};

use crate::{
    CONTRACT, Sandbox, Stats,
    compile::{digest_of, unpack},
    health::Health,
    state::{Input, Overrun, State},
    wit,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Expander,
    TemplateSource,
    ReasonMapper,
    Provider,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Expander, Self::TemplateSource, Self::ReasonMapper, Self::Provider];

    /// The name of its interface.
    pub fn name(self) -> &'static str {
        match self {
            Self::Expander => "expander",
            Self::TemplateSource => "template-source",
            Self::ReasonMapper => "reason-mapper",
            Self::Provider => "provider",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// Of one call, in wall time. A provider's waiting for its cloud is bounded apart.
    pub deadline: Duration,
    /// Its memories and tables together. The host's copies of its input are not counted.
    pub memory: u64,
    /// What it may return, or pass to one host function.
    pub output: u64,
    /// Of the component, uncompressed.
    pub size: u64,
    pub compile_time: Duration,
    pub compile_memory: u64,
}

impl Limits {
    /// For expanders, mappers and template sources.
    pub const POLICY: Self = Self {
        deadline: Duration::from_secs(1),
        memory: 64 << 20,
        output: 4 << 20,
        size: 32 << 20,
        compile_time: Duration::from_secs(120),
        compile_memory: 2 << 30,
    };
    /// A provider parses whole cloud listings.
    pub const PROVIDER: Self =
        Self { deadline: Duration::from_secs(10), memory: 512 << 20, output: 64 << 20, ..Self::POLICY };
    /// Anyone who may write a ConfigMap can ship one of these, so its limits are tighter and cannot be raised.
    pub const CONFIG_MAP: Self =
        Self { size: 4 << 20, compile_time: Duration::from_secs(30), compile_memory: 512 << 20, ..Self::POLICY };
}

/// Linked and checked, so that a bad component is refused before any planning.
pub struct Compiled {
    pub name: String,
    pub version: String,
    pub digest: String,
    pub size: usize,
    pub contract: String,
    pub kinds: Vec<Kind>,
    pub imports: Vec<String>,
    pub wants_partial_options: bool,
    /// The JSON of the grant that it asks for. Asking grants nothing.
    pub wanted_grant: Option<String>,
    sandbox: Arc<Sandbox>,
    linked: InstancePre<State>,
    base: wit::plugin::GuestIndices,
    pub(crate) expander: Option<wit::expander::GuestIndices>,
    pub(crate) template_source: Option<wit::template_source::GuestIndices>,
    pub(crate) reason_mapper: Option<wit::reason_mapper::GuestIndices>,
    pub(crate) provider: Option<wit::provider::GuestIndices>,
}

/// What a call needs to know of its plugin.
pub(crate) struct Shared {
    pub name: String,
    pub settings: String,
    pub limits: Limits,
    health: Mutex<Health>,
}

impl Shared {
    fn new(name: &str, settings: String, limits: Limits) -> Arc<Self> {
        Arc::new(Self { name: name.into(), settings, limits, health: Mutex::default() })
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sandbox {
    /// Loads bytes that are part of this program.
    pub fn load_built_in(self: &Arc<Self>, bytes: &[u8]) -> Result<Arc<Compiled>, String> {
        let digest = digest_of(bytes);
        self.link(&self.component(bytes, &digest, None)?, digest, bytes.len(), &Limits::PROVIDER)
    }

    /// Loads a component, gzipped or not, that may be broken or hostile.
    pub fn load(self: &Arc<Self>, bytes: &[u8], limits: &Limits) -> Result<Arc<Compiled>, String> {
        let bytes = unpack(bytes, limits.size)?;
        let digest = digest_of(&bytes);
        let component = self.component(&bytes, &digest, Some(limits));
        component
            .and_then(|component| self.link(&component, digest, bytes.len(), limits))
            .map_err(|why| one_line(&why, 800))
    }

    fn link(
        self: &Arc<Self>,
        component: &Component,
        digest: String,
        size: usize,
        limits: &Limits,
    ) -> Result<Arc<Compiled>, String> {
        let shape = component.component_type();
        let exported = |interface: &str| {
            let prefix = format!("concertina:plugin/{interface}@");
            shape.exports(&self.engine).find_map(|(name, _)| name.strip_prefix(&prefix).map(String::from))
        };
        let contract =
            exported("plugin").ok_or("it does not export concertina:plugin/plugin; use an export macro of the SDK")?;
        let explain = |error: wasmtime::Error| match contract == CONTRACT {
            true => {
                format!("it does not match what the host offers, which is its own contract and WASI 0.2: {error:#}")
            }
            false => format!(
                "it was built for contract {contract} and this host has {CONTRACT}; upgrade Concertina ({error:#})"
            ),
        };
        let linked = self.linker.instantiate_pre(component).map_err(explain)?;
        let kinds: Vec<Kind> = Kind::ALL.into_iter().filter(|kind| exported(kind.name()).is_some()).collect();
        macro_rules! indices {
            ($kind:ident, $interface:ident) => {
                kinds
                    .contains(&Kind::$kind)
                    .then(|| wit::$interface::GuestIndices::new(&linked))
                    .transpose()
                    .map_err(explain)?
            };
        }
        let mut compiled = Compiled {
            name: String::new(),
            version: String::new(),
            wants_partial_options: false,
            wanted_grant: None,
            imports: shape.imports(&self.engine).map(|(name, _)| name.into()).collect(),
            base: wit::plugin::GuestIndices::new(&linked).map_err(explain)?,
            expander: indices!(Expander, expander),
            template_source: indices!(TemplateSource, template_source),
            reason_mapper: indices!(ReasonMapper, reason_mapper),
            provider: indices!(Provider, provider),
            sandbox: self.clone(),
            digest,
            size,
            contract,
            kinds,
            linked,
        };
        compiled.read_manifest(limits)?;
        Ok(Arc::new(compiled))
    }
}

impl Compiled {
    fn read_manifest(&mut self, limits: &Limits) -> Result<(), String> {
        if self.kinds.is_empty() {
            return Err("it exports no kind of plugin that this host knows".into());
        }
        let state =
            State::new(Shared::new("loading", "{}".into(), limits.clone()), Input::None, Timestamp::UNIX_EPOCH, 0);
        let manifest = self.run(state, |store, instance| {
            // Loading an interface checks the types of its functions.
            self.expander.as_ref().map(|indices| indices.load(&mut *store, instance)).transpose()?;
            self.template_source.as_ref().map(|indices| indices.load(&mut *store, instance)).transpose()?;
            self.reason_mapper.as_ref().map(|indices| indices.load(&mut *store, instance)).transpose()?;
            self.provider.as_ref().map(|indices| indices.load(&mut *store, instance)).transpose()?;
            self.base.load(&mut *store, instance)?.call_describe(store)
        })?;
        let in_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if !(1..=50).contains(&manifest.name.len()) || !manifest.name.chars().all(in_name) {
            return Err(format!(
                "its name {:?} must be 1 to 50 lower-case letters, digits and hyphens",
                one_line(&manifest.name, 60)
            ));
        }
        let asked = |key: &str| manifest.asks.iter().find(|(name, _)| name == key).map(|(_, value)| value.clone());
        self.wants_partial_options = asked("partial-options").is_some();
        self.wanted_grant = asked("grant").filter(|grant| !grant.is_empty());
        (self.name, self.version) = (manifest.name, one_line(&manifest.version, 40));
        Ok(())
    }

    /// Runs the plugin's own check of `settings`, which are JSON.
    pub fn configure(self: &Arc<Self>, settings: String, limits: Limits, mode: Mode) -> Result<Plugin, String> {
        let plugin = Plugin { compiled: self.clone(), shared: Shared::new(&self.name, settings, limits), mode };
        let state = State::new(plugin.shared.clone(), Input::None, Timestamp::UNIX_EPOCH, 0);
        let checked =
            self.run(state, |store, instance| self.base.load(&mut *store, instance)?.call_check_settings(store))?;
        checked.map_err(|why| format!("its settings are refused: {}", one_line(&why, 500)))?;
        Ok(plugin)
    }

    /// One call, in a fresh instance.
    fn run<R>(
        &self,
        state: State,
        call: impl FnOnce(&mut Store<State>, &Instance) -> wasmtime::Result<R>,
    ) -> Result<R, String> {
        let output = state.plugin.limits.output;
        let mut store = Store::new(&self.sandbox.engine, state);
        store.limiter(|state| state);
        store.set_hostcall_fuel(output as usize);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|store| store.data().check_deadline().map(|()| UpdateDeadline::Continue(1)));
        let result =
            self.sandbox.timed(|| self.linked.instantiate(&mut store).and_then(|instance| call(&mut store, &instance)));
        let state = store.data();
        state.flush_printed();
        result.map_err(|error| {
            let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
            for (depth, name) in frames.iter().filter_map(|frame| frame.func_name()).take(16).enumerate() {
                state.write_log("warn", &format!("backtrace {depth}: {name}"));
            }
            describe_fault(&error, state)
        })
    }
}

fn describe_fault(error: &wasmtime::Error, state: &State) -> String {
    let cause = error.root_cause().to_string();
    match (error.downcast_ref::<Overrun>(), &state.panic, error.downcast_ref::<Trap>()) {
        (Some(overrun), ..) => overrun.to_string(),
        (_, Some(panic), _) => format!("it {panic}"),
        (.., Some(Trap::StackOverflow)) => "it overflowed its stack, most likely by endless recursion".into(),
        (.., Some(trap)) => format!("it crashed ({trap})"),
        _ if cause.contains("fuel") => {
            format!("it passed the host more than its limit of {} bytes", state.plugin.limits.output)
        }
        _ => format!("it broke the contract: {}", one_line(&cause, 300)),
    }
}

/// Cloning one shares its code and its health.
#[derive(Clone)]
pub struct Plugin {
    pub compiled: Arc<Compiled>,
    pub(crate) shared: Arc<Shared>,
    mode: Mode,
}

impl Plugin {
    pub fn is(&self, kind: Kind) -> bool {
        self.compiled.kinds.contains(&kind)
    }

    pub fn stats(&self) -> Stats {
        self.shared.health().stats.clone()
    }

    pub(crate) fn call<R>(
        &self,
        input: Input,
        (now, seed): (Timestamp, u64),
        call: impl FnOnce(&mut Store<State>, &Instance) -> wasmtime::Result<R>,
    ) -> Result<R, String> {
        let state = State::new(self.shared.clone(), input, now, seed);
        let started = state.started;
        self.shared.health().admit(started)?;
        let result = self.compiled.run(state, call);
        self.shared.health().record(started, Instant::now(), result.as_ref().err());
        result
    }

    /// An error that the plugin chose to return.
    pub(crate) fn declined(&self, why: &str) -> String {
        let why = one_line(why, 500);
        self.rejected(&why);
        why
    }
}

impl Advisor for Plugin {
    fn name(&self) -> &str {
        &self.shared.name
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn disagreed(&self, how: &str) {
        let mut health = self.shared.health();
        health.stats.disagreements += 1;
        if health.take_log_line(Instant::now()) > 0 {
            tracing::info!(target: "plugin", plugin = self.name(), "shadow plugin disagrees: {how}");
        }
    }

    fn rejected(&self, why: &str) {
        let stats = &mut self.shared.health().stats;
        stats.failures += 1;
        stats.error = Some(why.into());
    }
}
