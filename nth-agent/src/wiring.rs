//! Builds the agent from its settings, and runs it.

use crate::{commands, settings::Settings};
use nth_core::{BoxError, Health, Kind, Monitor, Timestamp};
use nth_imds::{Client, LifecycleMonitor, MaintenanceMonitor, RebalanceMonitor, SpotMonitor};
use nth_k8s::{Nodes, OnStopped, Stages};
use nth_ops::{
    Service,
    flags::{Mode, Parsed},
};
use std::{process::ExitCode, sync::Arc};

/// Runs the agent with this process's flags and variables. It installs the log and the signal
/// handlers, so call it once, from your own `main`.
pub fn main() -> ExitCode {
    main_with(Stages::default())
}

/// As [`main`], with stages of your own in every drain.
pub fn main_with(stages: Stages) -> ExitCode {
    // One node's work needs one thread, and each further one costs memory on every node.
    nth_ops::main(
        Mode::Agent,
        tokio::runtime::Builder::new_current_thread(),
        async |parsed| run(parsed, stages).await,
    )
}

/// Calls neither metadata nor the API server before the engine runs, so it starts without them.
async fn run(parsed: Parsed<Settings>, stages: Stages) -> Result<ExitCode, BoxError> {
    if let Some(command) = &parsed.settings.command {
        return Box::pin(commands::run(command, &parsed.settings)).await;
    }
    parsed.log();
    let settings = parsed.settings;
    let common = &settings.common;
    let node_name = settings.node.node_name.clone();
    let node_name = node_name.ok_or("--node-name or NODE_NAME is required")?;
    let booted = nth_ops::boot_time(settings.node.uptime_from_file.as_deref())?;
    let client = Client::new(settings.metadata.settings())?;

    let health = Health::default();
    let cluster = common.connect(Some(&node_name), &health).await?;
    let nodes = Nodes::named(&cluster, node_name);
    let handler = common
        .handler(&cluster, nodes, OnStopped::Nothing)
        .stages(stages);
    let notifier = handler.pod_notifier();
    let mut journal = handler.journal();
    if let Some(booted) = booted {
        journal = journal.booted_at(booted);
    }
    let engine = common
        .engine_for(handler, settings.events.policy(), &cluster, health)
        .journal(Arc::new(journal));

    let mut service = Service::new(engine, common, Mode::Agent, &cluster)?.observer(notifier);
    for monitor in monitors(&settings, client, booted) {
        service = service.monitor(monitor);
    }
    service.run().await?;
    Ok(ExitCode::SUCCESS)
}

fn monitors(
    settings: &Settings,
    client: Client,
    booted: Option<Timestamp>,
) -> Vec<Arc<dyn Monitor>> {
    let mut monitors: Vec<Arc<dyn Monitor>> = Vec::new();
    if settings.watches(Kind::Spot) {
        monitors.push(Arc::new(SpotMonitor::new(client.clone())));
    }
    if settings.watches(Kind::Maintenance) {
        let mut maintenance = MaintenanceMonitor::new(client.clone());
        if let Some(booted) = booted {
            maintenance = maintenance.booted_at(booted);
        }
        monitors.push(Arc::new(maintenance));
    }
    if settings.watches(Kind::Rebalance) {
        monitors.push(Arc::new(RebalanceMonitor::new(client.clone())));
    }
    if settings.watches(Kind::ScaleIn) {
        monitors.push(Arc::new(LifecycleMonitor::new(client)));
    }
    monitors
}
