//! Runs one check for each pod, and answers its callers in time however long that takes.

use super::{
    Guard, Review,
    verdict::{Reason, Verdict},
};
use crate::{api::Key, lock};
use nth_core::{CancellationToken, error_chain};
use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

/// A slower check goes on after a 429, since a timeout would let the eviction through.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// Behind so many others a check will be slow, and its caller would only keep the API server waiting.
const BACKLOG: usize = 32;
/// Enough for a check that needs no request.
const ANSWER_IN_BACKLOG: Duration = Duration::from_millis(20);
/// A caller that was told to wait for a check must find its result, however seldom it asks.
const UNDELIVERED_KEPT: Duration = Duration::from_mins(15);
/// So that a caller whom a budget keeps refusing costs one check and one Event a minute.
const RESULT_KEPT: Duration = Duration::from_mins(1);
const MOST_CHECKS: usize = 10_000;

/// Those that are under way, and the results that are kept.
#[derive(Default)]
pub(super) struct Checks {
    by_pod: Mutex<HashMap<Key, Check>>,
    running: AtomicUsize,
}

#[derive(Clone)]
struct Check {
    result: watch::Receiver<Option<Verdict>>,
    answer_by: Instant,
    /// A caller has had the result.
    delivered: CancellationToken,
}

impl Guard {
    pub(super) async fn check(self: &Arc<Self>, review: &Review) -> Verdict {
        let mut check = {
            let mut checks = lock(&self.checks.by_pod);
            if checks.len() >= MOST_CHECKS && !checks.contains_key(&review.pod) {
                return Reason::Error.because("too many pods are being checked");
            }
            let check = checks.entry(review.pod.clone());
            check.or_insert_with(|| self.start_check(review)).clone()
        };
        match timeout_at(check.answer_by, check.result.wait_for(Option::is_some)).await {
            Ok(verdict) => {
                check.delivered.cancel();
                (verdict.ok().and_then(|it| it.clone()))
                    .unwrap_or_else(|| Reason::Error.because("its check has failed"))
            }
            Err(_) => {
                Reason::Checking.because("nth is checking whether it can replace this pod first")
            }
        }
    }

    fn start_check(self: &Arc<Self>, review: &Review) -> Check {
        let patience = match self.checks.running.fetch_add(1, Ordering::Relaxed) {
            ..BACKLOG => ANSWER_WITHIN,
            _ => ANSWER_IN_BACKLOG,
        };
        let (sender, result) = watch::channel(None);
        let check = Check {
            result,
            answer_by: Instant::now() + patience,
            delivered: CancellationToken::new(),
        };
        tokio::spawn(
            self.clone()
                .run_check(review.clone(), sender, check.delivered.clone()),
        );
        check
    }

    async fn run_check(
        self: Arc<Self>,
        review: Review,
        result: watch::Sender<Option<Verdict>>,
        delivered: CancellationToken,
    ) {
        // Half, so that two replicas which check in turn still keep to the limit.
        let limit = self.hold_timeout / 2;
        let verdict = match timeout(limit, Box::pin(self.examine_with_retries(&review))).await {
            Ok(Ok(verdict)) => verdict,
            Ok(Err(error)) => Reason::Error.because(error_chain(&error)),
            Err(_) => Reason::Error.because(format!("its check took more than {limit:?}")),
        };
        self.checks.running.fetch_sub(1, Ordering::Relaxed);
        result.send_replace(Some(verdict.clone()));
        let is_news = matches!(
            verdict.reason,
            Reason::Ineligible | Reason::Deadline | Reason::Error
        );
        if let Some(pod) = self.pods.get(&review.pod).filter(|_| is_news) {
            self.reporter.not_held(&pod, &verdict);
        }
        // A pod's mark speaks for a hold, and a budget may open at any moment.
        if !verdict.is_held() && verdict.reason != Reason::Budget {
            let _ = timeout(UNDELIVERED_KEPT, delivered.cancelled()).await;
        }
        if verdict.reason == Reason::Ineligible {
            sleep(RESULT_KEPT).await;
        }
        lock(&self.checks.by_pod).remove(&review.pod);
    }
}
