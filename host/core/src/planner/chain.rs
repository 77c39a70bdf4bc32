//! Passes one round's offers through the expanders, checking each answer.

use std::sync::Arc;

use super::stage::Stage;
use crate::{
    policy::{Choice, Expander, Mode, Offer, Purpose, Round},
    time::{Duration, after},
};

pub(super) enum Decision {
    Take {
        offer: usize,
        notes: Vec<String>,
    },
    /// The pods of these offers get no node in this pass.
    Hold {
        offers: Vec<u32>,
        message: String,
    },
}

/// `offers` is not empty, and each group's whole offer comes before its partial ones.
pub(super) fn decide(stage: &mut Stage, purpose: Purpose, offers: Vec<Arc<Offer>>) -> Decision {
    stage.rounds += 1;
    let now = stage.request.now;
    let sizes = stage.groups.iter().zip(&stage.growth).map(|(view, growth)| view.group.target + growth.added).collect();
    // Chance changes with each purchase and not between two, so that a plan that waits does not flap.
    let last_purchase = stage.groups.iter().filter_map(|view| view.memory?.last_grown).max().unwrap_or_default();
    let seed = stage.request.seed.wrapping_add(stage.rounds).wrapping_add_signed(last_purchase.as_millisecond());
    let mut alive: Vec<u32> = (0..offers.len() as u32).collect();
    let round = Arc::new(Round { purpose, now, seed, offers, groups: stage.facts.clone(), sizes });
    let group_of = |id: &u32| round.offers[*id as usize].group;
    let mut notes = Vec::new();
    let mut shadows = Vec::new();
    let mut hold = None;

    for expander in &stage.advisors.expanders {
        let (name, sees_partial) = (expander.name(), expander.wants_partial_options());
        let mut offered = alive.clone();
        if !sees_partial {
            offered.dedup_by_key(|id| group_of(id));
        }
        match (ask(*expander, &round, &offered), expander.mode()) {
            (Ok(choice), Mode::Shadow) => shadows.push((*expander, choice)),
            (Ok(Choice::Keep { mut offers, note }), _) => {
                offers.sort_unstable();
                // One that saw an offer for each group has chosen groups.
                let has_group = |id: &u32| offers.binary_search_by_key(&group_of(id), group_of).is_ok();
                alive.retain(|id| if sees_partial { offers.binary_search(id).is_ok() } else { has_group(id) });
                notes.extend((!note.is_empty()).then(|| format!("{name}: {note}")));
            }
            (Ok(Choice::Hold { message, retry_after }), _) => {
                stage.revisit(after(now, retry_after.max(Duration::from_secs(1))));
                hold = Some(if message.trim().is_empty() { format!("expander {name} declined") } else { message });
            }
            (Err(why), Mode::Guard) => {
                stage.warn_once(format!("expander {name} failed, and is set to hold scale-ups when it does: {why}"));
                hold = Some(format!("expander {name} failed, and is set to hold scale-ups when it does"));
            }
            (Err(why), _) => stage.warn_once(format!("expander {name} was skipped: {why}")),
        }
        if hold.is_some() {
            break;
        }
    }

    let taken = hold.is_none().then(|| alive[fastrand::Rng::with_seed(seed).usize(..alive.len())]);
    let name_of = |id: &u32| round.groups[group_of(id)].name.as_str();
    for (shadow, choice) in shadows {
        let actual = taken.map_or("the scale-up was held".into(), |id| format!("{} was chosen", name_of(&id)));
        match (choice, taken) {
            (Choice::Hold { message, .. }, Some(_)) => {
                shadow.disagreed(&format!("it would hold ({message}); {actual}"))
            }
            (Choice::Keep { offers, .. }, _)
                if !offers.iter().any(|id| Some(group_of(id)) == taken.as_ref().map(group_of)) =>
            {
                shadow.disagreed(&format!("it would grow {}; {actual}", name_of(&offers[0])));
            }
            _ => {}
        }
    }
    match taken {
        Some(offer) => Decision::Take { offer: offer as usize, notes },
        None => Decision::Hold { offers: alive, message: hold.unwrap_or_default() },
    }
}

fn ask(expander: &dyn Expander, round: &Arc<Round>, offered: &[u32]) -> Result<Choice, String> {
    checked(expander.choose(round, offered)?, offered).inspect_err(|why| expander.rejected(why))
}

fn checked(choice: Choice, offered: &[u32]) -> Result<Choice, String> {
    if let Choice::Keep { offers, .. } = &choice {
        if offers.is_empty() {
            return Err("it kept no option; to decline, return a hold".into());
        }
        if let Some(id) = offers.iter().find(|id| offered.binary_search(id).is_err()) {
            return Err(format!("it kept option {id}, which was not offered"));
        }
    }
    Ok(choice)
}
