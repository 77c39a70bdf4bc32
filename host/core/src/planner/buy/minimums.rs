//! Nodes that are bought for a minimum, not for a pod.

use crate::planner::stage::Stage;

pub fn reach_minimums(stage: &mut Stage) {
    let settings = stage.request.settings;
    for (group, view) in stage.groups.iter().enumerate() {
        let why = match view.min_window {
            Some(window) => format!("schedule {} sets its minimum to {}", window.name, view.min),
            None if settings.scale_up.enforce_min_size || stage.growth[group].added > 0 => {
                format!("its minimum is {}", view.min)
            }
            None => continue,
        };
        while size(stage, group) < view.min && can_grow(stage, group) {
            add_one(stage, group, &why);
        }
    }
    for floor in &settings.floors {
        let members: Vec<usize> =
            (0..stage.groups.len()).filter(|group| floor.groups.matches(stage.groups[*group].group)).collect();
        // Capacity that a failing group will never get does not count.
        let working = |stage: &Stage, group: usize| {
            let view = &stage.groups[group];
            size(stage, group) - if view.failing.is_some() { view.group.unfilled() } else { 0 }
        };
        while members.iter().map(|group| u64::from(working(stage, *group))).sum::<u64>() < floor.min_nodes.into() {
            let price = |group: &usize| stage.groups[*group].price.per_hour;
            let growable = members.iter().copied().filter(|group| can_grow(stage, *group));
            let Some(cheapest) =
                growable.min_by(|a, b| price(a).total_cmp(&price(b)).then(size(stage, *a).cmp(&size(stage, *b))))
            else {
                break;
            };
            add_one(stage, cheapest, &format!("groups {} have a floor of {}", floor.groups, floor.min_nodes));
        }
    }
    stage.world.settle();
}

fn size(stage: &Stage, group: usize) -> u32 {
    stage.groups[group].group.target + stage.growth[group].added
}

fn can_grow(stage: &Stage, group: usize) -> bool {
    stage.can_launch(group) && stage.headroom(group).0 > 0
}

fn add_one(stage: &mut Stage, group: usize, why: &str) {
    stage.buy(group, stage.next_zones(group)[0]);
    stage.growth[group].note(why.into());
}
