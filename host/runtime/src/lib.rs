//! The plugin sandbox: loads components, limits them, calls them and checks what they return.
//!
//! It implements the core's policy and provider traits. It knows neither Kubernetes nor any cloud, and makes no
//! network call: a provider's requests go to the [`Caller`](concertina_core::grant::Caller) that it is given.

mod builtin;
mod compile;
mod health;
mod imports;
mod kinds;
mod plugin;
mod sandbox;
mod state;

pub use builtin::{BUILT_IN, built_in};
pub use compile::{compile_for_parent, digest_of, unpack};
pub use health::Stats;
pub use kinds::PluginProvider;
pub use plugin::{Compiled, Kind, Limits, Plugin};
pub use sandbox::{CompileCommand, Sandbox};

/// The version of the WIT package that this host implements.
pub const CONTRACT: &str = "1.0.0";

mod wit {
    wasmtime::component::bindgen!({ path: "wit", world: "every-kind" });

    pub use self::{concertina::plugin::*, exports::concertina::plugin::*};
}
