//! The node that a job works on, followed through a new registration and kept marked.

use super::{
    draft::{Draft, Mark},
    reconciler::{Reconciler, Written, is_denial},
    settings::{exclusion, is_powered_off, out_of_service},
};
use crate::{Error, api::Priority, drain::until, lock, model::Node, record::PodTargets};
use jiff::Timestamp;
use nth_core::{Action, Backoff, Job, Step, Work, error_chain};
use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

/// How long a deleted Node has to register again. Kubernetes waits as long before it deletes the pods.
const REGISTERS_WITHIN: Duration = Duration::from_secs(40);
/// With a deadline, pods wait for the cordon for a third of the time left, within these bounds.
/// Admission webhooks can hold one patch for 34 s, and make it conflict again and again.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const MOST_PATIENCE: Duration = Duration::from_secs(36);

pub(crate) struct MarkedNode {
    reconciler: Arc<Reconciler>,
    state: Mutex<State>,
    /// The job's event was recorded on it before the job began.
    pub had_record: bool,
}

struct State {
    node: Arc<Node>,
    /// The revision and the action of the work that it was last marked for.
    marked_for: Option<(u64, Action)>,
    /// The refusals that were reported.
    refused: BTreeSet<String>,
    missing_since: Option<Instant>,
    /// Marks that the drain did not wait for.
    late: Option<AbortOnDropHandle<Result<Option<Written>, Error>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Here,
    /// Its Node was deleted, and may yet be registered again.
    Missing,
    Lost,
}

impl MarkedNode {
    pub fn new(reconciler: Arc<Reconciler>, node: Arc<Node>, had_record: bool) -> Self {
        let state = Mutex::new(State {
            node,
            marked_for: None,
            refused: BTreeSet::new(),
            missing_since: None,
            late: None,
        });
        Self {
            reconciler,
            state,
            had_record,
        }
    }

    pub fn node(&self) -> Arc<Node> {
        lock(&self.state).node.clone()
    }

    pub fn was_marked(&self) -> bool {
        lock(&self.state).marked_for.is_some()
    }

    pub fn is_marked_for(&self, work: &Work) -> bool {
        lock(&self.state).marked_for == Some((work.revision, work.action))
    }

    /// When it was marked for the work: from the record, so that a restart does not begin waits anew.
    pub fn marked_at(&self, work: &Work) -> Option<Timestamp> {
        let id = &work.event()?.id;
        let record = self.reconciler.draft(&self.node()).record;
        record.events.iter().find(|it| it.event.id == *id)?.marked
    }

    /// How often its cordon was removed and put back.
    pub fn recordons(&self) -> u32 {
        let node = self.node();
        lock(&self.reconciler.memory).see(&node).recordons
    }

    /// Whether `current` shows a kubelet at work since the node was marked as powered off.
    pub fn is_powered_on_again(&self, current: &Arc<Node>) -> bool {
        let record = self.reconciler.draft(current).record;
        let mut stops = record.events.iter().filter(|it| is_powered_off(&it.event));
        stops.any(|stop| {
            stop.marked.is_some_and(|marked| {
                stop.boot_id != current.boot_id || current.ready_since > Some(marked)
            })
        })
    }

    /// Records the work's events as marked, and so marks the node. False if the node has gone.
    pub async fn mark(&self, work: &Work, job: &Job) -> Result<bool, Error> {
        self.mark_within(MOST_PATIENCE, work, job).await
    }

    async fn mark_within(&self, most: Duration, work: &Work, job: &Job) -> Result<bool, Error> {
        for (record, action) in &work.events {
            self.reconciler.keep_marks_of(&record.event, *action);
        }
        lock(&self.state).late = None;
        let (reconciler, node, marked_for) = (self.reconciler.clone(), self.node(), work.clone());
        let mut marking = Box::pin(async move {
            let now = Timestamp::now();
            let change = |draft: &mut Draft| draft.note_marked(&marked_for, now);
            reconciler.reconcile(&node, Priority::Mark, change).await
        });
        // Without the cordon, evicted pods may land here again. Go on only if there is a deadline.
        let deadline = work.deadline.filter(|_| work.action == Action::Drain);
        let result = match deadline {
            None => marking.await,
            Some(deadline) => {
                let patience = (until(deadline) / 3).clamp(LEAST_PATIENCE, most);
                timeout(patience, &mut marking).await.unwrap_or_else(|_| {
                    lock(&self.state).late = Some(AbortOnDropHandle::new(tokio::spawn(marking)));
                    Ok(Some(self.uncordoned(Error::Unreachable {
                        call: "patch nodes",
                        source: "it is still being tried, and the pods cannot wait".into(),
                    })))
                })
            }
        };
        let mut written = match result {
            Ok(Some(written)) => written,
            Ok(None) => return Ok(false),
            Err(error) if error.is_server_timeout() => self.uncordoned(error),
            Err(error) => return Err(error),
        };
        let cordon = (written.refused.iter()).position(|(mark, _)| mark == Mark::Cordon.name());
        if let Some(cordon) = cordon.filter(|_| deadline.is_none()) {
            return Err(written.refused.swap_remove(cordon).1);
        }
        self.report(written, job);
        let earlier = lock(&self.state)
            .marked_for
            .replace((work.revision, work.action));
        if earlier.is_none_or(|(_, action)| action != work.action) {
            job.report(Step::Marked(work.action));
        }
        Ok(true)
    }

    fn uncordoned(&self, error: Error) -> Written {
        Written {
            node: self.node(),
            restored: Vec::new(),
            refused: vec![(Mark::Cordon.name().into(), error)],
        }
    }

    /// Gives marks that are late one more patch's time, so that the empty node stays empty.
    pub async fn await_late_marks(&self, work: &Work) {
        let late = lock(&self.state).late.take();
        if let Some((late, deadline)) = late.zip(work.deadline) {
            let _ = timeout(MOST_PATIENCE.min(until(deadline)), late).await;
        }
    }

    /// Adds the out-of-service taint. A refusal is reported, and is no error.
    pub async fn take_out_of_service(&self, job: &Job) -> Result<(), Error> {
        let (node, taint) = (self.node(), out_of_service());
        let record = self.reconciler.draft(&node).record;
        if record.events.iter().any(|it| it.event.keeps_running) {
            job.report(Step::Note(
                "Leaving out the out-of-service taint: the instance may still write to its volumes"
                    .into(),
            ));
            return Ok(());
        }
        self.add(&taint, job).await
    }

    pub fn is_to_be_excluded(&self) -> bool {
        self.reconciler.settings.exclude_from_load_balancers
    }

    /// Adds the label that takes it out of load balancers.
    pub async fn exclude(&self, job: &Job) {
        let label = exclusion();
        self.through_outages(|| self.add(&label, job)).await;
    }

    /// What an earlier process saved with [`MarkedNode::save_pod_targets`].
    pub fn pod_targets(&self) -> PodTargets {
        let record = self.reconciler.draft(&self.node()).record;
        let open = record.events.into_iter().filter(|entry| entry.is_open());
        open.flat_map(|entry| entry.targets).collect()
    }

    pub async fn save_pod_targets(&self, targets: &PodTargets) {
        let note = |draft: &mut Draft| {
            for entry in draft.record.events.iter_mut().filter(|it| it.is_open()) {
                entry.targets.clone_from(targets);
            }
        };
        let save = || async {
            let written = self
                .reconciler
                .edit(&self.node(), Priority::Mark, note)
                .await;
            written.map(drop)
        };
        self.through_outages(save).await;
    }

    async fn through_outages<F: Future<Output = Result<(), Error>>>(&self, write: impl Fn() -> F) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        while let Err(error) = write().await {
            self.reconciler.nodes.cluster.note_failure(&error);
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    async fn add(&self, mark: &Mark, job: &Job) -> Result<(), Error> {
        let (node, add) = (self.node(), |draft: &mut Draft| draft.add(mark, false));
        match self.reconciler.edit(&node, Priority::Mark, add).await {
            Ok(Some(written)) => self.report(written, job),
            Ok(None) => {}
            Err(error) if is_denial(&error) => job.report(Step::MarkRefused {
                mark: mark.name().to_owned(),
                reason: error_chain(&error),
            }),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Reads the node again, and puts back any marks that it lacks.
    pub async fn check(
        &self,
        work: &Work,
        job: &Job,
        trust_index: bool,
    ) -> Result<Presence, Error> {
        let (known, nodes) = (self.node(), &self.reconciler.nodes);
        let current = match nodes.watched(&known) {
            Some(current) if trust_index => Some(current),
            _ => nodes.get(&known.name, Priority::Mark).await?,
        };
        let Some(current) = current else {
            let since = *lock(&self.state)
                .missing_since
                .get_or_insert_with(Instant::now);
            let is_past = work.deadline.is_some_and(|time| time < Timestamp::now());
            let is_lost = is_past || since.elapsed() >= REGISTERS_WITHIN;
            return Ok(if is_lost {
                Presence::Lost
            } else {
                Presence::Missing
            });
        };
        if !current.is_same_machine(&known) {
            return Ok(Presence::Lost);
        }
        let mut draft = self.reconciler.draft(&current);
        {
            let mut state = lock(&self.state);
            (state.node, state.missing_since) = (draft.node.clone(), None);
        }
        if current.uid != known.uid {
            job.report(Step::NodeFound(current.info()));
            job.report(Step::Note(
                "The Node was registered again; the drain goes on".into(),
            ));
        }
        draft.note_marked(work, Timestamp::now());
        let is_under_way = (lock(&self.state).late.as_ref()).is_some_and(|it| !it.is_finished());
        if !is_under_way && !self.reconciler.missing(&draft).is_empty() {
            // The drain stands still meanwhile.
            self.mark_within(LEAST_PATIENCE, work, job).await?;
        }
        Ok(Presence::Here)
    }

    /// Waits until a Node that was deleted is back, or lost.
    pub async fn await_registration(&self, work: &Work, job: &Job) -> Result<(), Error> {
        while self.check(work, job, false).await? == Presence::Missing {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    fn report(&self, written: Written, job: &Job) {
        let mut state = lock(&self.state);
        state.node = written.node;
        if !written.restored.is_empty() {
            job.report(Step::MarkedAgain {
                marks: written.restored,
            });
        }
        for (mark, error) in written.refused {
            if state.refused.insert(mark.clone()) {
                let reason = error_chain(&error);
                job.report(Step::MarkRefused { mark, reason });
            }
        }
    }
}
