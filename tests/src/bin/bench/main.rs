//! The benchmarks. `scripts/bench` builds the release binary and runs this on it; docs/performance.md has the methods.

mod fleet;
mod live;
mod planning;
mod scheduler;
mod usage;

use concertina_tests::control_plane::Kube;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["plan"] => planning::run(),
        ["scheduler"] => scheduler::run(),
        ["live"] => live::run(),
        ["fleet", workloads @ ..] if !workloads.is_empty() => workloads.iter().for_each(|path| fleet::run(path)),
        _ => {
            eprintln!("usage: bench plan | scheduler | live | fleet WORKLOAD.json...");
            std::process::exit(2);
        }
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn count_unbound(kube: &Kube) -> usize {
    kube.list("/api/v1/pods?fieldSelector=spec.nodeName%3D").len()
}
