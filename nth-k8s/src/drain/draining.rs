//! The nodes that are being drained, so that paced pods take their turns by deadline.

use super::planner::DrainingNode;
use crate::{
    Cluster,
    api::{Priority, list_cordoned_nodes},
    lock,
    model::Node,
    record::Record,
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::sleep;

const QUICKEST_POLL: Duration = Duration::from_secs(1);
/// In a mass reclaim every agent lists every cordoned node, so a long list is read less often.
const PAUSE_PER_NODE: Duration = Duration::from_millis(30);

type ByName = HashMap<Arc<str>, DrainingNode>;

#[derive(Default)]
pub(super) struct Draining {
    ours: Mutex<ByName>,
    /// Other agents', by their records. `None` until they have been asked for.
    others: Mutex<Option<ByName>>,
}

impl Draining {
    pub fn set(&self, name: &Arc<str>, node: DrainingNode) {
        lock(&self.ours).insert(name.clone(), node);
    }

    pub fn remove(&self, name: &str) {
        lock(&self.ours).remove(name);
    }

    pub fn knows_others(&self) -> bool {
        lock(&self.others).is_some()
    }

    /// Those of the named nodes that are being drained.
    pub fn among<'a>(&self, names: impl Iterator<Item = &'a Arc<str>>) -> ByName {
        let (ours, others) = (lock(&self.ours), lock(&self.others));
        names
            .filter_map(|name| {
                Some((
                    name.clone(),
                    *ours
                        .get(name)
                        .or(others.as_ref().and_then(|it| it.get(name)))?,
                ))
            })
            .collect()
    }
}

/// Keeps an agent informed of the other agents' drains, for as long as it runs.
pub(super) async fn follow_others(cluster: Cluster, draining: Arc<Draining>) {
    let list = list_cordoned_nodes();
    let others = &draining.others;
    *lock(others) = None;
    let mut listed = 0;
    loop {
        match cluster.list_cached::<Node>(&list, Priority::Mark).await {
            Ok(nodes) => {
                listed = u32::try_from(nodes.items.len()).unwrap_or(u32::MAX);
                let drain = |node: &Arc<Node>| Some((node.name.clone(), recorded_drain(node)?));
                *lock(others) = Some(nodes.items.iter().filter_map(drain).collect());
            }
            Err(error) => {
                cluster.note_failure(&error);
                lock(others).get_or_insert_default();
            }
        }
        sleep(QUICKEST_POLL.max(PAUSE_PER_NODE * listed)).await;
    }
}

fn recorded_drain(node: &Node) -> Option<DrainingNode> {
    let record = Record::of(node);
    let open = || (record.events.iter()).filter(|entry| entry.is_open());
    Some(DrainingNode {
        since: open().filter_map(|entry| entry.marked).min()?,
        deadline: open().filter_map(|entry| entry.event.deadline).min(),
    })
}
