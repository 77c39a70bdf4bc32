//! What a fleet costs once the real scheduler has placed every pod, beside what the plan said.

use std::time::{Duration, Instant};

use concertina_tests::{bed::Bed, clouds::Kind, fleet::Pool, objects::App};
use serde_json::{Value, json};

use crate::count_unbound;

const FLAGS: &str = "--expander=price --max-nodes-per-scaleup=10000 --scan-interval=10s --leader-elect=false \
    --scale-down-unneeded-time=20s --scale-down-delay-after-add=20s";
/// Longer than any timer in `FLAGS`.
const STILL: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(1800);

fn amounts(of: &Value) -> Vec<(String, String)> {
    let fields = [("cpu", "cpuMilli", "m"), ("memory", "memoryMiB", "Mi"), ("nvidia.com/gpu", "gpus", "")];
    fields.map(|(name, field, unit)| (name.into(), format!("{}{unit}", of[field]))).into()
}

fn pool((name, group): (&String, &Value)) -> Pool {
    Pool::new(&name.replace('.', "-")).with(|pool| {
        pool.allocatable = [amounts(group), vec![("pods".into(), "110".into())]].concat();
        (pool.max, pool.price) = (10_000, group["price"].as_f64());
    })
}

/// A workload has `groups` by name and `shapes`, each with `cpuMilli`, `memoryMiB` and `gpus`. A group has a `price`,
/// a shape has a `count`, and `lowerBound` is the least that any fleet costs.
pub fn run(path: &str) {
    let workload: Value = std::fs::read_to_string(path).unwrap().parse().unwrap();
    let bed = Bed::start(Kind::Aws, workload["groups"].as_object().unwrap().iter().map(pool).collect());
    bed.set_boot_time(10);
    let mut pods = 0;
    for (index, shape) in workload["shapes"].as_array().unwrap().iter().enumerate() {
        let (count, wanted) = (shape["count"].as_u64().unwrap(), Value::from_iter(amounts(shape)));
        let mut deployment = App::new(&format!("job{index}"), "0").deployment(count as u32);
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": wanted, "limits": wanted});
        bed.kube.create(deployment);
        pods += count as usize;
    }
    let refused = || bed.kube.list("/api/v1/pods").iter().filter(|pod| pod["status"]["conditions"].is_array()).count();
    slowly_until("the scheduler has refused every pod", || refused() == pods);

    let price_of = |name: &str| bed.fleet.pool(name).price.unwrap();
    let plan = bed.plan(FLAGS);
    let ups = plan["scaleUps"].as_array().unwrap().iter();
    let planned: f64 = ups.map(|up| price_of(up["group"].as_str().unwrap()) * up["to"].as_f64().unwrap()).sum();
    let price = || bed.fleet.lock().pools.iter().map(|pool| pool.price.unwrap() * f64::from(pool.size)).sum::<f64>();
    let is_still = || bed.fleet.lock().changes.last().is_some_and(|(_, at)| at.elapsed() > STILL);

    let _autoscaler = bed.run(FLAGS);
    slowly_until("every pod is bound", || count_unbound(&bed.kube) == 0);
    let running = price();
    slowly_until("the fleet stops changing", || is_still() && count_unbound(&bed.kube) == 0);
    assert_eq!(bed.fleet.lock().violations, [""; 0]);
    let bound = workload["lowerBound"].as_f64().unwrap();
    let [planned, running, settled] = [planned, running, price()].map(|price| price / bound);
    println!(
        "{path}: times the bound: planned {planned:.3}, once every pod runs {running:.3}, after scale-down {settled:.3}"
    );
}

fn slowly_until(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_secs(2));
    }
}
