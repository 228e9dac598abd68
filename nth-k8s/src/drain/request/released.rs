//! The eviction of a released pod, which leaves its Services first if it can.

use super::{Request, RequestUpdate};
use crate::{
    Error,
    drain::{
        budget_queue::BudgetQueue,
        eviction::evict,
        planner::STAYS_IN_SERVICE,
        withdrawal::{self, Reservation, Withdrawal},
    },
};
use std::time::Duration;

/// After a refusal the pod serves this long, or the retries would keep it out all the time.
const BACK_IN_SERVICE: Duration = Duration::from_secs(10);

impl Request {
    pub(super) async fn evict_released(
        &mut self,
        grace: Option<u32>,
        queue: Option<&BudgetQueue>,
    ) -> Result<(), Error> {
        let (drainer, pod) = (self.drainer.clone(), self.pod.clone());
        let withdrawal = Withdrawal {
            pods: &drainer.pods,
            delay: drainer.settings.endpoint_removal_delay,
            containers_too: drainer.load_balancers.get().is_some(),
            pod: &pod,
            grace_seconds: grace,
            priority: self.priority(),
        };
        if !self.services.is_empty() && queue.is_none() {
            match withdrawal.check().await {
                Err(error) if error.may_pass() || error.code() == Some(404) => {
                    return Err(error);
                }
                Err(error) => self.leave_in_service(&error.to_string()).await,
                Ok(()) => {}
            }
        }
        let reserves = !self.services.is_empty();
        let call = || match reserves {
            true => withdrawal::reserve(&pod),
            false => evict(&pod, grace),
        };
        let Err(error) = self.ask(queue, call).await else {
            return Ok(());
        };
        // A write to the budget that lost its race answers 409 too.
        let has_passed = reserves
            && error.code() == Some(409)
            && !error.to_string().contains("poddisruptionbudget");
        if !has_passed && !error.is_from_budget() {
            return Err(error);
        }
        // A reservation from an earlier try, or an earlier process, is what a budget may be refusing.
        match withdrawal.reservation().await {
            Ok(Reservation::Held) => {}
            Ok(Reservation::NoBudget) if has_passed => {}
            Ok(_) if has_passed => {
                self.leave_in_service("its budget has not reserved a disruption")
                    .await;
                return self.ask(None, || evict(&pod, grace)).await;
            }
            Ok(_) | Err(_) => return Err(error),
        }
        self.tell(RequestUpdate::Waiting).await;
        let turn = match reserves {
            true => drainer.withdrawals.acquire().await.ok(),
            false => None,
        };
        if reserves {
            let services = self.services.join(", ");
            self.tell(RequestUpdate::Note(format!(
                "is taken out of its Services: {services}"
            )))
            .await;
        }
        let evicted = withdrawal.evict(&self.services).await;
        drop(turn);
        let is_final = |error: &Error| error.code() == Some(404);
        if let Some(error) = evicted
            .as_ref()
            .err()
            .filter(|error| reserves && !is_final(error))
        {
            self.tell_refusal(error).await;
            tokio::time::sleep(BACK_IN_SERVICE).await;
        }
        if !evicted? && reserves {
            self.leave_in_service("its kubelet kept putting it back")
                .await;
        }
        Ok(())
    }

    async fn leave_in_service(&mut self, reason: &str) {
        self.services.clear();
        self.tell(RequestUpdate::Note(format!("{STAYS_IN_SERVICE}: {reason}")))
            .await;
    }
}
