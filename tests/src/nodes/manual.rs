//! The `kubectl` and `helm` commands of the docs, run as they are printed.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use nth_dist::VERSION;
use serde_json::json;
use tokio::process::Command;

use super::cluster::Cluster;
use super::{chart, files, shell};
use crate::aws::Aws;
use crate::fixtures::{Namespace, is_ready};
use crate::process::{self, Process, output_of};
use crate::wait;

/// The pages that have such commands.
const PAGES: [&str; 10] = [
    include_str!("../../../README.md"),
    include_str!("../../../docs/applications.md"),
    include_str!("../../../docs/architecture.md"),
    include_str!("../../../docs/eviction-guard.md"),
    include_str!("../../../docs/full-cluster.md"),
    include_str!("../../../docs/install.md"),
    include_str!("../../../docs/metrics.md"),
    include_str!("../../../docs/migration.md"),
    include_str!("../../../docs/status.md"),
    include_str!("../../../docs/strategies.md"),
];
/// Adds the values that point an installation at the emulators.
const HELM: &str = r#"helm() {
    [ "$1" != install ] || set -- "$@" --values testbed.json
    command helm "$@"
}"#;

struct Reader<'a> {
    cluster: &'a Cluster,
    aws: &'a Aws,
    folder: PathBuf,
    /// The commands that have not been run yet.
    left: BTreeSet<String>,
    /// One of nth's, which is Ready.
    pod: String,
}

pub async fn run(cluster: &Cluster, aws: &Aws) -> Result<()> {
    let mut reader = Reader {
        cluster,
        aws,
        folder: process::scratch_dir("manual")?,
        left: PAGES.into_iter().flat_map(commands).collect(),
        pod: String::new(),
    };
    fs::create_dir(reader.folder.join("deploy"))?;
    symlink(files::path(files::CHART), reader.folder.join("deploy/helm"))?;
    Namespace::create(cluster.client.clone(), "shop").await?;
    let pod = format!("kubectl -n shop run idle --image=nth:{VERSION} -- placeholder");
    output_of(&mut reader.shell(&pod)).await?;
    metadata_mode(&mut reader).await?;
    guard(&mut reader).await?;
    queue_mode(&mut reader).await?;
    ensure!(reader.left.is_empty(), "not run: {:#?}", reader.left);
    Ok(())
}

async fn metadata_mode(reader: &mut Reader<'_>) -> Result<()> {
    let mut values = chart::agent_values("evict");
    values["enableStatusPage"] = json!(true);
    fs::write(reader.folder.join("testbed.json"), values.to_string())?;
    reader.follow("helm install", "YOUR_REGISTRY/nth").await?;
    reader.wait_for_pods(2).await?;
    reader.uninstall().await?;

    reader.follow("helm install", "\"$TAG\"").await?;
    reader.wait_for_pods(2).await?;
    reader.follow("kubectl -n", "handler doctor").await?;
    reader.follow("kubectl -n", "-n shop").await?;
    reader.follow("kubectl annotate namespace", "").await?;
    reader.follow("kubectl annotate node", "").await?;
    reader.follow("kubectl uncordon", "").await?;
    reader.follow("kubectl get events -n default", "").await?;
    reader.follow("kubectl get pods", "").await?;

    let forward = reader.take("kubectl -n", "9093")?;
    let _forward = Process::spawn(reader.shell(&format!("exec {forward}")).into_std())?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    wait::until("the status page", async || {
        let answer = client
            .get("http://127.0.0.1:9093/api/v1/status")
            .send()
            .await;
        Ok(answer.is_ok_and(|it| it.status().is_success()))
    })
    .await?;

    reader.follow("helm get values", "").await?;
    reader
        .follow("helm upgrade \"$RELEASE\" deploy", "")
        .await?;
    reader
        .follow("helm upgrade \"$RELEASE\" \"$CHART\"", "")
        .await?;
    output_of(&mut reader.shell("helm rollback nth -n kube-system")).await?;
    reader.wait_for_pods(2).await?;
    reader.uninstall().await
}

async fn guard(reader: &mut Reader<'_>) -> Result<()> {
    reader
        .follow("helm install", "evictionGuard.enabled=true")
        .await?;
    reader.wait_for_pods(4).await?;
    reader.follow("kubectl label", "").await?;
    // The API server takes a moment to learn the guard's certificate and address.
    let doctor = reader.take("kubectl -n", "guard doctor")?;
    let passes = async || Ok(output_of(&mut reader.shell(&doctor)).await.is_ok());
    wait::until("the guard's doctor to pass", passes).await?;
    reader.follow("kubectl get events -n shop", "").await?;
    reader.uninstall().await
}

async fn queue_mode(reader: &mut Reader<'_>) -> Result<()> {
    let values = chart::queue_values("evict", reader.aws);
    fs::write(reader.folder.join("testbed.json"), values.to_string())?;
    reader.follow("helm install", "\"$ROLE_ARN\"").await?;
    reader.wait_for_pods(1).await?;
    reader.follow("helm upgrade nth", "").await?;
    let rollout = "kubectl -n kube-system rollout status --timeout=60s deployment";
    output_of(&mut reader.shell(rollout)).await?;
    reader.follow("kubectl get jobs", "").await
}

/// Those in the page's `sh` blocks, each on one line.
fn commands(page: &str) -> Vec<String> {
    let blocks = page.split("```").filter_map(|it| it.strip_prefix("sh\n"));
    let lines = blocks.collect::<String>().replace("\\\n", " ");
    let lines = lines
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    lines
        .filter(|line| line.starts_with("kubectl ") || line.starts_with("helm "))
        .collect()
}

impl Reader<'_> {
    /// The command that starts and ends so, with the reader's own names in it.
    fn take(&mut self, start: &str, end: &str) -> Result<String> {
        let found = (self.left.iter()).find(|it| it.starts_with(start) && it.ends_with(end));
        let command = found
            .with_context(|| format!("the docs have no `{start} … {end}`"))?
            .clone();
        self.left.remove(&command);
        println!("  {command}");
        Ok((command.replace("YOUR_REGISTRY/", ""))
            .replace(" POD ", &format!(" {} ", self.pod))
            .replace(" NODE", &format!(" {}", self.cluster.doomed.name)))
    }

    async fn follow(&mut self, start: &str, end: &str) -> Result<()> {
        let command = self.take(start, end)?;
        output_of(&mut self.shell(&command)).await.map(drop)
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-ec", &format!("{HELM}\n{line}")])
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", format!("{}:{}", files::FOLDER, shell::path()))
            .env("HOME", &self.folder)
            .env("KUBECONFIG", self.cluster.plane.admin_kubeconfig())
            .env("QUEUE_URL", self.aws.queue_url())
            .env("ROLE_ARN", "arn:aws:iam::123456789012:role/nth")
            .envs([("IMAGE", "nth"), ("TAG", VERSION)])
            .envs([("RELEASE", "nth"), ("CHART", "deploy/helm")]);
        command
    }

    /// Waits until nth has just so many pods, all Ready.
    async fn wait_for_pods(&mut self, count: usize) -> Result<()> {
        let api = Api::<Pod>::namespaced(self.cluster.client.clone(), "kube-system");
        let ours = ListParams::default().labels("app.kubernetes.io/instance=nth");
        let pods = wait::until_some("nth's pods", async || {
            let pods = api.list(&ours).await?.items;
            Ok((pods.len() == count && pods.iter().all(is_ready)).then_some(pods))
        });
        self.pod = pods.await?.first().map(Pod::name_any).unwrap_or_default();
        Ok(())
    }

    async fn uninstall(&mut self) -> Result<()> {
        output_of(&mut self.shell("helm uninstall nth -n kube-system")).await?;
        self.wait_for_pods(0).await
    }
}
