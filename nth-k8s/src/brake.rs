//! Holds routine drains back while pods have nowhere to go.

use crate::{
    Cluster,
    api::{Priority, Reflector, Watcher, list_pods_on},
    model::Pod,
};
use async_trait::async_trait;
use nth_core::{BoxError, Monitor, Sink};

/// The monitor that keeps drains without a deadline from starting while more than a
/// given number of pods are unschedulable. If pods cannot be read, it holds nothing back.
pub struct UnschedulableBrake {
    cluster: Cluster,
    most: usize,
}

impl UnschedulableBrake {
    /// Drains start while at most `most` pods are unschedulable.
    pub fn new(cluster: &Cluster, most: usize) -> Self {
        Self {
            cluster: cluster.clone(),
            most,
        }
    }
}

#[async_trait]
impl Monitor for UnschedulableBrake {
    fn name(&self) -> &str {
        "UNSCHEDULABLE_PODS"
    }

    /// So that no drain starts before the first count.
    fn recovers(&self) -> bool {
        true
    }

    async fn run(&self, sink: Sink) -> Result<(), BoxError> {
        let reflector = Reflector::start(&self.cluster, list_pods_on(""));
        let mut unscheduled = Watcher::<Pod>::new(
            &self.cluster,
            reflector,
            "".into(),
            list_pods_on(""),
            Priority::Routine,
        );
        let mut held = None;
        loop {
            let count = match unscheduled.next().await {
                Ok(pods) => {
                    sink.health().succeeded();
                    pods.items
                        .iter()
                        .filter(|pod| pod.unschedulable.is_some() && pod.deletion.is_none())
                        .filter(|pod| !pod.is_placeholder())
                        .count()
                }
                Err(error) => {
                    sink.health().failed(&error);
                    if error.is_transient() {
                        continue;
                    }
                    0
                }
            };
            let hold = count > self.most;
            match (held.replace(hold), hold) {
                (Some(before), _) if before == hold => continue,
                (_, true) => tracing::warn!(
                    unschedulable = count,
                    "Drains without a deadline wait: too many pods have nowhere to go"
                ),
                (Some(_), false) => tracing::info!(
                    unschedulable = count,
                    "Drains without a deadline may start again"
                ),
                (None, false) => {}
            }
            sink.hold_back(hold).await;
            sink.recovered().await;
        }
    }
}
