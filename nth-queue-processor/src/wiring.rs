//! Builds the queue processor from its settings, and runs it.

use crate::{commands, settings::Settings};
use nth_core::{BoxError, Health, Monitor};
use nth_k8s::{Nodes, Stages};
use nth_ops::{
    Service,
    flags::{Mode, Parsed},
};
use nth_sqs::{
    Aws, InstanceStatusMonitor, LifecycleStateMonitor, QueueMonitor, SpotRequestMonitor,
    TargetGroups,
};
use std::{process::ExitCode, sync::Arc};

/// Runs the queue processor with this process's flags and variables. It installs the log and the
/// signal handlers, so call it once, from your own `main`.
pub fn main() -> ExitCode {
    // The work is mostly waiting, and passing it between threads costs more than doing it.
    main_on(1, Stages::default())
}

/// As [`main`], with stages of your own in every drain.
pub fn main_with(stages: Stages) -> ExitCode {
    // The second thread goes on if a stage blocks the first.
    main_on(2, stages)
}

fn main_on(threads: usize, stages: Stages) -> ExitCode {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(threads);
    nth_ops::main(Mode::Queue, runtime, async |parsed| {
        run(parsed, stages).await
    })
}

async fn run(parsed: Parsed<Settings>, stages: Stages) -> Result<ExitCode, BoxError> {
    if let Some(command) = &parsed.settings.command {
        return Box::pin(commands::run(command, &parsed.settings)).await;
    }
    parsed.log();
    let settings = parsed.settings;
    settings.check()?;
    let common = &settings.common;

    let health = Health::default();
    let cluster = common
        .connect(settings.instances.node_name.as_deref(), &health)
        .await?;
    let nodes = Nodes::indexed(&cluster);
    let aws = Aws::connect(settings.aws(), &health).await?;
    let aws = aws.with_nodes(Arc::new(nodes.clone()));
    let on_stopped = settings.instances.on_instance_stopped;
    let mut handler = common
        .handler(&cluster, nodes.clone(), on_stopped)
        .stages(stages);
    if let Some(timeout) = settings.load_balancers.timeout() {
        handler = handler.load_balancers(Arc::new(TargetGroups::new(&aws)), timeout);
    }
    let notifier = handler.pod_notifier();
    let journal = Arc::new(handler.journal());
    let engine = common
        .engine_for(handler, settings.policy(), &cluster, health.clone())
        .journal(journal);

    let mut service = Service::new(engine, common, Mode::Queue, &cluster)?.observer(notifier);
    if let Some(election) = settings.election.election(common, &cluster, &health)? {
        service = service.election(election);
    }
    for monitor in monitors(&settings, &aws)? {
        service = service.monitor(monitor);
    }
    if let Some(metrics) = service.metrics() {
        let tag = settings.instances.managed_tag.clone();
        let instances = async move || aws.tagged_instances(&tag).await;
        tokio::spawn(metrics.clone().count_tagged(instances, nodes, health));
    }
    service.run().await?;
    Ok(ExitCode::SUCCESS)
}

fn monitors(settings: &Settings, aws: &Aws) -> Result<Vec<Arc<dyn Monitor>>, BoxError> {
    let polls = &settings.polls;
    let mut monitors: Vec<Arc<dyn Monitor>> = Vec::new();
    if settings.queue.queue_url.is_some() {
        monitors.push(Arc::new(QueueMonitor::new(aws)?));
    } else if settings.queue.enable_capacity_block_draining {
        tracing::warn!("ENABLE_CAPACITY_BLOCK_DRAINING has no effect without QUEUE_URL");
    }
    if polls.poll_spot_requests {
        monitors.push(Arc::new(SpotRequestMonitor::new(aws)));
    }
    if polls.poll_instance_status {
        monitors.push(Arc::new(InstanceStatusMonitor::new(aws)?));
    }
    match (
        polls.poll_lifecycle_state,
        polls.lifecycle_hook_name.clone(),
    ) {
        (true, Some(hook)) => monitors.push(Arc::new(LifecycleStateMonitor::new(aws, hook))),
        (false, Some(_)) => {
            tracing::warn!("LIFECYCLE_HOOK_NAME has no effect without POLL_LIFECYCLE_STATE");
        }
        (_, None) => {}
    }
    Ok(monitors)
}
