//! The rate of calls: our own limit, and the pauses that a server asks for.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use concertina_core::model::{CloudError, ErrorKind};
use tokio::sync::Mutex;

/// A longer pause is not sat out, since the loop waits for the call.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const BURST: Duration = Duration::from_secs(5);

pub(crate) struct Pace {
    interval: Duration,
    /// When the calls made so far will have been paid for.
    paid_until: Mutex<Instant>,
    /// By rule, since clouds throttle reads and writes apart.
    paused_until: Mutex<HashMap<usize, Instant>>,
}

impl Pace {
    pub fn new(per_second: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / per_second,
            paid_until: Mutex::new(Instant::now()),
            paused_until: Mutex::default(),
        }
    }

    pub async fn admit(&self, rule: usize) -> Result<(), CloudError> {
        let now = Instant::now();
        let pause = self
            .paused_until
            .lock()
            .await
            .get(&rule)
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(now));
        if pause > LONGEST_WAIT {
            return Err(CloudError::new(ErrorKind::Throttled, "the cloud asked for a pause with Retry-After"));
        }
        let mut paid_until = self.paid_until.lock().await;
        *paid_until = now.max(*paid_until) + self.interval;
        tokio::time::sleep(pause.max((*paid_until - now).saturating_sub(BURST))).await;
        Ok(())
    }

    pub async fn pause(&self, rule: usize, time: Duration) {
        self.paused_until.lock().await.insert(rule, Instant::now() + time.min(LONGEST_PAUSE));
    }
}
