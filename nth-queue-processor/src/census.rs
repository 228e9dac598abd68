//! Keeps `nth_tagged_instances` and `nth_tagged_nodes` current.

use nth_core::{BoxError, SourceHealth};
use nth_k8s::Nodes;
use nth_ops::Metrics;
use nth_sqs::{Aws, ManagedTag};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(30);

pub struct Census {
    pub aws: Aws,
    pub nodes: Nodes,
    pub tag: ManagedTag,
    pub metrics: Metrics,
    pub health: SourceHealth,
}

impl Census {
    pub async fn run(self) {
        loop {
            match self.count().await {
                Ok(()) => self.health.succeeded(),
                Err(error) => self.health.failed(&*error),
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn count(&self) -> Result<(), BoxError> {
        let instances = self.aws.tagged_instances(&self.tag).await?;
        self.metrics.set_tagged_instances(instances.len());
        let nodes = self.nodes.count_among(&instances).await?;
        self.metrics.set_tagged_nodes(nodes);
        Ok(())
    }
}
