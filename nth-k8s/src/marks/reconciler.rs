//! Makes a Node match its record, against other writers and admission policies.

use super::{
    draft::{Draft, Mark},
    memory::Memory,
    settings::{MarkSettings, exclusion},
};
use crate::{
    Error, Nodes,
    api::Priority,
    lock,
    model::Node,
    record::{Record, STATE_ANNOTATION},
};
use nth_core::{Action, Backoff, InterruptionEvent, Kind};
use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::sync::Notify;

const CONFLICT_RETRIES: u32 = 12;

/// The one writer of marks and records.
pub(crate) struct Reconciler {
    pub nodes: Nodes,
    pub settings: MarkSettings,
    /// A drain puts the exclusion label on when that is safe, and not with the cordon.
    pub defers_exclusion: AtomicBool,
    pub memory: Mutex<Memory>,
    /// Signals each write.
    pub written: Notify,
    /// By monitor and kind. The marks of other events are other processes' to keep.
    actions: Mutex<BTreeMap<(String, Kind), Action>>,
}

/// What came of a write.
pub(crate) struct Written {
    pub node: Arc<Node>,
    /// The marks that someone had removed.
    pub restored: Vec<String>,
    /// The marks, or the annotation, that a policy refused.
    pub refused: Vec<(String, Error)>,
}

/// A policy's or a webhook's "no", or the failure of a webhook that must be asked.
pub(super) fn is_denial(error: &Error) -> bool {
    match error {
        Error::Refused {
            code: 500, message, ..
        } => message.contains("webhook"),
        other => matches!(other.code(), Some(400 | 403 | 422)),
    }
}

impl Reconciler {
    pub fn new(nodes: Nodes, settings: MarkSettings) -> Self {
        Self {
            nodes,
            settings,
            defers_exclusion: AtomicBool::new(false),
            memory: Mutex::default(),
            written: Notify::new(),
            actions: Mutex::default(),
        }
    }

    /// From now on, recorded events like this one call for the marks of this action.
    pub fn keep_marks_of(&self, event: &InterruptionEvent, action: Action) {
        lock(&self.actions).insert((event.monitor.clone(), event.kind), action);
    }

    pub fn action(&self, event: &InterruptionEvent) -> Option<Action> {
        let key = (event.monitor.clone(), event.kind);
        lock(&self.actions).get(&key).copied()
    }

    /// The latest copy of the node, with its record, as the start of a change.
    pub fn draft(&self, node: &Arc<Node>) -> Draft {
        let (node, unwritten) = match lock(&self.memory).see(node) {
            known if known.node.uid == node.uid => (known.node.clone(), known.unwritten.clone()),
            _ => (node.clone(), None),
        };
        let is_unwritten = unwritten.is_some();
        // A kubelet can write its own Node's annotations, so a record speaks only for that node.
        let record = unwritten
            .unwrap_or_else(|| Record::read(&node, |event| self.nodes.is_node_of(&node, event)));
        Draft::new(node, record, is_unwritten)
    }

    /// The marks that the record calls for and the node lacks, the cordon first.
    pub fn missing(&self, draft: &Draft) -> Vec<Mark> {
        let holding = draft.record.events.iter().filter(|it| it.keeps_marks());
        let events: Vec<_> = holding
            .filter_map(|entry| Some((entry, self.action(&entry.event)?)))
            .collect();
        let excludes = match self.defers_exclusion.load(Ordering::Relaxed) {
            true => draft.record.labels.contains(exclusion().name()),
            false => self.settings.exclude_from_load_balancers,
        };
        let (on_node, by_other) = (self.nodes.is_named(), draft.is_cordoned_by_other());
        let mut marks = self.settings.wanted(&events, on_node, by_other, excludes);
        let mut queued = (draft.record.events.iter()).filter(|it| it.holds_early_cordon());
        if !marks.contains(&Mark::Cordon)
            && queued.any(|entry| self.action(&entry.event) >= Some(Action::Cordon))
        {
            marks.insert(0, Mark::Cordon);
        }
        marks.retain(|mark| !draft.has(mark));
        marks
    }

    /// Changes the record and adds the marks that it then calls for, in one patch unless a policy
    /// refuses that. `None` if the node has gone.
    pub async fn reconcile(
        &self,
        node: &Arc<Node>,
        priority: Priority,
        change: impl Fn(&mut Draft),
    ) -> Result<Option<Written>, Error> {
        let add = |draft: &mut Draft, only: Option<&Mark>| {
            let was_due = self.missing(draft).contains(&Mark::Cordon);
            change(draft);
            for mark in self.missing(draft) {
                if only.is_none_or(|only| only.name() == mark.name()) {
                    draft.add(&mark, was_due && mark == Mark::Cordon);
                }
            }
        };
        let mut whole = |draft: &mut Draft| add(draft, None);
        match self.write(node, priority, true, &mut whole).await {
            Err(error) if is_denial(&error) => {}
            other => return other,
        }
        let mut draft = self.draft(node);
        change(&mut draft);
        let mut all = Written {
            node: node.clone(),
            restored: Vec::new(),
            refused: Vec::new(),
        };
        for mark in self.missing(&draft) {
            match self
                .edit(node, priority, |draft| add(draft, Some(&mark)))
                .await
            {
                Ok(None) => return Ok(None),
                Ok(Some(written)) => {
                    all.node = written.node;
                    all.restored.extend(written.restored);
                    all.refused.extend(written.refused);
                }
                Err(error) if is_denial(&error) => all.refused.push((mark.name().into(), error)),
                Err(error) => return Err(error),
            }
        }
        Ok(Some(all))
    }

    /// Applies the change; if a policy refuses the record, then to the marks and to memory alone.
    /// `None` if the node has gone.
    pub async fn edit(
        &self,
        node: &Arc<Node>,
        priority: Priority,
        mut change: impl FnMut(&mut Draft),
    ) -> Result<Option<Written>, Error> {
        match self.write(node, priority, true, &mut change).await {
            Err(error) if is_denial(&error) => {
                let mut written = self.write(node, priority, false, &mut change).await?;
                if let Some(written) = &mut written {
                    written.refused.push((STATE_ANNOTATION.into(), error));
                }
                Ok(written)
            }
            other => other,
        }
    }

    /// Applies the change to the node's current state. `node` may be out of date.
    pub async fn write(
        &self,
        node: &Arc<Node>,
        priority: Priority,
        with_record: bool,
        change: &mut impl FnMut(&mut Draft),
    ) -> Result<Option<Written>, Error> {
        let (mut node, mut is_fresh) = (self.nodes.latest(node.clone()), false);
        let mut backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(200));
        loop {
            let mut draft = self.draft(&node);
            let before = draft.facts();
            change(&mut draft);
            // Before the patch, so that the journal cannot take our own events for news.
            for fact in draft.facts().into_iter().filter(|it| !before.contains(it)) {
                lock(&self.memory).see(&node).learn(fact);
            }
            let patched = match draft.patch(with_record) {
                None if is_fresh => Some(draft.node.clone()),
                // An old copy can show marks that are no longer there.
                None => None,
                Some(patch) => match self.nodes.patch(&draft.node, &patch, priority).await {
                    Ok(None) => return Ok(None),
                    Err(error)
                        if error.code() == Some(409) && backoff.failures() < CONFLICT_RETRIES =>
                    {
                        tokio::time::sleep(backoff.next_delay()).await;
                        None
                    }
                    other => other?,
                },
            };
            if let Some(node) = patched {
                return Ok(Some(self.remember(node, draft, with_record)));
            }
            match self.nodes.get(&node.name, priority).await? {
                // The name may have passed to another instance's node.
                Some(current) if current.is_same_machine(&node) => {
                    (node, is_fresh) = (current, true)
                }
                _ => return Ok(None),
            }
        }
    }

    fn remember(&self, node: Arc<Node>, draft: Draft, with_record: bool) -> Written {
        let mut memory = lock(&self.memory);
        let known = memory.see(&node);
        known.recordons += u32::from(draft.restored.iter().any(|it| it == Mark::Cordon.name()));
        known.unwritten = None;
        if !with_record && draft.record.text().is_some() {
            known.unwritten = Some(draft.record);
        }
        self.written.notify_one();
        Written {
            node,
            restored: draft.restored,
            refused: Vec::new(),
        }
    }
}
