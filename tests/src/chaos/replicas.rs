//! Two queue processors that share a Lease. One that is killed is replaced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;

use crate::aws::Aws;
use crate::cluster::{ControlPlane, Role};
use crate::process::Process;
use crate::{product, wait};

const NAMESPACE: &str = "default";
const LEASE: &str = "chaos";

pub struct Replicas<'a> {
    aws: &'a Aws,
    kubeconfig: PathBuf,
    leases: Api<Lease>,
    running: RefCell<BTreeMap<String, Process>>,
    /// Kept for their logs.
    ended: RefCell<Vec<Process>>,
}

impl<'a> Replicas<'a> {
    /// Starts both, and waits until one leads.
    pub async fn start(plane: &ControlPlane, aws: &'a Aws) -> Result<Self> {
        let verbs = ["get", "create", "update"];
        let role = Role::watching().allow("coordination.k8s.io", "leases", &verbs);
        let replicas = Self {
            aws,
            kubeconfig: plane
                .kubeconfig_via(&plane.account("chaos", role).await?, plane.address())?,
            leases: Api::namespaced(plane.client()?, NAMESPACE),
            running: RefCell::default(),
            ended: RefCell::default(),
        };
        replicas.add("replica-1")?;
        replicas.add("replica-2")?;
        replicas.leader().await?;
        Ok(replicas)
    }

    fn add(&self, name: &str) -> Result<()> {
        let mut command = product::queue_processor(&self.kubeconfig, self.aws)?;
        command.envs([
            ("LEADER_ELECT", "true"),
            ("LEADER_ELECT_LEASE_NAME", LEASE),
            ("NAMESPACE", NAMESPACE),
            ("POD_NAME", name),
            ("TAINT_NODE", "true"),
            // The default of 10 would drain these nodes more slowly than they arrive.
            ("WORKERS", "100"),
        ]);
        let process = Process::spawn(command)?;
        self.running.borrow_mut().insert(name.into(), process);
        Ok(())
    }

    /// The name and process id of each. Fails if one has ended by itself.
    pub fn running(&self) -> Result<Vec<(String, u32)>> {
        let mut running = self.running.borrow_mut();
        running.values_mut().try_for_each(Process::ensure_running)?;
        let pids = running.iter().map(|(name, one)| (name.clone(), one.pid()));
        Ok(pids.collect())
    }

    /// Waits until a running replica holds the Lease.
    pub async fn leader(&self) -> Result<String> {
        wait::until_some("a replica to lead", async || {
            let lease = self.leases.get(LEASE).await.ok();
            let holder = lease.and_then(|lease| lease.spec?.holder_identity);
            let holder = holder.unwrap_or_default();
            let mut names = self.running()?.into_iter().map(|(name, _)| name);
            Ok(names.find(|name| holder.starts_with(&format!("{name}_"))))
        })
        .await
    }

    /// Ends a replica with `signal`, and starts another.
    pub async fn replace(&self, name: &str, signal: fn(&mut Process) -> Result<()>) -> Result<()> {
        let process = self.running.borrow_mut().remove(name);
        let mut process = process.with_context(|| format!("{name} does not run"))?;
        signal(&mut process)?;
        process.exit_status().await?;
        self.ended.borrow_mut().push(process);
        let started = self.ended.borrow().len() + self.running.borrow().len();
        self.add(&format!("replica-{}", started + 1))
    }

    /// The lines that contain `text`, from every replica there has been.
    pub fn lines_with(&self, text: &str) -> String {
        let (ended, running) = (self.ended.borrow(), self.running.borrow());
        let logs: String = (ended.iter().chain(running.values()))
            .map(Process::log)
            .collect();
        let lines: Vec<_> = logs.lines().filter(|line| line.contains(text)).collect();
        lines.join("\n")
    }
}
