//! The `concertina` command: flags, wiring and output.
//!
//! It joins the other crates and decides nothing about nodes or pods itself.

mod args;
mod author;
mod cloud;
mod config;
mod decision;
mod doctor;
mod explain;
mod flags;
mod forget;
mod grpc;
mod history;
mod html;
mod input;
mod logging;
mod output;
mod plan;
mod plugins;
mod record;
mod run;
mod simulate;
mod what_if;

use std::process::ExitCode;

use anyhow::anyhow;
use args::Command;
use clap::ArgMatches;
use flags::Options;

// A large cluster leaves glibc's heap in fragments, which slows each plan.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit status for bad input, or any other error.
const ERROR: u8 = 2;

fn main() -> ExitCode {
    // Fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (command, matches) = args::parse();
    match execute(command, &matches) {
        Ok(status) => status,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            ExitCode::from(ERROR)
        }
    }
}

fn execute(command: Command, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let options = || {
        let options = Options::from_matches(matches)?;
        logging::start(&options, &command);
        options.flag_warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        anyhow::Ok(options)
    };
    match &command {
        Command::Run => run::run(&options()?)?,
        Command::Plan(arguments) => plan::plan(arguments, &options()?)?,
        Command::Explain(arguments) => explain::explain(arguments, &options()?)?,
        Command::Simulate(arguments) => simulate::simulate(arguments, &options()?)?,
        Command::Record(arguments) => record::record(arguments, &options()?)?,
        Command::History(arguments) => history::history(arguments, &options()?)?,
        Command::Snapshot(arguments) => plan::snapshot(arguments, &options()?)?,
        Command::Forget(arguments) => forget::forget(arguments, &options()?)?,
        Command::Doctor => return doctor::doctor(&options()?),
        Command::Plugin(command) => return author::execute(command, options),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut args::definition(), "concertina", &mut script);
            output::write(&script)?;
        }
        Command::Schema => output::json(&schemars::schema_for!(config::File))?,
        Command::FlagTable => output::write(flags::markdown_table().as_bytes())?,
        Command::AwsCatalogue => {
            let aws = concertina_aws::Aws::connect(&Default::default(), cloud::runtime()?);
            output::write(&aws.and_then(|aws| aws.catalogue()).map_err(|why| anyhow!(why))?)?;
        }
        Command::CompilePlugin { memory } => concertina_runtime::compile_for_parent(*memory)?,
    }
    Ok(ExitCode::SUCCESS)
}
