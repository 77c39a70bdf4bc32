//! The engine, the linker and the clock that stops a runaway call.

use std::{
    ffi::OsString,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::{
    Config, Engine, InstanceAllocationStrategy, PoolingAllocationConfig,
    component::{HasSelf, Linker},
};

use crate::{state::State, wit};

const TICK: Duration = Duration::from_millis(10);

/// A command that runs [`compile_for_parent`](crate::compile_for_parent).
#[derive(Clone, Debug)]
pub struct CompileCommand {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

pub struct Sandbox {
    pub(crate) engine: Engine,
    pub(crate) linker: Linker<State>,
    /// Where compiled code is kept. Only this user may write there, since it is loaded as native code.
    pub(crate) cache: Option<PathBuf>,
    pub(crate) compiler: CompileCommand,
    running: Arc<AtomicUsize>,
    ticker: Thread,
}

/// The settings that compiled code depends on.
pub(crate) fn config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true).cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    config
}

fn pooled() -> Config {
    let mut pool = PoolingAllocationConfig::new();
    // Calls come from a few threads. A Python or JavaScript component is dozens of core instances.
    pool.total_component_instances(8).total_core_instances(1024).max_core_instances_per_component(128);
    pool.total_memories(16).max_memories_per_component(2).max_memory_size(1 << 31);
    pool.total_tables(64).max_tables_per_component(8).max_tables_per_module(8).table_elements(100_000);
    pool.max_component_instance_size(8 << 20).max_core_instance_size(8 << 20);
    pool.table_keep_resident(4096).linear_memory_keep_resident(256 << 10);
    let mut config = config();
    config.allocation_strategy(InstanceAllocationStrategy::Pooling(pool));
    config
}

impl Sandbox {
    pub fn new(cache: Option<PathBuf>, compiler: CompileCommand) -> anyhow::Result<Arc<Self>> {
        // The pool reserves address space, which some kernels and limits refuse.
        let engine = Engine::new(&pooled()).or_else(|_| Engine::new(&config()))?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        linker.allow_shadowing(true);
        wasmtime_wasi::p2::bindings::clocks::monotonic_clock::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| {
            state
        })?;
        wit::EveryKind::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;

        let running = Arc::new(AtomicUsize::new(0));
        let (weak, calls) = (engine.weak(), running.clone());
        let ticker = thread::Builder::new().name("plugin-clock".into()).spawn(move || {
            while weak.upgrade().inspect(Engine::increment_epoch).is_some() {
                thread::sleep(TICK);
                if calls.load(Ordering::SeqCst) == 0 {
                    thread::park_timeout(Duration::from_secs(60));
                }
            }
        })?;
        Ok(Arc::new(Self { engine, linker, cache, compiler, running, ticker: ticker.thread().clone() }))
    }

    /// The clock ticks only during a call, so that an idle process uses no CPU.
    pub(crate) fn timed<R>(&self, call: impl FnOnce() -> R) -> R {
        self.running.fetch_add(1, Ordering::SeqCst);
        self.ticker.unpark();
        let result = call();
        self.running.fetch_sub(1, Ordering::SeqCst);
        result
    }
}
