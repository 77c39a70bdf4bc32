//! What the host offers every plugin. In a native test, the log goes to standard error.

use crate::abi::{IN_SANDBOX, host as wit};

/// Writes to the host's log. `level` is `error`, `warn`, `info` or `debug`; the macros of those names call this.
pub fn log(level: &str, message: &str) {
    if IN_SANDBOX { wit::log(level, message) } else { eprintln!("{level}: {message}") }
}

/// The time of the decision in seconds since 1970; zero in a native test. It does not advance during a call.
pub fn now() -> i64 {
    if IN_SANDBOX { wit::now() } else { 0 }
}

/// The same sequence for the same input and `--seed`; always zero in a native test.
pub fn random() -> u64 {
    if IN_SANDBOX { wit::random() } else { 0 }
}

/// Reads a Kubernetes quantity, such as `500m` or `8Gi`: millicores for `cpu`, whole units for other resources.
///
/// # Errors
/// A message for the operator when the text is no quantity. A native test knows only the common suffixes.
pub fn parse_quantity(resource: &str, text: &str) -> Result<i64, String> {
    if IN_SANDBOX {
        return wit::parse_quantity(resource, text);
    }
    const KI: f64 = 1024.0;
    let units =
        [("m", 1e-3), ("k", 1e3), ("M", 1e6), ("G", 1e9), ("Ki", KI), ("Mi", KI * KI), ("Gi", KI * KI * KI), ("", 1.0)];
    let amount = units.iter().find_map(|(suffix, scale)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * scale));
    let amount = amount.filter(|amount| *amount >= 0.0);
    let amount = amount.ok_or_else(|| format!("{text:?} is not a quantity of {resource}"))?;
    Ok((amount * if resource == "cpu" { 1e3 } else { 1.0 }).round() as i64)
}
