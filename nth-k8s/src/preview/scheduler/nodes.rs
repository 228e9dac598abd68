//! The rules that tie a pod to some nodes, whatever runs on them.

use crate::model::{Node, Taint};
use serde::Deserialize;
use std::collections::BTreeMap;

pub(crate) type LabelMap = BTreeMap<String, String>;

/// A `NodeSelector` of the API. A node must meet one of its terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeTerms {
    node_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    /// The only field is the node's name.
    match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

/// What a pod asks of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeNeeds {
    pub(super) selector: LabelMap,
    pub(super) affinity: Option<NodeTerms>,
    pub(super) tolerations: Vec<Toleration>,
}

impl NodeTerms {
    /// The nodes on which the label has one of these values.
    pub fn with_label<'a>(key: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        let requirement = Requirement {
            key: key.into(),
            operator: "In".into(),
            values: values.into_iter().map(str::to_owned).collect(),
        };
        let term = Term {
            match_expressions: vec![requirement],
            match_fields: Vec::new(),
        };
        Self {
            node_selector_terms: vec![term],
        }
    }

    pub(super) fn matches(&self, name: &str, labels: &LabelMap) -> bool {
        self.node_selector_terms.iter().any(|term| {
            let label = |key: &String| labels.get(key).map(String::as_str);
            // A term with nothing in it matches no node.
            *term != Term::default()
                && (term.match_expressions.iter()).all(|it| it.is_met_by(label(&it.key)))
                && (term.match_fields.iter()).all(|it| it.is_met_by(Some(name)))
        })
    }
}

impl Requirement {
    fn is_met_by(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let numbers = || {
            Some((
                value?.parse::<i64>().ok()?,
                self.values.first()?.parse().ok()?,
            ))
        };
        match &*self.operator {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(has, bound)| has > bound),
            "Lt" => numbers().is_some_and(|(has, bound)| has < bound),
            _ => false,
        }
    }
}

impl NodeNeeds {
    pub(super) fn selects(&self, node: &Node, labels: &LabelMap) -> bool {
        (self.selector.iter()).all(|(key, value)| labels.get(key) == Some(value))
            && (self.affinity.iter()).all(|terms| terms.matches(&node.name, labels))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let covers = |it: &Toleration| {
            (it.key.is_empty() || it.key == taint.key)
                && (it.effect.is_empty() || it.effect == taint.effect)
                && (it.operator == "Exists" || it.value == taint.value)
        };
        taint.effect == "PreferNoSchedule" || self.tolerations.iter().any(covers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_operator_selects_as_the_scheduler_does() {
        let labels = LabelMap::from([("cores".into(), "8".into())]);
        for (key, operator, value, expected) in [
            ("cores", "In", "8", true),
            ("cores", "NotIn", "8", false),
            ("gpus", "NotIn", "8", true),
            ("gpus", "Exists", "", false),
            ("gpus", "DoesNotExist", "", true),
            ("cores", "Gt", "8", false),
            ("cores", "Lt", "16", true),
            ("cores", "Gt", "few", false),
        ] {
            let term = json!({"key": key, "operator": operator, "values": [value]});
            let terms = json!({"nodeSelectorTerms": [{}, {"matchExpressions": [term]}]});
            let terms = NodeTerms::deserialize(terms).unwrap();
            assert_eq!(terms.matches("a", &labels), expected, "{term}");
        }
    }
}
