//! When each pod was seen to take each step, by watches on pods and EndpointSlices.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::fixtures::{Namespace, is_ready};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Created,
    Ready,
    /// An EndpointSlice lists it as not ready.
    OutOfService,
    /// One lists it as ready. Only a return to service is recorded, and that every time.
    BackInService,
    /// It has a deletion timestamp.
    Evicted,
}

/// Pod names with their steps, oldest first.
pub type Timeline = Vec<(String, Step, Instant)>;

/// The running watches. They stop when this is dropped.
pub struct Recorder {
    task: JoinHandle<Result<Timeline>>,
    stop: DropGuard,
}

impl Recorder {
    pub fn start(namespace: &Namespace) -> Self {
        let stop = CancellationToken::new();
        Self {
            task: tokio::spawn(record(namespace.clone(), stop.clone())),
            stop: stop.drop_guard(),
        }
    }

    pub async fn finish(self) -> Result<Timeline> {
        drop(self.stop);
        self.task.await?
    }
}

async fn record(namespace: Namespace, stop: CancellationToken) -> Result<Timeline> {
    let pods = watcher(namespace.api(), watcher::Config::default()).touched_objects();
    let slices = watcher(namespace.api(), watcher::Config::default()).touched_objects();
    let mut changes =
        stream::select(pods.map_ok(steps_of_pod), slices.map_ok(steps_in_slice)).boxed();
    let mut timeline = Timeline::new();
    let (mut seen, mut out) = (HashSet::new(), HashSet::new());
    while let Some(change) = stop.run_until_cancelled(changes.try_next()).await {
        let Some(steps) = change? else {
            bail!("the watches ended")
        };
        for (pod, step) in steps {
            if step == Step::OutOfService {
                out.insert(pod.clone());
            }
            let is_new = match step {
                Step::BackInService => out.remove(&pod),
                _ => seen.insert((pod.clone(), step)),
            };
            if is_new {
                timeline.push((pod, step, Instant::now()));
            }
        }
    }
    Ok(timeline)
}

fn steps_of_pod(pod: Pod) -> Vec<(String, Step)> {
    let steps = [
        Some(Step::Created),
        is_ready(&pod).then_some(Step::Ready),
        pod.metadata
            .deletion_timestamp
            .is_some()
            .then_some(Step::Evicted),
    ];
    steps
        .into_iter()
        .flatten()
        .map(|step| (pod.name_any(), step))
        .collect()
}

fn steps_in_slice(slice: EndpointSlice) -> Vec<(String, Step)> {
    let steps = slice.endpoints.into_iter().filter_map(|endpoint| {
        let step = if endpoint.conditions?.ready? {
            Step::BackInService
        } else {
            Step::OutOfService
        };
        Some((endpoint.target_ref?.name?, step))
    });
    steps.collect()
}
