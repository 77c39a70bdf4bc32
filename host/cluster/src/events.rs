//! Writes events, without repeats and at a bounded rate.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use concertina_core::{
    model::{Pod, digest, one_line},
    time::{Timestamp, show_time},
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{Api, lock};

const REPEAT_AFTER: Duration = Duration::from_secs(300);
const QUEUE_LENGTH: usize = 1000;

#[derive(Clone, Debug)]
pub struct Subject {
    kind: &'static str,
    namespace: String,
    name: String,
    uid: String,
}

impl Subject {
    pub fn pod(pod: &Pod) -> Self {
        Self {
            kind: "Pod",
            namespace: pod.shape.namespace.to_string(),
            name: pod.name().into(),
            uid: pod.uid.to_string(),
        }
    }

    /// `kubectl describe node` finds events by the name as their UID, as the kubelet writes them.
    pub fn node(name: &str) -> Self {
        Self { kind: "Node", namespace: String::new(), name: name.into(), uid: name.into() }
    }

    pub fn config_map(namespace: &str, name: &str, uid: &str) -> Self {
        Self { kind: "ConfigMap", namespace: namespace.into(), name: name.into(), uid: uid.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub subject: Subject,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone)]
pub struct EventWriter {
    /// Events on pods have a queue of their own, so that thousands of them crowd out no other.
    queues: [mpsc::Sender<Event>; 2],
    /// When each recent event was queued, and when that list was last pruned.
    recent: Arc<Mutex<(HashMap<String, Instant>, Instant)>>,
    allows_repeats: bool,
}

impl EventWriter {
    pub fn start(api: &Api, writes_per_second: f64, allows_repeats: bool) -> Self {
        let ((others, mut other_queue), (pods, mut pod_queue)) =
            (mpsc::channel(QUEUE_LENGTH), mpsc::channel(QUEUE_LENGTH));
        let client = api.clone();
        api.runtime.spawn(async move {
            let mut has_warned = false;
            loop {
                let event: Event = tokio::select! {
                    biased;
                    Some(event) = other_queue.recv() => event,
                    Some(event) = pod_queue.recv() => event,
                    else => return,
                };
                let namespace = Some(event.subject.namespace.as_str())
                    .filter(|namespace| !namespace.is_empty())
                    .unwrap_or("default");
                let sent =
                    client.send("POST", &format!("/api/v1/namespaces/{namespace}/events"), &to_json(&event)).await;
                if sent.is_err_and(|error| error.code == 403) && !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(namespace, "an event was refused; allow create on events");
                }
                tokio::time::sleep(Duration::from_secs_f64(1.0 / writes_per_second)).await;
            }
        });
        Self { queues: [others, pods], recent: Arc::new(Mutex::new((HashMap::new(), Instant::now()))), allows_repeats }
    }

    /// False when the queue is full and the event is dropped.
    pub fn record(&self, event: Event) -> bool {
        let Subject { namespace, name, uid, kind } = &event.subject;
        let key = digest(&format!("{kind} {namespace} {name} {uid} {} {}", event.reason, event.message));
        let queue = &self.queues[usize::from(*kind == "Pod")];
        let (recent, pruned) = &mut *lock(&self.recent);
        if pruned.elapsed() > REPEAT_AFTER {
            recent.retain(|_, at| at.elapsed() < REPEAT_AFTER);
            *pruned = Instant::now();
        }
        if recent.get(&key).is_some_and(|at| at.elapsed() < REPEAT_AFTER) && !self.allows_repeats {
            return true;
        }
        queue.try_send(event).inspect(|()| _ = recent.insert(key, Instant::now())).is_ok()
    }
}

fn to_json(Event { subject, warning, reason, message }: &Event) -> Value {
    let now = Timestamp::now();
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{}.{:x}", format!("{:.200}", subject.name).trim_end_matches(['-', '.']), now.as_nanosecond())},
        "involvedObject": {"apiVersion": "v1", "kind": subject.kind, "namespace": subject.namespace, "name": subject.name, "uid": subject.uid},
        "type": if *warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": one_line(message, 1000),
        // What existing alerts and runbooks select on.
        "source": {"component": "cluster-autoscaler"},
        "firstTimestamp": show_time(now),
        "lastTimestamp": show_time(now),
        "count": 1,
    })
}
