//! The nodes and what runs on them now, indexed for placing pods. Every simulated drain shares it.

use super::{
    nodes::{LabelMap, NodeNeeds, NodeTerms},
    rules::Rule,
    shape::Shape,
};
use crate::model::{Amounts, CORDON_TAINT, Node, Taint};
use std::{
    borrow::Borrow,
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    hash::Hash,
    rc::Rc,
    sync::Arc,
};

/// A node, by its place in [`Layout::hosts`].
pub(crate) type HostId = usize;

pub(crate) struct Host {
    pub node: Arc<Node>,
    pub labels: LabelMap,
    pub allocatable: Amounts,
}

/// The pods that have one shape.
pub(crate) struct Group {
    pub shape: Arc<Shape>,
    pub pods: Vec<Presence>,
}

/// A change in the pods of a node, or one pod that is there.
#[derive(Clone, Copy)]
pub(crate) struct Presence {
    pub host: HostId,
    /// Stopping pods count for affinities and ports.
    pub present: i32,
    /// Only the others count for a spread.
    pub active: i32,
}

/// How a node looks to a pod, apart from what runs on it.
#[derive(Clone, Copy)]
pub(super) struct Admission {
    pub is_selected: bool,
    pub is_tolerated: bool,
}

/// The domains of one topology key.
pub(super) struct Topology {
    /// By host. `None` if it lacks the label.
    pub domain: Vec<Option<usize>>,
    pub domains: usize,
}

/// A shape, worked out against the layout.
pub(super) struct Demand {
    /// In thousandths, by place in [`Layout::resources`].
    pub requests: Vec<(usize, i64)>,
    /// By host.
    pub admissions: Rc<Vec<Admission>>,
    pub tolerates_cordon: bool,
    pub rules: Vec<Rule>,
}

struct Cache<K, V>(RefCell<HashMap<K, Rc<V>>>);

impl<K: Hash + Eq, V> Cache<K, V> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> Rc<V>
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        let known = self.0.borrow().get(key).cloned();
        known.unwrap_or_else(|| {
            let made = Rc::new(make());
            self.0.borrow_mut().insert(key.to_owned(), made.clone());
            made
        })
    }
}

pub(crate) struct Layout<'a> {
    pub hosts: &'a [Host],
    pub(super) groups: &'a [Group],
    /// Those with an anti-affinity, which keeps other pods away too.
    pub(super) repelling: Vec<&'a Group>,
    pub(super) namespaces: HashMap<Arc<str>, LabelMap>,
    /// The names of those that any pod asks for.
    pub(super) resources: Vec<&'a str>,
    /// By host, then resource.
    pub(super) free: Vec<i64>,
    /// As `free`, once the expendable pods are preempted.
    pub(super) freeable: Vec<i64>,
    /// By the shape's address, which holds since the groups outlive this.
    demands: Cache<usize, Demand>,
    admissions: Cache<NodeNeeds, Vec<Admission>>,
    reach: Cache<NodeTerms, Vec<bool>>,
    topologies: Cache<String, Topology>,
}

fn clamped(amount: u128) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

impl<'a> Layout<'a> {
    pub fn new(
        hosts: &'a [Host],
        groups: &'a [Group],
        namespaces: HashMap<Arc<str>, LabelMap>,
    ) -> Self {
        let names = groups.iter().flat_map(|group| group.shape.requests.keys());
        let resources = Vec::from_iter(names.map(String::as_str).collect::<BTreeSet<_>>());
        let room =
            |host: &Host, name: &str| host.allocatable.get(name).map_or(0, |it| clamped(*it));
        let free: Vec<_> = (hosts.iter())
            .flat_map(|host| resources.iter().map(move |name| room(host, name)))
            .collect();
        let repels = |group: &&Group| !group.shape.anti_affinity.is_empty();
        let mut layout = Self {
            hosts,
            groups,
            repelling: groups.iter().filter(repels).collect(),
            namespaces,
            resources,
            freeable: free.clone(),
            free,
            demands: Cache::new(),
            admissions: Cache::new(),
            reach: Cache::new(),
            topologies: Cache::new(),
        };
        groups.iter().for_each(|group| layout.take_room(group));
        layout
    }

    fn take_room(&mut self, Group { shape, pods }: &Group) {
        for (resource, amount) in self.requests(shape) {
            for pod in pods {
                let cell = self.cell(pod.host, resource);
                self.free[cell] = self.free[cell].saturating_sub(amount);
                if !shape.is_expendable {
                    self.freeable[cell] = self.freeable[cell].saturating_sub(amount);
                }
            }
        }
    }

    pub(super) fn cell(&self, host: HostId, resource: usize) -> usize {
        host * self.resources.len() + resource
    }

    fn requests(&self, shape: &Shape) -> Vec<(usize, i64)> {
        let place = |name: &str| self.resources.binary_search(&name).ok();
        (shape.requests.iter())
            .filter_map(|(name, amount)| Some((place(name)?, clamped(*amount))))
            .collect()
    }

    pub(super) fn demand(&self, shape: &Arc<Shape>) -> Rc<Demand> {
        let needs = &shape.needs;
        self.demands.get(&Arc::as_ptr(shape).addr(), || {
            let tolerates_cordon = needs.tolerates(&Taint {
                key: CORDON_TAINT.into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
            let admission = |Host { node, labels, .. }: &Host| Admission {
                is_selected: needs.selects(node, labels),
                is_tolerated: (tolerates_cordon || !node.unschedulable)
                    && node.taints.iter().all(|taint| needs.tolerates(taint)),
            };
            Demand {
                requests: self.requests(shape),
                admissions: (self.admissions)
                    .get(needs, || self.hosts.iter().map(admission).collect()),
                tolerates_cordon,
                rules: Rule::all(self, shape),
            }
        })
    }

    /// By host: whether it can mount a volume with these terms.
    pub(super) fn reach(&self, terms: &NodeTerms) -> Rc<Vec<bool>> {
        let matches = |host: &Host| terms.matches(&host.node.name, &host.labels);
        (self.reach).get(terms, || self.hosts.iter().map(matches).collect())
    }

    /// With an empty key, each node is a domain.
    pub(super) fn topology(&self, key: &str) -> Rc<Topology> {
        self.topologies.get(key, || {
            let mut numbers = HashMap::new();
            let number = |host: &'a Host| {
                let value = match key {
                    "" => &*host.node.name,
                    _ => host.labels.get(key)?,
                };
                let next = numbers.len();
                Some(*numbers.entry(value).or_insert(next))
            };
            Topology {
                domain: self.hosts.iter().map(number).collect(),
                domains: numbers.len(),
            }
        })
    }

    /// Whether the pod could make room by preempting a pod that is not expendable.
    pub fn outranks_any(&self, shape: &Shape) -> bool {
        let is_lower = |it: &Group| it.shape.priority < shape.priority && !it.shape.is_expendable;
        shape.may_preempt && self.groups.iter().any(is_lower)
    }
}
