//! `plugin new`. The crate gets its own copy of the SDK, so it needs no published one.

use std::path::Path;

use anyhow::{Context, bail};

use crate::output;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Expander,
    TemplateSource,
    ReasonMapper,
    Provider,
}

macro_rules! sdk_sources {
    ($($path:literal),* $(,)?) => {
        &[$((concat!("concertina-sdk/src/", $path), include_str!(concat!("../../sdk-src/", $path)))),*]
    };
}

const SDK_SOURCES: &[(&str, &str)] = sdk_sources!(
    "abi.rs",
    "expander.rs",
    "host.rs",
    "lib.rs",
    "macros.rs",
    "mapper.rs",
    "provider/cloud.rs",
    "provider/group.rs",
    "provider/mod.rs",
    "settings.rs",
    "template.rs",
    "types.rs",
);

pub fn create(kind: Kind, name: &str) -> anyhow::Result<()> {
    let is_name = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !is_name || name.len() > 50 || name.ends_with('-') || concertina_runtime::built_in(name).is_some() {
        bail!(
            "{name:?} cannot name a plugin; use up to 50 lower-case letters, digits and hyphens, and no built-in plugin's name"
        );
    }
    std::fs::create_dir(name).with_context(|| format!("folder {name} cannot be made"))?;
    let source = match kind {
        Kind::Expander => include_str!("../../templates/expander.rs"),
        Kind::TemplateSource => include_str!("../../templates/template_source.rs"),
        Kind::ReasonMapper => include_str!("../../templates/reason_mapper.rs"),
        Kind::Provider => include_str!("../../templates/provider.rs"),
    };
    let manifest = include_str!("../../templates/plugin.toml").replace("PLUGIN_NAME", name);
    let sdk_manifest = include_str!("../../templates/sdk.toml").replace("SDK_VERSION", env!("CARGO_PKG_VERSION"));
    let files = [
        ("Cargo.toml", manifest.as_str()),
        (".gitignore", "/target\n/plugin.wasm\n"),
        ("src/lib.rs", source),
        ("concertina-sdk/Cargo.toml", &sdk_manifest),
        ("concertina-sdk/wit/plugin.wit", include_str!("../../wit/plugin.wit")),
    ];
    let test_input = match kind {
        Kind::Provider => ("config.yaml", include_str!("../../templates/provider-config.yaml")),
        _ => ("scenarios/two-groups.yaml", include_str!("../../templates/two-groups.yaml")),
    };
    for (path, content) in files.into_iter().chain([test_input]).chain(SDK_SOURCES.iter().copied()) {
        let path = Path::new(name).join(path);
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| std::fs::write(&path, content));
        written.with_context(|| path.display().to_string())?;
    }
    let flags = if kind == Kind::Provider { " --config config.yaml" } else { "" };
    output::note(&format!(
        "made {name}/. Edit src/lib.rs there, then:\n  cargo test\n  concertina plugin build\n  concertina plugin test{flags}"
    ));
    Ok(())
}
