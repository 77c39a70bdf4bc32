//! Write plugins for the Concertina node autoscaler in ordinary Rust.
//!
//! Implement one trait and name the type in its macro:
//!
//! | Trait | Macro | Decides |
//! |---|---|---|
//! | [`Expander`] | [`export_expander!`] | Which group grows |
//! | [`TemplateSource`] | [`export_template_source!`] | What a group's next node looks like |
//! | [`ReasonMapper`] | [`export_reason_mapper!`] | What a pending pod's condition says |
//! | [`Provider`] | [`export_provider!`] | How a cloud's groups are listed and resized |
//!
//! [`export!`] puts several kinds in one component. The plugin takes its name and version from its crate. Every call
//! runs in a fresh instance, and a panic's message reaches the host's log. Each trait's input has a builder, so plain
//! `cargo test` runs a plugin natively.
//!
//! This crate knows the contract in `wit/` and nothing of the host.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod abi;
pub mod expander;
pub mod host;
mod macros;
pub mod mapper;
pub mod provider;
mod settings;
pub mod template;
mod types;

pub use expander::{Choice, Expander, Round, ScaleOption};
pub use mapper::{Outcome, Reason, ReasonMapper, Wording};
pub use provider::Provider;
pub use serde_json::{self, Value, json};
pub use settings::{NoSettings, Settings};
pub use template::{Description, Group, TemplateSource};
pub use types::{Amounts, CloudError, Effect, ErrorKind, Labels, Machine, Taint};
