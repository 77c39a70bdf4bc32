//! AWS: Auto Scaling groups, with what EC2 and EKS say about them.
//!
//! Live calls and the AWS CLI's output fill the same [`Inventory`], so `plan -f` sees what `run` sees. This crate knows
//! neither Kubernetes' API nor plugins. It never keeps a launch template's user data.

mod catalogue;
mod discovery;
mod documents;
mod groups;
mod inventory;
mod live;
mod machine;

pub use discovery::Discovery;
pub use inventory::Inventory;
pub use live::{ACTIONS, Aws};

/// The value of `--cloud-provider`.
pub const NAME: &str = "aws";
