//! How a plugin has behaved, and when it is set aside.

use std::time::{Duration, Instant};

const FAULTS_TOLERATED: u32 = 3;
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(600);
const LOG_LINES_PER_WINDOW: u32 = 100;
const LOG_WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub calls: u64,
    pub failures: u64,
    pub disagreements: u64,
    pub time: Duration,
    /// Of its latest call.
    pub error: Option<String>,
    pub set_aside: bool,
}

#[derive(Default)]
pub(crate) struct Health {
    pub stats: Stats,
    faults_in_a_row: u32,
    resting_until: Option<Instant>,
    log_window: Option<(Instant, u32)>,
}

impl Health {
    pub fn admit(&self, now: Instant) -> Result<(), String> {
        match self.resting_until.filter(|until| now < *until) {
            Some(_) => Err(format!(
                "it keeps failing and is set aside for a while; last: {}",
                self.stats.error.as_deref().unwrap_or("?")
            )),
            None => Ok(()),
        }
    }

    /// A fault is a trap or a broken limit, not an error that the plugin chose to return.
    pub fn record(&mut self, started: Instant, now: Instant, fault: Option<&String>) {
        self.stats.calls += 1;
        self.stats.time += now - started;
        self.stats.failures += u64::from(fault.is_some());
        self.stats.error = fault.cloned();
        self.faults_in_a_row = if fault.is_some() { self.faults_in_a_row + 1 } else { 0 };
        let rest = |excess: u32| now + (FIRST_REST * (1 << excess.min(8))).min(LONGEST_REST);
        self.resting_until = self.faults_in_a_row.checked_sub(FAULTS_TOLERATED).map(rest);
        self.stats.set_aside = self.resting_until.is_some();
    }

    /// How many more lines it may log, this one included.
    pub fn take_log_line(&mut self, now: Instant) -> u32 {
        let window = self.log_window.filter(|(opened, _)| now - *opened < LOG_WINDOW);
        let (opened, used) = window.unwrap_or((now, 0));
        self.log_window = Some((opened, used.saturating_add(1)));
        LOG_LINES_PER_WINDOW.saturating_sub(used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_plugin_is_set_aside_for_longer_each_time_and_forgiven_by_one_success() {
        let (mut health, start, fault) = (Health::default(), Instant::now(), "trap".to_owned());
        for _ in 0..FAULTS_TOLERATED {
            assert!(health.admit(start).is_ok());
            health.record(start, start, Some(&fault));
        }
        assert!(health.admit(start + FIRST_REST / 2).unwrap_err().contains("trap"));
        let retry = start + FIRST_REST;
        assert!(health.admit(retry).is_ok());
        health.record(retry, retry, Some(&fault));
        assert!(health.admit(retry + FIRST_REST).is_err());
        health.record(retry, retry, None);
        assert!(health.admit(retry).is_ok());
    }
}
