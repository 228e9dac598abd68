//! From a budget that allows a disruption to the eviction of the pod that it held.

use super::{
    figure::Figure,
    rig::{Handler, Rig},
    trials::{self, SETTLE},
};
use crate::{aws::messages, fixtures, wait};
use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use std::{slice, time::Duration};

/// The longest wait among the handlers before a refused eviction is tried again.
const RETRY_CYCLE: Duration = Duration::from_secs(5);
const REFUSED: u16 = 429;

pub async fn run(rig: &Rig, trials: u32) -> Result<Vec<Figure>> {
    let figure = Figure::new("Budget allows a disruption to eviction", "ms", 0.05);
    trials::run(rig, figure, trials, RETRY_CYCLE, measure).await
}

async fn measure(rig: &Rig, handler: &Handler, name: &str, phase: Duration) -> Result<f64> {
    let node = rig.node_with_pods(name, 1).await?;
    let budgets = rig.namespace.api();
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": name}}});
    fixtures::create(&budgets, json!({"metadata": {"name": name}, "spec": spec})).await?;
    allow(&budgets, name, 0).await?;

    let mut processor = rig
        .queue_processor(handler, slice::from_ref(&node), &[])
        .await?;
    processor.aws.send(messages::spot(&node.instance_id));
    let refused = wait::until("the budget to refuse an eviction", async || {
        processor.process.ensure_running()?;
        Ok(rig
            .evictions(name)?
            .iter()
            .any(|request| request.code == REFUSED))
    });
    refused
        .await
        .with_context(|| processor.process.log_tail())?;
    tokio::time::sleep(SETTLE + phase).await;

    let allowed = Timestamp::now();
    allow(&budgets, name, 1).await?;
    trials::to_first_eviction(rig, &mut processor.process, name, 1, allowed).await
}

/// Writes the status as the disruption controller would, so that the moment is known.
async fn allow(budgets: &Api<PodDisruptionBudget>, name: &str, disruptions: u32) -> Result<()> {
    let status = Patch::Merge(json!({"status": {
        "observedGeneration": 1,
        "desiredHealthy": 1,
        "currentHealthy": 1 + disruptions,
        "expectedPods": 1 + disruptions,
        "disruptionsAllowed": disruptions,
    }}));
    budgets
        .patch_status(name, &PatchParams::default(), &status)
        .await?;
    Ok(())
}
