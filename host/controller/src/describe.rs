//! Asks the template sources about each group, when the group or a source has changed.

use std::collections::BTreeMap;

use concertina_core::{
    memory::{GroupMemory, Memory},
    model::{Description, Group, Machine, digest},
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
        // In a new order each time, or a group that crashes a source would use up each of its retries.
        let mut groups: Vec<&mut Group> = groups.iter_mut().collect();
        groups.sort_by_cached_key(|group| digest(&format!("{now} {}", group.name)));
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
                None => ask(group, &sources, memory.groups.entry(group.name.clone()).or_default(), now),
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
    known: &mut GroupMemory,
    now: Timestamp,
) -> (Vec<Vec<Description>>, bool) {
    // Memory must stay small, so a group of very many types has no fallback.
    const MACHINES_REMEMBERED: usize = 10;
    let (mut all, mut warnings, mut defect) = (Vec::new(), Vec::new(), None);
    // One failure speaks for the group's other machines, so that one group alone cannot get a source set aside.
    let mut failures: Vec<Option<String>> = vec![None; sources.len()];
    for machine in &group.machines {
        let mut answers = Vec::new();
        for (source, failure) in sources.iter().zip(&mut failures) {
            let name = source.name();
            let answer = failure.clone().map_or_else(|| source.describe(group, machine, now), Err);
            *failure = answer.as_ref().err().cloned();
            match (answer, source.mode()) {
                (Ok(Some(said)), Mode::Shadow) => {
                    source.disagreed(&format!("it would describe group {} as {said:?}", group.name))
                }
                (Ok(said), _) => answers.extend(said),
                (Err(_), Mode::Shadow) => {}
                (Err(why), _) => {
                    let said =
                        known.descriptions.get(&machine.name).into_iter().flatten().find(|said| said.source == name);
                    if said.is_some() || known.declined_by.contains(name) {
                        warnings.push(format!("template source {name} failed, so its last good answer stands: {why}"));
                        answers.extend(said.cloned());
                    } else {
                        defect = Some(format!("template source {name} failed: {why}"));
                    }
                }
            }
        }
        all.push(answers);
    }
    let complete = warnings.is_empty() && defect.is_none();
    if complete && !group.machines.is_empty() {
        let answers = group.machines.iter().map(|machine| machine.name.clone()).zip(all.iter().cloned());
        known.descriptions = answers.filter(|(_, said)| !said.is_empty()).take(MACHINES_REMEMBERED).collect();
        let deciding = sources.iter().filter(|source| source.mode() != Mode::Shadow).map(|source| source.name());
        let silent = deciding.filter(|name| all.iter().flatten().all(|said| said.source != *name));
        known.declined_by = silent.map(String::from).collect();
    }
    warnings.dedup();
    group.warnings.extend(warnings);
    group.cannot_grow = group.cannot_grow.take().or(defect);
    (all, complete)
}
