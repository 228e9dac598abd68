//! The testbed does what the other tests rely on.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use nth_tests::cluster::{ControlPlane, Options, Role};
use nth_tests::fixtures::{Namespace, PodSpec};
use nth_tests::kubelet::{Kubelet, NodeSpec, Step, Timing};
use nth_tests::process::{self, Process};
use nth_tests::proxy::{FaultProxy, Link};
use nth_tests::{ports, wait};

async fn client_from(kubeconfig: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

#[tokio::test]
async fn a_deployment_is_scheduled_started_and_replaced() -> Result<()> {
    let client = ControlPlane::shared().await?.client()?;
    let kubelet = Kubelet::start(client.clone(), Timing::default());
    kubelet
        .register(&NodeSpec::new("testbed-node", "testbed"))
        .await?;
    let namespace = Namespace::create(client, "testbed").await?;
    namespace
        .deployment(PodSpec::new("web").in_pool("testbed").grace(7), 1)
        .await?;
    let first = namespace
        .wait_until_running("web", 1)
        .await?
        .remove(0)
        .name_any();

    namespace
        .api::<Pod>()
        .delete(&first, &DeleteParams::default())
        .await?;

    let steps = || {
        kubelet
            .timeline()
            .iter()
            .filter(|e| e.name == first)
            .map(|e| e.step)
            .collect::<Vec<_>>()
    };
    wait::until("the pod to go", async || Ok(steps().contains(&Step::Gone))).await?;
    let asked = Step::AskedToStop {
        grace: Duration::from_secs(7),
    };
    assert_eq!(steps(), [Step::Placed, Step::Ready, asked, Step::Gone]);
    assert_ne!(
        namespace.wait_until_running("web", 1).await?[0].name_any(),
        first
    );
    Ok(())
}

#[tokio::test]
async fn an_account_is_held_to_its_role_and_its_requests_are_recorded() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let account = plane.account("testbed-role", Role::incumbent()).await?;
    let nodes = Api::<Node>::all(client_from(&account.kubeconfig).await?);

    nodes.list(&ListParams::default()).await?;
    assert!(
        nodes
            .delete("absent", &DeleteParams::default())
            .await
            .is_err()
    );

    wait::until("both requests in the audit log", async || {
        Ok(plane.requests(&account)?.len() == 2)
    })
    .await?;
    let requests = plane.requests(&account)?;
    let mut answers: Vec<_> = requests
        .iter()
        .map(|r| (r.verb.as_str(), r.resource.as_str(), r.code))
        .collect();
    answers.sort_unstable();
    assert_eq!(answers, [("delete", "nodes", 403), ("list", "nodes", 200)]);
    Ok(())
}

#[tokio::test]
async fn the_proxy_refuses_hangs_and_recovers() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let account = plane.account("testbed-proxy", Role::incumbent()).await?;
    let mut proxy = FaultProxy::start(plane.address()).await?;
    let kubeconfig = plane.kubeconfig_via(&account, proxy.address())?;
    let ask = async || anyhow::Ok(client_from(&kubeconfig).await?.apiserver_version().await?);

    ask().await?;
    proxy.set(Link::Down).await?;
    assert!(ask().await.is_err());
    proxy.set(Link::Hang).await?;
    assert!(
        tokio::time::timeout(Duration::from_secs(1), ask())
            .await
            .is_err()
    );
    proxy.set(Link::Up).await?;
    ask().await?;
    Ok(())
}

/// A child has a copy of each of its parent's sockets until it has begun its program.
#[tokio::test]
async fn ports_can_be_bound_again_while_children_start() -> Result<()> {
    let starter =
        std::thread::spawn(|| (0..200).try_for_each(|_| Command::new("true").status().map(drop)));
    let mut proxy = FaultProxy::start(ports::refusing_address()?).await?;
    // Each round uses up a port, so they are bounded.
    for _ in (0..500).take_while(|_| !starter.is_finished()) {
        proxy.set(Link::Up).await?;
        std::net::TcpListener::bind(ports::free_address()?)?;
        tokio::time::sleep(Duration::from_micros(100)).await;
    }
    Ok(starter.join().expect("the thread does not panic")?)
}

#[tokio::test]
async fn the_api_server_keeps_its_data_over_a_restart() -> Result<()> {
    let mut plane = ControlPlane::start(Options::default()).await?;
    let kubelet = Kubelet::start(plane.client()?, Timing::default());
    kubelet
        .register(&NodeSpec::new("survivor", "restart"))
        .await?;
    let namespace = Namespace::create(plane.client()?, "restart").await?;

    plane.stop_api_server()?;
    assert!(plane.client()?.apiserver_version().await.is_err());
    plane.restart_api_server().await?;

    Api::<Node>::all(plane.client()?).get("survivor").await?;
    namespace.pod(PodSpec::new("after").on("survivor")).await?;
    namespace.wait_until_running("after", 1).await?;
    Ok(())
}

/// Runs this executable again, as a parent that starts a child and is then killed.
#[tokio::test]
async fn children_and_scratch_files_go_when_their_parent_is_killed() -> Result<()> {
    const AS_PARENT: &str = "NTH_TESTBED_AS_PARENT";
    if std::env::var_os(AS_PARENT).is_some() {
        let mut sleep = Command::new("sleep");
        sleep.arg("600");
        let mut child = Process::spawn(sleep)?;
        println!(
            "\nleft behind: {} {}",
            child.pid(),
            process::scratch_dir("orphan")?.display()
        );
        return child.exit_status().await.map(drop);
    }

    let mut command = Command::new(std::env::current_exe()?);
    command
        .env(AS_PARENT, "1")
        .args(["--nocapture", "children_and_scratch_files_go"]);
    let mut parent = Process::spawn(command)?;
    let line = parent.wait_for_log("left behind: ").await?;
    let (pid, folder) = line
        .trim_start_matches("left behind: ")
        .split_once(' ')
        .context("no folder")?;
    // An ended process that nobody has reaped yet has an empty command line.
    let child_runs =
        || std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    wait::until("the child to run", async || {
        Ok(child_runs() && Path::new(folder).exists())
    })
    .await?;

    parent.kill()?;

    wait::until("the child and its files to go", async || {
        Ok(!child_runs() && !Path::new(folder).exists())
    })
    .await
}
