//! Keeps the options that leave the least CPU and memory unused.

use concertina_sdk::{Choice, Expander, NoSettings, Round};

struct LeastWaste;

impl Expander for LeastWaste {
    type Settings = NoSettings;

    fn choose(_: &NoSettings, round: &Round) -> Choice {
        round.keep_lowest(|option| {
            let idle =
                |requested: i64, each: i64| 1.0 - requested as f64 / (each as f64 * f64::from(option.node_count));
            idle(option.requests.cpu_millis, option.capacity.cpu_millis)
                + idle(option.requests.memory_bytes, option.capacity.memory_bytes)
        })
    }
}

concertina_sdk::export_expander!(LeastWaste);

#[cfg(test)]
mod tests {
    use concertina_sdk::ScaleOption;

    use super::*;

    #[test]
    fn idle_cpu_and_idle_memory_both_count() {
        let option = |(group, cpu, memory)| {
            ScaleOption::new(group).with(|o| {
                (o.requests.cpu_millis, o.requests.memory_bytes) = (3000, 4);
                (o.capacity.cpu_millis, o.capacity.memory_bytes) = (cpu, memory);
            })
        };
        let round = Round::new([("memory", 4000, 32), ("compute", 4000, 8), ("wide", 16000, 8)].map(option));
        assert_eq!(round.groups_kept(&LeastWaste::choose(&NoSettings, &round)), ["compute"]);
    }
}
