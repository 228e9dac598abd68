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

/// The nodes of up to this many replicas are read one by one.
const FEW: usize = 3;
const INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// For a node that has lost power, since it may return.
const DEAD_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
/// After a failure, and between lists.
const PAUSE: SignedDuration = SignedDuration::from_secs(4);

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
    pub async fn take(self, cluster: &Cluster) -> Sight {
        let priority = Priority::Routine;
        let nodes = match &self {
            Self::Node(name) => get_node(cluster, name, priority).await.map(Vec::from_iter),
            Self::Cordoned => {
                let list = list_cordoned_nodes();
                cluster
                    .list_cached(&list, priority)
                    .await
                    .map(|it| it.items)
            }
        };
        Sight { look: self, nodes }
    }
}

#[derive(Default)]
pub(super) struct Neighbours {
    /// Only an agent has one. The queue processor hears of every node's deadline.
    pub own_node: Option<String>,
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
    /// The nodes on which a workload's report turns.
    fn of<'a>(&self, workload: &'a Readiness) -> Vec<&'a Arc<str>> {
        let Some(own_node) = &self.own_node else {
            return Vec::new();
        };
        let mut nodes = Vec::from_iter(workload.ready_nodes().filter(|it| ***it != **own_node));
        if nodes.len() > FEW {
            nodes.retain(|node| self.deadlines.contains_key(*node));
            nodes.truncate(FEW);
        }
        nodes
    }

    /// Whether the workload's nodes have been read since `time`. If not, they are read next.
    pub fn confirm(&mut self, workload: &Readiness, time: Timestamp) -> bool {
        let mut stale = self.of(workload);
        stale.retain(|node| self.checked.get(*node).is_none_or(|at| *at < time));
        self.awaited.extend(stale.iter().copied().cloned());
        stale.is_empty()
    }

    /// The look that is due. Pass what it finds to [`Neighbours::hear`].
    pub fn next_look<'a>(
        &mut self,
        workloads: impl Iterator<Item = &'a Readiness>,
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
            let stale = || workloads.flat_map(|it| self.of(it)).find(is_stale);
            Look::Node(self.awaited.first().or_else(stale)?.clone())
        };
        self.asked = Some(now);
        Some(look)
    }

    pub fn is_looking(&self) -> bool {
        self.asked.is_some()
    }

    /// Returns the node, if it had a deadline and is back in service.
    pub fn hear(&mut self, Sight { look, nodes }: Sight) -> Option<Arc<str>> {
        let asked = self.asked.take()?;
        if nodes.as_ref().is_err_and(Error::is_transient) {
            self.failed = Some(asked);
            return None;
        }
        let others = nodes.iter().flatten();
        for node in others.filter(|it| Some(&*it.name) != self.own_node.as_deref()) {
            let deadline = Record::of(node).power_off();
            (self.deadlines).extend(deadline.map(|at| (node.name.clone(), at)));
        }
        let Look::Node(name) = look else {
            return None;
        };
        self.awaited.remove(&name);
        self.checked.insert(name.clone(), asked);
        let Some(node) = nodes.ok()?.pop() else {
            // Services drop the pods of a Node that is deleted.
            let deadline = self.deadlines.entry(name).or_insert(asked);
            *deadline = asked.min(*deadline);
            return None;
        };
        let is_in_service = Record::of(&node).power_off().is_none();
        (is_in_service && self.deadlines.remove(&name).is_some()).then_some(name)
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

    /// An agent's on node `a`, and a workload with a ready pod on each of these nodes.
    fn scene(nodes: &[&str]) -> (Neighbours, Readiness) {
        let pod = |node: &&str| {
            Arc::new(Pod {
                uid: (*node).into(),
                node: (*node).into(),
                ready: true,
                ..Pod::default()
            })
        };
        let mut workload = Readiness::default();
        workload.see(&Vec::from_iter(nodes.iter().map(pod)), at(100), false);
        let own_node = Some("a".into());
        let neighbours = Neighbours {
            own_node,
            ..Neighbours::default()
        };
        (neighbours, workload)
    }

    /// Answers the look that is due with that HTTP status, and returns whether there was one.
    fn answer(neighbours: &mut Neighbours, workload: &Readiness, now: i64, code: u16) -> bool {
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
        let (mut neighbours, web) = scene(&["a", "b"]);
        let looks = [100, 101, 159, 160].map(|now| answer(&mut neighbours, &web, now, 200));
        assert_eq!(looks, [true, false, false, true]);
        assert!(!neighbours.confirm(&web, at(161)));
        assert!(answer(&mut neighbours, &web, 161, 200));
        assert!(neighbours.confirm(&web, at(161)));
    }

    #[test]
    fn a_read_is_repeated_after_an_outage_and_not_after_a_refusal() {
        let (mut neighbours, web) = scene(&["b"]);
        assert!(answer(&mut neighbours, &web, 100, 503));
        assert!(!neighbours.confirm(&web, at(100)));
        assert!(!answer(&mut neighbours, &web, 103, 403));
        assert!(answer(&mut neighbours, &web, 104, 403));
        assert!(neighbours.confirm(&web, at(100)));
    }

    #[test]
    fn the_nodes_of_many_replicas_are_read_only_before_the_own_node_goes() {
        let (mut neighbours, web) = scene(&["b", "c", "d", "e"]);
        assert!(neighbours.confirm(&web, at(100)));
        let mut look = |is_going| neighbours.next_look([&web].into_iter(), is_going, at(100));
        assert_eq!([look(false), look(true)], [None, Some(Look::Cordoned)]);
    }
}
