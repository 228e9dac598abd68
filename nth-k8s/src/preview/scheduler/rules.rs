//! The rules that depend on where other pods run: ports, affinities and spreads.

use super::{
    Obstacle,
    layout::{Demand, Group, HostId, Layout, Presence, Topology},
    shape::{PodTerm, Shape},
};
use std::{collections::BTreeSet, rc::Rc};

pub(super) struct Rule {
    kind: Kind,
    topology: Rc<Topology>,
    /// The pods that count for it before the drain.
    pods: Vec<Presence>,
}

enum Kind {
    Ports,
    /// One of the pod's own terms, here and in the next two.
    Spread(PodTerm),
    Affinity,
    AntiAffinity(PodTerm),
    /// Other pods' anti-affinities on this topology key.
    Repelled(String),
}

/// A rule's answer for each domain, at one moment.
pub(super) struct Check<'a> {
    pub obstacle: Obstacle,
    topology: &'a Topology,
    is_open: Vec<bool>,
    /// The answer for a node that lacks the label.
    takes_unlabelled: bool,
}

impl Check<'_> {
    pub fn allows(&self, host: HostId) -> bool {
        self.topology.domain[host].map_or(self.takes_unlabelled, |domain| self.is_open[domain])
    }
}

/// Whether a term of `owner` selects `other`.
fn selects(layout: &Layout, owner: &Shape, term: &PodTerm, other: &Shape) -> bool {
    let in_namespace = match &term.namespace_selector {
        None if term.namespaces.is_empty() => owner.namespace == other.namespace,
        _ if term.namespaces.iter().any(|it| **it == *other.namespace) => true,
        None => false,
        // Where namespaces may not be read, a selector is taken to match.
        Some(selector) => {
            (layout.namespaces.get(&other.namespace)).is_none_or(|it| selector.matches(it))
        }
    };
    let is_shared =
        |key| (owner.labels.get(key)).is_none_or(|it| other.labels.get(key) == Some(it));
    in_namespace
        && (term.label_selector.as_ref()).is_some_and(|selector| selector.matches(&other.labels))
        && term.match_label_keys.iter().all(is_shared)
}

impl Kind {
    fn counts(&self, layout: &Layout, own: &Shape, other: &Shape) -> bool {
        match self {
            Self::Ports => own.ports.iter().any(|port| other.ports.contains(port)),
            Self::Spread(term) | Self::AntiAffinity(term) => selects(layout, own, term, other),
            // The scheduler wants one pod to meet all the terms.
            Self::Affinity => (own.affinity.iter()).all(|term| selects(layout, own, term, other)),
            Self::Repelled(key) => (other.anti_affinity.iter())
                .any(|term| term.topology_key == *key && selects(layout, other, term, own)),
        }
    }
}

impl Rule {
    pub fn all(layout: &Layout, shape: &Shape) -> Vec<Self> {
        let rule = |key: &str, kind: Kind| {
            let counts = |group: &&Group| kind.counts(layout, shape, &group.shape);
            let groups = layout.groups.iter().filter(counts);
            Self {
                pods: groups.flat_map(|group| group.pods.clone()).collect(),
                topology: layout.topology(key),
                kind,
            }
        };
        let mut rules = Vec::from_iter((!shape.ports.is_empty()).then(|| rule("", Kind::Ports)));
        for term in &shape.spreads {
            rules.push(rule(&term.topology_key, Kind::Spread(term.clone())));
        }
        for term in &shape.affinity {
            rules.push(rule(&term.topology_key, Kind::Affinity));
        }
        for term in &shape.anti_affinity {
            rules.push(rule(&term.topology_key, Kind::AntiAffinity(term.clone())));
        }
        let mut keys = BTreeSet::new();
        for Group { shape: other, .. } in &layout.repelling {
            let terms = other.anti_affinity.iter();
            let repelling = terms.filter(|term| selects(layout, other, term, shape));
            keys.extend(repelling.map(|term| &term.topology_key));
        }
        rules.extend((keys.into_iter()).map(|key| rule(key, Kind::Repelled(key.clone()))));
        rules
    }

    pub fn check(&self, scheduler: &super::Scheduler, shape: &Shape, demand: &Demand) -> Check<'_> {
        let (layout, topology) = (scheduler.layout, &*self.topology);
        let is_counted = |host: HostId| match &self.kind {
            _ if !scheduler.exists(host) => false,
            Kind::Spread(term) => {
                let admission = scheduler.admission(demand, host);
                (admission.is_selected || term.node_affinity_policy == "Ignore")
                    && (admission.is_tolerated || term.node_taints_policy != "Honor")
            }
            _ => true,
        };
        let changes = (scheduler.changes.iter())
            .filter(|(other, _)| self.kind.counts(layout, shape, other))
            .map(|(_, change)| change);
        let mut counts = vec![0; topology.domains];
        for pod in self.pods.iter().chain(changes) {
            if let Some(domain) = topology.domain[pod.host].filter(|_| is_counted(pod.host)) {
                let is_spread = matches!(self.kind, Kind::Spread(_));
                counts[domain] += if is_spread { pod.active } else { pod.present };
            }
        }
        let counts_itself = self.kind.counts(layout, shape, shape);
        let (obstacle, allowed) = match &self.kind {
            Kind::Ports => (Obstacle::Ports, i32::MIN..=0),
            Kind::AntiAffinity(_) | Kind::Repelled(_) => (Obstacle::AntiAffinity, i32::MIN..=0),
            // The first pod of a group that keeps together may start anywhere.
            Kind::Affinity => {
                let is_first = counts_itself && counts.iter().all(|count| *count <= 0);
                (Obstacle::Affinity, i32::from(!is_first)..=i32::MAX)
            }
            Kind::Spread(term) => {
                let mut is_domain = vec![false; topology.domains];
                for (host, domain) in topology.domain.iter().enumerate() {
                    if let Some(domain) = domain.filter(|_| is_counted(host)) {
                        is_domain[domain] = true;
                    }
                }
                let filled = || (counts.iter().zip(&is_domain)).filter(|(_, is)| **is);
                let least = match filled().map(|(count, _)| *count).min() {
                    Some(least) if filled().count() >= term.min_domains => least,
                    _ => 0,
                };
                let most = least.saturating_add(term.max_skew) - i32::from(counts_itself);
                (Obstacle::Spread, i32::MIN..=most)
            }
        };
        Check {
            obstacle,
            topology,
            is_open: counts.iter().map(|count| allowed.contains(count)).collect(),
            takes_unlabelled: !matches!(obstacle, Obstacle::Spread | Obstacle::Affinity),
        }
    }
}
