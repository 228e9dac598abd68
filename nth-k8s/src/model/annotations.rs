//! The annotations by which a pod or a namespace says how it is to be drained.

use crate::{Strategy, keys::PREFIX};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use std::{collections::BTreeMap, fmt};

/// Those of other programs that nth reads.
const FOREIGN: [&str; 3] = [
    "kubernetes.io/config.mirror",
    "karpenter.sh/",
    "argocd.argoproj.io/",
];
const MOST_WARNINGS: usize = 8;

/// Each of ours is taken out as it is read, so that what is left over can be warned of.
#[derive(Clone, Default)]
pub(super) struct Annotations {
    all: BTreeMap<String, String>,
    warnings: Vec<String>,
}

/// What a pod or a namespace has chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Choices {
    pub strategy: Option<Strategy>,
    pub deletes_on_deadline: Option<bool>,
}

pub(super) fn switch(text: &str) -> Option<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "t" | "1" | "yes" => Some(true),
        "false" | "f" | "0" | "no" => Some(false),
        _ => None,
    }
}

impl Annotations {
    pub fn foreign(&self, key: &str) -> Option<&String> {
        self.all.get(key)
    }

    /// `name` is without the prefix, here and below.
    pub fn text(&mut self, name: &str) -> Option<String> {
        if self.all.is_empty() {
            return None;
        }
        self.all.remove(&format!("{PREFIX}{name}"))
    }

    /// `None` if it is not there, and `Some(None)`, with a warning, if it cannot be read.
    fn read<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Option<T>,
        otherwise: &str,
    ) -> Option<Option<T>> {
        let text = self.text(name)?;
        let value = parse(text.trim_start_matches('\u{feff}'));
        if value.is_none() {
            let text: String = text.chars().take(40).collect();
            (self.warnings).push(format!("{PREFIX}{name} is {text:?}, {otherwise}"));
        }
        Some(value)
    }

    pub fn switch(&mut self, name: &str) -> Option<bool> {
        self.read(name, switch, "not true or false, so it is ignored")?
    }

    /// One that nth wrote itself.
    pub fn mark<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let parse = |text: &str| serde_json::from_str(text).ok();
        self.read(name, parse, "not what nth wrote, so it is ignored")?
    }

    /// A misspelling must not run two copies, evict everything at once, or pass a budget.
    pub fn choices(&mut self) -> Choices {
        let otherwise = "not evict, paced or replace-first, so it is read as paced";
        let strategy = self.read("drain-strategy", |text| text.parse().ok(), otherwise);
        let deletes = |text: &str| match &*text.trim().to_ascii_lowercase() {
            "wait" => Some(false),
            "delete" => Some(true),
            _ => None,
        };
        let otherwise = "not wait or delete, so it is read as wait";
        Choices {
            strategy: strategy.map(|read| read.unwrap_or(Strategy::Paced)),
            deletes_on_deadline: (self.read("on-deadline", deletes, otherwise))
                .map(Option::unwrap_or_default),
        }
    }

    /// What could not be read, and each key with our prefix that nobody has asked for.
    pub fn warnings(self, kind: &str) -> Box<[String]> {
        let unknown = (self.all.keys().filter(|key| key.starts_with(PREFIX)))
            .map(|key| format!("{key} means nothing on a {kind}, so it is ignored"));
        let all = self.warnings.into_iter().chain(unknown);
        all.take(MOST_WARNINGS).collect()
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

/// Other annotations can be long, and are skipped without a copy.
impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("annotations")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key.starts_with(PREFIX) || FOREIGN.iter().any(|start| key.starts_with(start)) {
                self.all.insert(key, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Strategy, keys::PREFIX, model::Pod};
    use serde_json::json;

    fn pod(name: &str, value: &str) -> Pod {
        let annotations = json!({ format!("{PREFIX}{name}"): value, "other": "x" });
        let pod = json!({"metadata": {"annotations": annotations}});
        serde_json::from_str(&pod.to_string()).unwrap()
    }

    #[test]
    fn ordinary_variants_are_read_without_a_warning() {
        for value in ["true", " True\r\n", "\u{feff}yes", "1"] {
            let pod = pod("let-finish", value);
            assert!(pod.let_finish && pod.warnings.is_empty(), "{value:?}");
        }
        let deletes = pod("on-deadline", " Delete ").choices.deletes_on_deadline;
        assert_eq!(deletes, Some(true));
    }

    #[test]
    fn whatever_cannot_be_read_is_warned_of_and_takes_the_safe_side() {
        let names = "let-finish skip-drain notify guard-evictions drain-strategy on-deadline \
                     released held skip-drian";
        for name in names.split(' ') {
            let pod = pod(name, "10m");
            assert!(
                matches!(&*pod.warnings, [it] if it.contains(name)),
                "{name}"
            );
            assert!(!pod.let_finish && !pod.skip && !pod.is_unguarded && pod.notice.is_none());
        }
        let strategy = pod("drain-strategy", "replace").choices.strategy;
        assert_eq!(strategy, Some(Strategy::Paced));
        let deletes = pod("on-deadline", "kill").choices.deletes_on_deadline;
        assert_eq!(deletes, Some(false));
    }
}
