//! `concertina plugin`: the tools of a plugin's author and a provider's vendor.

mod build;
mod conformance;
mod scaffold;
mod ship;
mod test;

use std::{path::PathBuf, process::ExitCode};

use crate::flags::Options;

/// What `plugin build` writes, and the other commands read by default.
const DEFAULT_FILE: &str = "plugin.wasm";

#[derive(clap::Subcommand)]
#[command(after_help = "Example:
  concertina plugin new --kind expander prefer-spot && cd prefer-spot
  concertina plugin build && concertina plugin test
  concertina plugin configmap | kubectl apply -f -")]
pub enum Command {
    /// Make a crate that builds and passes its own test
    New {
        #[arg(long, value_enum)]
        kind: scaffold::Kind,
        /// The plugin's name, and its folder's
        name: String,
    },
    /// Build the crate in this folder into a component
    Build {
        #[arg(short, long, default_value = DEFAULT_FILE)]
        output: PathBuf,
        /// Wrap this core module, which was built with wit-bindgen, and run no cargo
        #[arg(long, value_name = "FILE")]
        module: Option<PathBuf>,
    },
    /// Run a plugin in the sandbox and show how the plan differs with it; check a provider's duties
    Test(test::Arguments),
    /// Show what a component is, and the grant that it asks for
    Inspect {
        /// A file, or the name of a built-in plugin
        #[arg(default_value = DEFAULT_FILE)]
        file: PathBuf,
    },
    /// Print the ConfigMap that installs a plugin
    Configmap(ship::ConfigMapArguments),
    /// Push a component to an OCI registry
    Push {
        image: String,
        #[arg(default_value = DEFAULT_FILE)]
        file: PathBuf,
    },
    /// Pull a component from an OCI registry
    Pull {
        image: String,
        #[arg(short, long, default_value = DEFAULT_FILE)]
        output: PathBuf,
    },
}

/// Only `test` takes the policy flags, and so calls `options`.
pub fn execute(command: &Command, options: impl FnOnce() -> anyhow::Result<Options>) -> anyhow::Result<ExitCode> {
    let done = match command {
        Command::New { kind, name } => scaffold::create(*kind, name),
        Command::Build { output, module } => build::build(output, module.as_deref()),
        Command::Inspect { file } => ship::inspect(file),
        Command::Configmap(arguments) => ship::config_map(arguments),
        Command::Push { image, file } => ship::push(image, file),
        Command::Pull { image, output } => ship::pull(image, output),
        Command::Test(arguments) => return test::test(arguments, &options()?),
    };
    done.map(|()| ExitCode::SUCCESS)
}
