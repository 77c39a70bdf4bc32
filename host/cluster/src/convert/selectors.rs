//! Label selectors, node selectors and pod affinity terms.

use concertina_core::model::*;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::LabelSelector};

pub(super) fn requirement(key: &str, operator: &str, values: &[String]) -> Result<Requirement, String> {
    let operator = match (operator, values) {
        ("In", [_, ..]) => Operator::In,
        ("NotIn", [_, ..]) => Operator::NotIn,
        ("Exists", []) => Operator::Exists,
        ("DoesNotExist", []) => Operator::DoesNotExist,
        ("Gt", [_]) => Operator::Gt,
        ("Lt", [_]) => Operator::Lt,
        _ => {
            return Err(format!(
                "the selector on {key} has operator {operator:?} with {} values, which is not valid",
                values.len()
            ));
        }
    };
    Ok(Requirement { key: key.into(), operator, values: values.iter().map(Sym::from).collect() })
}

pub(super) fn label_selector(selector: &LabelSelector) -> Result<Selector, String> {
    let equal = selector.match_labels.iter().flatten().map(|(key, value)| Ok(Requirement::equals(key, value)));
    let expressions = selector.match_expressions.iter().flatten();
    let expressions = expressions.map(|e| requirement(&e.key, &e.operator, e.values.as_deref().unwrap_or_default()));
    equal.chain(expressions).collect::<Result<_, _>>().map(Selector)
}

/// A term that is not valid matches nothing, as in the scheduler.
pub(super) fn node_term(term: &core::NodeSelectorTerm) -> NodeTerm {
    let convert = |list: &Option<Vec<core::NodeSelectorRequirement>>| -> Result<Vec<_>, _> {
        list.iter()
            .flatten()
            .map(|r| requirement(&r.key, &r.operator, r.values.as_deref().unwrap_or_default()))
            .collect()
    };
    match (convert(&term.match_expressions), convert(&term.match_fields)) {
        (Ok(labels), Ok(fields)) => NodeTerm { labels, fields },
        _ => NodeTerm::default(),
    }
}

pub(super) fn node_selector(selector: &core::NodeSelector) -> NodeSelector {
    NodeSelector(selector.node_selector_terms.iter().map(node_term).collect())
}

/// The API server merges `matchLabelKeys` into a pod's selector; a template or an older pod still needs it.
pub(super) fn with_own_labels(
    selector: &mut Option<Selector>,
    keys: &Option<Vec<String>>,
    operator: Operator,
    own: &Labels,
) {
    let Some(Selector(requirements)) = selector else { return };
    for key in keys.iter().flatten() {
        let Some(value) = own.value(key) else { continue };
        let wanted = Requirement { operator, ..Requirement::equals(key, value) };
        if !requirements.contains(&wanted) {
            requirements.push(wanted);
        }
    }
}

pub(super) fn affinity_term(
    term: &core::PodAffinityTerm,
    namespace: &Sym,
    own: &Labels,
) -> Result<AffinityTerm, String> {
    let mut selector = term.label_selector.as_ref().map(label_selector).transpose()?;
    with_own_labels(&mut selector, &term.match_label_keys, Operator::In, own);
    with_own_labels(&mut selector, &term.mismatch_label_keys, Operator::NotIn, own);
    let namespace_selector = term.namespace_selector.as_ref().map(label_selector).transpose()?;
    let mut namespaces: Vec<Sym> = term.namespaces.iter().flatten().map(Sym::from).collect();
    if namespaces.is_empty() && namespace_selector.is_none() {
        namespaces.push(namespace.clone());
    }
    Ok(AffinityTerm {
        pods: PodQuery { selector, namespaces, namespace_selector },
        topology_key: term.topology_key.as_str().into(),
    })
}
