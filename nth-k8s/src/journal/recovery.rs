//! Reads the Nodes' records: at start, and again on each change.

use super::returns::Evidence;
use crate::{
    Error,
    api::Priority,
    lock,
    marks::{Draft, Fact, Reconciler},
    model::Node,
    nodes::wait_for_change,
    record::{DRILL_ID, Record},
};
use jiff::Timestamp;
use nth_core::{Sink, Step, Work};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// How soon a node is looked at again while it holds a drill, or lacks a mark that was refused.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// How often the agent reads its node while work is open, and while finished events stand.
const POLL_WHILE_OPEN: Duration = Duration::from_secs(2);
const POLL_WHILE_MARKED: Duration = Duration::from_secs(10);
/// The longest that a node is left without its marks, however often they are removed or refused.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A storm changes the nodes thousands of times; a short pause takes them in batches.
const BATCH_PAUSE: Duration = Duration::from_millis(250);
const STORM: usize = 200;

pub(super) struct Recovery<'a> {
    reconciler: &'a Reconciler,
    sink: &'a Sink,
    booted_at: Option<Timestamp>,
    keeps_marks: bool,
    /// By UID.
    reviews: HashMap<Arc<str>, Review>,
    /// The nodes that lack marks, or their record.
    behind: Vec<Arc<Node>>,
    /// The index cannot signal all that is waited for.
    must_poll: bool,
}

#[derive(Default)]
struct Review {
    version: u64,
    again_at: Option<Instant>,
    /// How often to read it, without a watch.
    poll: Option<Duration>,
    warnings: Vec<String>,
    /// When its marks were last put back, and how long to leave them before the next time.
    repaired: Option<(Instant, Duration)>,
}

impl<'a> Recovery<'a> {
    pub fn new(
        reconciler: &'a Reconciler,
        sink: &'a Sink,
        booted_at: Option<Timestamp>,
        keeps_marks: bool,
    ) -> Self {
        Self {
            reconciler,
            sink,
            booted_at,
            keeps_marks,
            reviews: HashMap::new(),
            behind: Vec::new(),
            must_poll: false,
        }
    }

    /// Tells the engine of all that is recorded.
    pub async fn load(&mut self) {
        while let Err(error) = self.review_all(true).await {
            // Where there is no node, or it may not be read, the work itself should say so.
            let is_refused = error.code() == Some(403) && self.sink.health().status().errors > 3;
            if is_refused || matches!(error, Error::NoSuchNode(_)) {
                self.sink.recovered().await;
            }
            self.sink.health().failed(&error);
            sleep(Duration::from_secs(1)).await;
        }
        self.sink.recovered().await;
    }

    /// Goes on for good. An agent whose node has no event makes no request.
    pub async fn follow(&mut self) {
        let nodes = &self.reconciler.nodes;
        let mut changes = nodes.changes(Node::RECORDED);
        loop {
            let behind = std::mem::take(&mut self.behind);
            futures::future::join_all(behind.iter().map(|node| self.reconcile(node))).await;
            if !nodes.is_named() {
                // Each look goes through every recorded node, so a storm has fewer.
                let is_storm = self.reviews.len() >= STORM;
                sleep(BATCH_PAUSE * if is_storm { 3 } else { 1 }).await;
                wait_for_change(&mut changes, nodes.next_look(self.must_poll)).await;
            } else if let Some(poll) = self.reviews.values().find_map(|review| review.poll) {
                sleep(poll).await;
            } else {
                self.reconciler.written.notified().await;
                sleep(POLL_WHILE_OPEN).await;
            }
            while let Err(error) = self.review_all(false).await {
                self.sink.health().failed(&error);
                sleep(POLL_WHILE_OPEN).await;
            }
        }
    }

    async fn review_all(&mut self, fresh: bool) -> Result<(), Error> {
        let mut nodes = self.reconciler.nodes.recorded(fresh).await?;
        self.sink.health().succeeded();
        // A Node that was registered again, or whose annotation was refused, carries no record.
        let listed: HashSet<_> = nodes.iter().map(|node| node.machine().clone()).collect();
        let unlisted = lock(&self.reconciler.memory).unlisted(|machine| listed.contains(machine));
        nodes.extend(
            unlisted
                .iter()
                .filter_map(|it| self.reconciler.nodes.indexed_as(it)),
        );
        let mut earlier = std::mem::take(&mut self.reviews);
        for node in nodes {
            let version = lock(&self.reconciler.memory).see(&node).node.version;
            let mut review = earlier.remove(&node.uid).unwrap_or_default();
            if review.version < version || review.again_at.is_some_and(|at| at <= Instant::now()) {
                review.version = version;
                self.review(self.reconciler.draft(&node), &mut review).await;
            }
            self.reviews.insert(node.uid.clone(), review);
        }
        self.must_poll =
            !unlisted.is_empty() || self.reviews.values().any(|it| it.again_at.is_some());
        Ok(())
    }

    async fn review(&mut self, draft: Draft, review: &mut Review) {
        let (node, record) = (&draft.node, &draft.record);
        for warning in record
            .warnings
            .iter()
            .filter(|it| !review.warnings.contains(it))
        {
            tracing::warn!(
                node_name = &*node.name,
                detail = warning,
                "A Node's record is used only in part"
            );
        }
        review.warnings.clone_from(&record.warnings);
        let is_ending = self.tell_engine(node, record).await;

        let evidence = self.evidence(node);
        let entries = || record.events.iter();
        let is_open = entries().any(|entry| !entry.done && !entry.over);
        let is_behind = !self.reconciler.missing(&draft).is_empty()
            || (is_open && draft.is_unwritten)
            || entries().any(|entry| evidence.needs_boot_id(entry));
        // A controller that keeps removing a mark must not start a flood of writes.
        let repaired = review
            .repaired
            .filter(|(at, _)| at.elapsed() < LONGEST_PAUSE * 2);
        if is_behind && !is_ending && repaired.is_none_or(|(at, pause)| at.elapsed() >= pause) {
            let pause = repaired.map_or(BATCH_PAUSE, |(_, pause)| LONGEST_PAUSE.min(pause * 2));
            review.repaired = Some((Instant::now(), pause));
            self.behind.push(node.clone());
        }
        let has_drill = entries().any(|entry| entry.is_drill());
        review.again_at = (is_behind || has_drill).then(|| Instant::now() + LOOK_AGAIN);
        let is_kept =
            entries().any(|it| it.keeps_marks() && self.reconciler.action(&it.event).is_some());
        review.poll = match (is_kept, is_open) {
            (true, true) => Some(POLL_WHILE_OPEN),
            (true, false) => Some(POLL_WHILE_MARKED),
            (false, _) => has_drill.then_some(LOOK_AGAIN),
        };
    }

    /// Passes on what the engine does not know yet. Says whether an event is about to end.
    async fn tell_engine(&self, node: &Arc<Node>, record: &Record) -> bool {
        let (sink, evidence) = (self.sink, self.evidence(node));
        let is_news = |fact| lock(&self.reconciler.memory).see(node).learn(fact);
        let mut is_ending = false;
        for entry in &record.events {
            let event = &entry.event;
            if entry.is_drill() {
                if evidence.is_abandoned(entry) {
                    sink.cancel(&event.instance_id, DRILL_ID, None).await;
                }
                continue;
            }
            if let Some(action) = sink.action(event).filter(|_| self.keeps_marks) {
                self.reconciler.keep_marks_of(event, action);
            }
            let (is_over, is_news) = (
                evidence.is_over(entry, record),
                is_news(Fact::Event(event.id.clone())),
            );
            if is_news {
                let mut resumed = entry.to_core();
                resumed.done |= is_over;
                resumed.notified |= is_over;
                sink.resume(resumed).await;
            }
            // Once the agent runs, metadata says when an event is over.
            if is_over && (is_news || !evidence.is_agent) {
                sink.ignore(&event.instance_id, &event.id).await;
            }
            is_ending |= is_over && !entry.over;
        }
        for cancelled in &record.cancelled {
            // A Node with no instance id must not speak for another Node's instance.
            let indexed = self.reconciler.nodes.indexed_as(&cancelled.instance_id);
            if indexed.is_none_or(|it| it.name == node.name)
                && is_news(Fact::Cancelled(cancelled.id.clone()))
            {
                sink.was_cancelled(&cancelled.instance_id, &cancelled.id)
                    .await;
            }
        }
        is_ending
    }

    async fn reconcile(&self, node: &Arc<Node>) {
        let note_early_reboots = |draft: &mut Draft| {
            let node = draft.node.clone();
            for entry in &mut draft.record.events {
                if self.evidence(&node).needs_boot_id(entry) {
                    entry.boot_id.clone_from(&node.boot_id);
                }
            }
        };
        let written = match self
            .reconciler
            .reconcile(node, Priority::Mark, note_early_reboots)
            .await
        {
            Ok(Some(written)) if !written.restored.is_empty() => written,
            Ok(_) => return,
            Err(error) => return self.sink.health().failed(&error),
        };
        let record = self.reconciler.draft(&written.node).record;
        let holding =
            (record.events.iter()).filter(|it| it.keeps_marks() || it.holds_early_cordon());
        let events: Vec<_> = holding
            .filter_map(|entry| Some((entry.to_core(), self.reconciler.action(&entry.event)?)))
            .collect();
        if let Some(instance_id) = events.first().map(|(it, _)| it.event.instance_id.clone()) {
            let (work, marks) = (Arc::new(Work::new(instance_id, events)), written.restored);
            self.sink
                .report(work.clone(), Step::NodeFound(written.node.info()));
            self.sink.report(work, Step::MarkedAgain { marks });
        }
    }

    fn evidence<'n>(&'n self, node: &'n Node) -> Evidence<'n> {
        Evidence {
            node,
            now: Timestamp::now(),
            booted_at: self.booted_at,
            is_agent: self.reconciler.nodes.is_named(),
            sink: self.sink,
        }
    }
}
