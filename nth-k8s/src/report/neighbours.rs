//! What an agent knows of the other nodes' deadlines. Their pods look ready after they have lost power.

use crate::{
    Cluster, Error,
    api::{Priority, list_cordoned_nodes},
    model::Node,
    record::Record,
};
use jiff::Timestamp;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::Instant;

/// In a mass reclaim the list is long, and every agent reads it.
const INTERVAL: Duration = Duration::from_secs(60);
const SHORT_INTERVAL: Duration = Duration::from_secs(4);

/// By the node's name.
pub(super) type Deadlines = HashMap<Arc<str>, Timestamp>;

#[derive(Default)]
pub(super) struct Neighbours {
    pub deadlines: Deadlines,
    asked: Option<Instant>,
    is_asking: bool,
    /// The last list was lost to an outage.
    has_missed: bool,
}

impl Neighbours {
    pub async fn read(cluster: &Cluster, own_node: &str) -> Result<Deadlines, Error> {
        let list = list_cordoned_nodes();
        let nodes = cluster
            .list_cached::<Node>(&list, Priority::Routine)
            .await?
            .items;
        let doomed = |node: &Arc<Node>| Some((node.name.clone(), Record::of(node).power_off()?));
        let others = nodes.iter().filter(|node| *node.name != *own_node);
        Ok(others.filter_map(doomed).collect())
    }

    /// Whether to read them now. If so, pass the answer to [`Neighbours::hear`].
    pub fn take_turn(&mut self, matters: bool, is_going: bool) -> bool {
        self.has_missed &= matters;
        let pause = if is_going || self.has_missed {
            SHORT_INTERVAL
        } else {
            INTERVAL
        };
        if !matters || self.is_asking || self.asked.is_some_and(|at| at.elapsed() < pause) {
            return false;
        }
        (self.asked, self.is_asking) = (Some(Instant::now()), true);
        true
    }

    pub fn hear(&mut self, answer: Result<Deadlines, Error>) {
        self.is_asking = false;
        self.has_missed = answer.as_ref().is_err_and(Error::is_transient);
        self.deadlines.extend(answer.unwrap_or_default());
    }

    /// Until they are known, a workload may only look whole.
    pub fn are_awaited(&self) -> bool {
        self.is_asking || self.has_missed
    }

    pub fn forget(&mut self) {
        self.deadlines.clear();
        self.asked = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::time::advance;

    fn refused(code: u16) -> Result<Deadlines, Error> {
        Err(Error::Refused {
            call: "list nodes",
            code,
            message: String::new(),
            cause: None,
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_is_lost_to_an_outage_is_awaited_and_read_again_soon() {
        let mut neighbours = Neighbours::default();
        assert!(neighbours.take_turn(true, false));
        neighbours.hear(refused(503));
        assert!(neighbours.are_awaited() && !neighbours.take_turn(true, false));

        advance(SHORT_INTERVAL).await;
        assert!(neighbours.take_turn(true, false));
        neighbours.hear(Ok(Deadlines::new()));
        advance(SHORT_INTERVAL).await;
        assert!(!neighbours.are_awaited() && !neighbours.take_turn(true, false));
    }

    #[tokio::test]
    async fn a_list_that_is_forbidden_or_no_longer_matters_holds_up_no_report() {
        for (code, matters) in [(403, true), (503, false)] {
            let mut neighbours = Neighbours::default();
            assert!(neighbours.take_turn(true, false));
            neighbours.hear(refused(code));
            assert!(!neighbours.take_turn(matters, false) && !neighbours.are_awaited());
        }
    }

    #[tokio::test]
    async fn what_is_forgotten_is_read_again_at_once() {
        let mut neighbours = Neighbours::default();
        assert!(neighbours.take_turn(true, false));
        neighbours.hear(Ok(Deadlines::new()));
        neighbours.forget();
        assert!(neighbours.take_turn(true, false));
    }
}
