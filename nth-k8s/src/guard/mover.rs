//! Keeps one task going for each workload that has a held pod.

use super::Guard;
use crate::{drain::held_pods::move_held_pods, model::Pod};
use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};
use tokio::{task::JoinSet, time::sleep};

/// A thousand holds change thousands of times, and one pass serves a batch of changes.
const BATCH_PAUSE: Duration = Duration::from_millis(50);

impl Guard {
    /// Runs until it is dropped, which stops every move.
    pub(super) async fn move_held_pods(&self) {
        let mut changes = self.pods.changes(Pod::HELD);
        let (mut tasks, mut by_task, mut moving) = (JoinSet::new(), HashMap::new(), HashSet::new());
        loop {
            for pod in self.pods.last_seen(Pod::HELD) {
                if !pod.workload.is_empty() && moving.insert(pod.workload.clone()) {
                    let (drainer, pods) = (self.drainer.clone(), self.pods.clone());
                    let task =
                        move_held_pods(drainer, pods, pod.workload.clone(), self.reporter.clone());
                    by_task.insert(tasks.spawn(task).id(), pod.workload.clone());
                }
            }
            let first = tokio::select! {
                _ = changes.changed() => None,
                Some(ended) = tasks.join_next_with_id() => Some(ended),
            };
            sleep(BATCH_PAUSE).await;
            for ended in first
                .into_iter()
                .chain(std::iter::from_fn(|| tasks.try_join_next_with_id()))
            {
                let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                if let Some(workload) = by_task.remove(&id) {
                    moving.remove(&workload);
                }
            }
        }
    }
}
