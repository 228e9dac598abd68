//! What an agent knows of the other replicas' nodes. Pods look ready after their node has lost power.

use super::readiness::Readiness;
use crate::{
    Cluster, Error,
    api::{Priority, list_cordoned_nodes},
    model::Node,
    nodes::get_node,
    record::Record,
};
use jiff::{SignedDuration, Timestamp};
use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

/// A workload that rests on up to this many other nodes has them read one by one.
const FEW: usize = 3;
/// For a workload whose pods keep moving.
const MOST_SUPPORTS: usize = 12;
const INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// For a node that has lost power, since it may return.
const DEAD_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
/// After a failure, and between lists.
const PAUSE: SignedDuration = SignedDuration::from_secs(4);

/// The other nodes on which a workload has rested, while they were few.
#[derive(Default)]
pub(super) struct Supports(BTreeSet<Arc<str>>);

impl Supports {
    pub fn note(&mut self, workload: &Readiness, own_node: &str) {
        let nodes = BTreeSet::from_iter(workload.ready_nodes().filter(|it| ***it != *own_node));
        if nodes.len() <= FEW && self.0.len() < MOST_SUPPORTS {
            self.0.extend(nodes.into_iter().cloned());
        }
    }
}

/// What to read.
#[derive(Debug, PartialEq)]
pub(super) enum Look {
    Node(Arc<str>),
    /// In a mass reclaim this list is long, so it is read only when the own node is about to go.
    Cordoned,
}

/// The nodes that a look has found.
pub(super) struct Sight {
    look: Look,
    nodes: Result<Vec<Arc<Node>>, Error>,
}

impl Look {
    pub async fn take(self, cluster: &Cluster, own_node: &str) -> Sight {
        let priority = Priority::Routine;
        let nodes = match &self {
            Self::Node(name) => get_node(cluster, name, priority).await.map(Vec::from_iter),
            Self::Cordoned => {
                let listed = cluster
                    .list_cached::<Node>(&list_cordoned_nodes(), priority)
                    .await;
                listed.map(|it| {
                    it.items
                        .into_iter()
                        .filter(|it| *it.name != *own_node)
                        .collect()
                })
            }
        };
        Sight { look: self, nodes }
    }
}

#[derive(Default)]
pub(super) struct Neighbours {
    /// When each loses power, by name.
    pub deadlines: HashMap<Arc<str>, Timestamp>,
    /// When each was last asked for, and answered.
    checked: HashMap<Arc<str>, Timestamp>,
    /// Those that a final report waits for.
    awaited: BTreeSet<Arc<str>>,
    /// When the look that is under way began.
    asked: Option<Timestamp>,
    listed: Option<Timestamp>,
    failed: Option<Timestamp>,
}

impl Neighbours {
    /// Whether those nodes have been read since `time`. If not, they are read next.
    pub fn confirm(&mut self, supports: &Supports, time: Timestamp) -> bool {
        let is_stale = |node: &&Arc<str>| self.checked.get(*node).is_none_or(|at| *at < time);
        let stale = Vec::from_iter(supports.0.iter().filter(is_stale));
        self.awaited.extend(stale.iter().copied().cloned());
        stale.is_empty()
    }

    /// The look that is due. Pass what it finds to [`Neighbours::hear`].
    pub fn next_look<'a>(
        &mut self,
        supports: impl Iterator<Item = &'a Supports>,
        is_going: bool,
        now: Timestamp,
    ) -> Option<Look> {
        let is_due =
            |last: Option<Timestamp>, pause| last.is_none_or(|at| now.duration_since(at) >= pause);
        if self.is_looking() || !is_due(self.failed, PAUSE) {
            return None;
        }
        let is_stale = |node: &&Arc<str>| {
            let is_dead = self.deadlines.get(*node).is_some_and(|at| *at <= now);
            let pause = if is_dead { DEAD_INTERVAL } else { INTERVAL };
            is_due(self.checked.get(*node).copied(), pause)
        };
        let look = if is_going && is_due(self.listed, PAUSE) {
            self.listed = Some(now);
            Look::Cordoned
        } else {
            let stale = || supports.flat_map(|it| &it.0).find(is_stale);
            Look::Node(self.awaited.first().or_else(stale)?.clone())
        };
        self.asked = Some(now);
        Some(look)
    }

    pub fn is_looking(&self) -> bool {
        self.asked.is_some()
    }

    /// If a node is back in service, returns it and when it was last seen with its deadline.
    pub fn hear(&mut self, Sight { look, nodes }: Sight) -> Option<(Arc<str>, Timestamp)> {
        let asked = self.asked.take()?;
        if nodes.as_ref().is_err_and(Error::is_transient) {
            self.failed = Some(asked);
            return None;
        }
        for node in nodes.iter().flatten() {
            let deadline = Record::of(node).power_off();
            (self.deadlines).extend(deadline.map(|at| (node.name.clone(), at)));
        }
        let Look::Node(name) = look else {
            return None;
        };
        self.awaited.remove(&name);
        let before = self.checked.insert(name.clone(), asked);
        let Some(node) = nodes.ok()?.pop() else {
            // Services drop the pods of a Node that is deleted.
            let deadline = self.deadlines.entry(name).or_insert(asked);
            *deadline = asked.min(*deadline);
            return None;
        };
        if Record::of(&node).power_off().is_some() {
            return None;
        }
        let deadline = self.deadlines.remove(&name)?;
        Some((name, before.unwrap_or(deadline)))
    }

    pub fn forget(&mut self) {
        self.deadlines.clear();
        self.checked.clear();
        self.awaited.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Pod;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// For an agent on node `a`. At each look, the workload has a ready pod on each of those nodes.
    fn supports(looks: &[&str]) -> Supports {
        let pod = |(index, node): (usize, char)| {
            Arc::new(Pod {
                uid: format!("{index}-{node}").into(),
                node: node.to_string().into(),
                ready: true,
                ..Pod::default()
            })
        };
        let (mut workload, mut supports) = (Readiness::default(), Supports::default());
        for nodes in looks {
            workload.see(
                &Vec::from_iter(nodes.char_indices().map(pod)),
                at(100),
                false,
            );
            supports.note(&workload, "a");
        }
        supports
    }

    /// Answers the look that is due with that HTTP status, and returns whether there was one.
    fn answer(neighbours: &mut Neighbours, workload: &Supports, now: i64, code: u16) -> bool {
        let nodes = match code {
            200 => Ok(vec![Arc::default()]),
            _ => Err(Error::Refused {
                call: "get nodes",
                code,
                message: String::new(),
                cause: None,
            }),
        };
        let look = neighbours.next_look([workload].into_iter(), false, at(now));
        (look.map(|look| neighbours.hear(Sight { look, nodes }))).is_some()
    }

    #[test]
    fn a_node_is_read_at_first_each_minute_and_for_the_final_report() {
        let (mut neighbours, web) = (Neighbours::default(), supports(&["ab"]));
        let looks = [100, 101, 159, 160].map(|now| answer(&mut neighbours, &web, now, 200));
        assert_eq!(looks, [true, false, false, true]);
        assert!(!neighbours.confirm(&web, at(161)));
        assert!(answer(&mut neighbours, &web, 161, 200));
        assert!(neighbours.confirm(&web, at(161)));
    }

    #[test]
    fn a_read_is_repeated_after_an_outage_and_not_after_a_refusal() {
        let (mut neighbours, web) = (Neighbours::default(), supports(&["b"]));
        assert!(answer(&mut neighbours, &web, 100, 503));
        assert!(!neighbours.confirm(&web, at(100)));
        assert!(!answer(&mut neighbours, &web, 103, 403));
        assert!(answer(&mut neighbours, &web, 104, 403));
        assert!(neighbours.confirm(&web, at(100)));
    }

    #[test]
    fn a_node_stays_a_support_when_its_pods_are_joined_or_gone() {
        for (looks, expected) in [(["abbbb", "bcdef"], "b"), (["ab", "c"], "bc")] {
            assert_eq!(Vec::from_iter(supports(&looks).0).concat(), expected);
        }
    }

    #[test]
    fn many_nodes_are_read_only_before_the_own_node_goes() {
        let (mut neighbours, web) = (Neighbours::default(), supports(&["bcde"]));
        assert!(neighbours.confirm(&web, at(100)));
        let mut look = |is_going| neighbours.next_look([&web].into_iter(), is_going, at(100));
        assert_eq!([look(false), look(true)], [None, Some(Look::Cordoned)]);
    }
}
