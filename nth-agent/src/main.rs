//! Drains its own Kubernetes node when EC2 instance metadata announces an interruption.

mod commands;
mod doctor;
mod settings;
mod uptime;

use nth_core::{BoxError, Health, Kind, Monitor, Timestamp};
use nth_imds::{Client, LifecycleMonitor, MaintenanceMonitor, RebalanceMonitor, SpotMonitor};
use nth_k8s::{Nodes, OnStopped, Recovery};
use nth_ops::{
    Service,
    flags::{Mode, Parsed},
    settings::PolicyFlags,
};
use settings::{EventFlags, Settings};
use std::{process::ExitCode, sync::Arc};

fn main() -> ExitCode {
    // One node's work needs one thread, and each further one costs memory on every node.
    nth_ops::main(
        Mode::Agent,
        tokio::runtime::Builder::new_current_thread(),
        run,
    )
}

/// Calls neither metadata nor the API server before the engine runs, so it starts without them.
async fn run(parsed: Parsed<Settings>) -> Result<ExitCode, BoxError> {
    if let Some(command) = &parsed.settings.command {
        return Box::pin(commands::run(command, &parsed.settings)).await;
    }
    parsed.log();
    let Settings {
        node,
        events,
        metadata,
        common,
        ..
    } = parsed.settings;
    let node_name = node
        .node_name
        .ok_or("--node-name or NODE_NAME is required")?;
    let booted = uptime::boot_time(node.uptime_from_file.as_deref())?;
    let client = Client::new(metadata.settings())?;

    let health = Health::default();
    let cluster = common.connect(Some(&node_name), &health).await?;
    let nodes = Nodes::named(&cluster, node_name);
    let mut recovery = Recovery::new(nodes.clone());
    if let Some(booted) = booted {
        recovery = recovery.booted_at(booted);
    }
    let engine = common
        .engine(events.policy(), OnStopped::Nothing, &cluster, nodes, health)
        .monitor(Arc::new(recovery));

    let mut service = Service::new(engine, &common, Mode::Agent, &cluster)?;
    for monitor in monitors(&events, &common.policy, client, booted) {
        service = service.monitor(monitor);
    }
    service.run().await?;
    Ok(ExitCode::SUCCESS)
}

fn monitors(
    events: &EventFlags,
    policy: &PolicyFlags,
    client: Client,
    booted: Option<Timestamp>,
) -> Vec<Arc<dyn Monitor>> {
    let mut monitors: Vec<Arc<dyn Monitor>> = Vec::new();
    if events.watches(Kind::Spot, policy) {
        monitors.push(Arc::new(SpotMonitor::new(client.clone())));
    }
    if events.watches(Kind::Maintenance, policy) {
        let mut maintenance = MaintenanceMonitor::new(client.clone());
        if let Some(booted) = booted {
            maintenance = maintenance.booted_at(booted);
        }
        monitors.push(Arc::new(maintenance));
    }
    if events.watches(Kind::Rebalance, policy) {
        monitors.push(Arc::new(RebalanceMonitor::new(client.clone())));
    }
    if events.watches(Kind::ScaleIn, policy) {
        monitors.push(Arc::new(LifecycleMonitor::new(client)));
    }
    monitors
}
