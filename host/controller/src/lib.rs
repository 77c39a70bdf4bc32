//! The loop: observe, plan, act, remember.
//!
//! It works against traits for the cluster, the cloud, the plugins and the clock, so the same code runs live and in the
//! simulator. It knows no Kubernetes client, WebAssembly runtime or cloud. It never waits: a drain is a stored step that
//! each pass advances, so a slow one holds up nothing and a crash loses nothing.

mod action;
mod describe;
mod drain;
mod give_up;
mod grow;
mod landings;
mod marks;
mod pass;
mod ports;
mod removals;
mod track;

pub use action::Action;
pub use describe::Describer;
pub use pass::{Controller, Options, Report};
pub use ports::{Clock, ClusterApi, Eviction, NoPlugins, Plugins, View};
