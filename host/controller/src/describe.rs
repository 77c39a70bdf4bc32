//! Asks the template sources about each group, when the group or a source has changed.

use std::collections::BTreeMap;

use concertina_core::{
    memory::Memory,
    model::{Description, Group, Machine},
    policy::{Mode, TemplateSource},
    time::Timestamp,
};

use crate::Plugins;

#[derive(Default)]
pub struct Describer {
    answered: BTreeMap<String, (Question, Vec<Vec<Description>>)>,
}

#[derive(PartialEq)]
struct Question {
    sources: Vec<String>,
    tags: BTreeMap<String, String>,
    documents: BTreeMap<String, String>,
    machines: Vec<Machine>,
}

impl Describer {
    /// Fills in each machine's descriptions. `memory` holds the last good answers.
    pub fn describe(&mut self, groups: &mut [Group], plugins: &dyn Plugins, memory: &mut Memory, now: Timestamp) {
        let mut earlier = std::mem::take(&mut self.answered);
        for group in groups {
            let sources = plugins.template_sources(group);
            let question = Question {
                sources: sources.iter().map(|source| source.revision()).collect(),
                tags: group.tags.clone(),
                documents: group.documents.clone(),
                machines: group.machines.clone(),
            };
            let (answers, complete) = match earlier.remove(&group.name).filter(|(asked, _)| *asked == question) {
                Some((_, answers)) => (answers, true),
                None => {
                    ask(group, &sources, &mut memory.groups.entry(group.name.clone()).or_default().descriptions, now)
                }
            };
            group
                .machines
                .iter_mut()
                .zip(&answers)
                .for_each(|(machine, said)| machine.descriptions.extend_from_slice(said));
            if complete {
                self.answered.insert(group.name.clone(), (question, answers));
            }
        }
    }
}

/// The answers for each machine, and whether no source failed.
fn ask(
    group: &mut Group,
    sources: &[&dyn TemplateSource],
    last_good: &mut BTreeMap<String, Vec<Description>>,
    now: Timestamp,
) -> (Vec<Vec<Description>>, bool) {
    // Memory must stay small, so a group of very many types has no fallback.
    const MACHINES_REMEMBERED: usize = 10;
    let (mut all, mut warnings, mut defect) = (Vec::new(), Vec::new(), None);
    for machine in &group.machines {
        let mut answers = Vec::new();
        for source in sources {
            let name = source.name();
            match (source.describe(group, machine, now), source.mode()) {
                (Ok(Some(said)), Mode::Shadow) => {
                    source.disagreed(&format!("it would describe group {} as {said:?}", group.name))
                }
                (Ok(said), _) => answers.extend(said),
                (Err(_), Mode::Shadow) => {}
                (Err(why), _) => {
                    match last_good.get(&machine.name).into_iter().flatten().find(|said| said.source == name) {
                        Some(said) => {
                            warnings
                                .push(format!("template source {name} failed, so its last good answer stands: {why}"));
                            answers.push(said.clone());
                        }
                        None => defect = Some(format!("template source {name} failed: {why}")),
                    }
                }
            }
        }
        all.push(answers);
    }
    let complete = warnings.is_empty() && defect.is_none();
    if complete && !group.machines.is_empty() {
        let answers = group.machines.iter().map(|machine| machine.name.clone()).zip(all.iter().cloned());
        *last_good = answers.filter(|(_, said)| !said.is_empty()).take(MACHINES_REMEMBERED).collect();
    }
    warnings.dedup();
    group.warnings.extend(warnings);
    group.cannot_grow = group.cannot_grow.take().or(defect);
    (all, complete)
}
