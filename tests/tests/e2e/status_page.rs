//! The status page: its JSON, and the page itself in headless Chromium.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nth_tests::aws::{LifecycleAction, messages};
use nth_tests::fixtures::PodSpec;
use nth_tests::process::Process;
use nth_tests::{ports, wait};
use serde_json::{Value, json};

use crate::monitoring::get;
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Scene, lingering, start};
use crate::strategies::app::App;

pub async fn serve(mut command: Command) -> Result<(Process, SocketAddr)> {
    let address = ports::free_address()?;
    command
        .env("ENABLE_STATUS_PAGE", "true")
        .env("STATUS_PAGE_PORT", address.port().to_string());
    Ok((start(command).await?, address))
}

pub async fn status_when(address: SocketAddr, check: impl Fn(&Value) -> bool) -> Result<Value> {
    let mut last = Value::Null;
    let waited = wait::until("the status", async || {
        last = serde_json::from_str(&get(address, "/api/v1/status?limit=5").await?.1)?;
        Ok(check(&last))
    });
    waited.await.with_context(|| last.to_string())?;
    Ok(last)
}

/// The page's markup once its script has run.
async fn browse(address: SocketAddr, path: &str) -> Result<String> {
    let profile = tempfile::tempdir()?;
    let mut command = tokio::process::Command::new("chromium");
    command
        .args(["--headless", "--disable-gpu", "--disable-quic"])
        .args(["--no-first-run", "--disable-sync", "--no-proxy-server"])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .args(["--dump-dom", "--virtual-time-budget=1500"])
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        )
        .arg(format!("http://{address}{path}"))
        .kill_on_drop(true);
    let output = tokio::time::timeout(wait::TIMEOUT, command.output()).await?;
    let output = output.context("cannot run chromium")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "chromium failed: {errors}");
    ensure!(!errors.contains("Content Security Policy"), "{errors}");
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn the_agent_shows_what_blocks_a_drain_and_then_its_end() -> Result<()> {
    let scene = Scene::new("status-agent").await?;
    scene.run_guarded("guarded").await?;
    let command = scene.agent_command(&[("SERVER_BIND_ADDRESS", "127.0.0.2")])?;
    let (_agent, address) = serve(command).await?;
    let is_healthy = |source: &Value| source["healthy"] == true;
    let idle = status_when(address, |status| {
        let sources = status["sources"].as_array();
        sources.is_some_and(|sources| sources.iter().any(is_healthy))
    })
    .await?;
    assert_eq!(idle["interruptions"], json!([]));
    assert_eq!(idle["leader"], Value::Null);

    scene.imds.raise_spot();
    let status = status_when(address, |status| status["counts"]["blocked"] == 1).await?;
    let shown = &status["interruptions"][0];
    assert_eq!(shown["node"], "status-agent");
    assert_eq!(shown["kind"], "SPOT_ITN");
    assert!(shown["deadline"].as_str() > status["now"].as_str());
    assert_eq!(shown["pods"][0]["state"], "blocked");
    assert_eq!(shown["pods"][0]["budget"], "guarded");

    scene.release("guarded").await?;
    let status = status_when(address, |status| status["counts"] == json!({"done": 1})).await?;
    assert_eq!(status["interruptions"][0]["pods"][0]["state"], "gone");

    let client = reqwest::Client::builder().no_proxy().build()?;
    let url = format!("http://{address}/");
    let page = client.get(&url).send().await?;
    let policy = page.headers()["content-security-policy"].to_str()?;
    assert!(policy.starts_with("default-src 'none'"));
    assert_eq!(client.post(&url).send().await?.status(), 405);
    let misnamed = client.get(&url).header("host", "site.example");
    assert_eq!(misnamed.send().await?.status(), 421);
    assert_eq!(get(address, "/api/v1/status?limit=x").await?.0, 400);
    Ok(())
}

#[tokio::test]
async fn the_leader_shows_a_scale_in_without_its_token() -> Result<()> {
    let mut setup = Setup::full();
    let verbs = ["get", "create", "update"];
    setup.role = setup.role.allow("coordination.k8s.io", "leases", &verbs);
    let scene = QueueScene::with("status-queue", setup).await?;
    scene.run(PodSpec::new("app")).await?;
    let env = [
        ("LEADER_ELECT", "true"),
        ("NAMESPACE", &scene.name),
        ("POD_NAME", "first"),
    ];
    let (_processor, address) = serve(scene.processor_command(&env)?).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_completed(&action).await?;
    let status = status_when(address, |status| status["counts"]["done"] == 1).await?;
    assert_eq!(status["leader"], true);
    assert!(status["leaseHolder"].as_str().unwrap().contains('_'));
    assert_eq!(status["interruptions"][0]["kind"], "ASG_LIFECYCLE");
    assert!(!status.to_string().contains(&action.token));
    Ok(())
}

#[tokio::test]
#[ignore = "needs chromium on PATH; .ci/run runs it"]
async fn chromium_shows_markup_as_text() -> Result<()> {
    let scene = QueueScene::with("status-text", Setup::full()).await?;
    scene.run_guarded("guarded").await?;
    let (_processor, address) = serve(scene.processor_command(&[])?).await?;
    let mut action = LifecycleAction::terminate(&scene.instance_id);
    action.hook = "</p><img src=x onerror=alert(1)><script>alert(2)</script>".into();
    let (action, _) = scene.aws.announce(action);
    status_when(address, |status| status["counts"]["blocked"] == 1).await?;

    let page = browse(address, "/").await?;
    assert!(
        page.contains("&lt;img src=x onerror=alert(1)&gt;"),
        "{page}"
    );
    assert!(!page.contains("<img") && !page.contains("<script>"));
    assert!(page.contains("status-text/guarded is blocked: budget guarded"));
    assert!(!page.contains(&action.token));
    Ok(())
}

#[tokio::test]
#[ignore = "needs chromium on PATH; .ci/run runs it"]
async fn chromium_shows_the_worst_of_1000_drains_first() -> Result<()> {
    const SLOW: usize = 999;
    let scene = QueueScene::with("status-storm", Setup::full()).await?;
    scene.run_guarded("guarded").await?;
    let add = async |number: usize| {
        let node = scene.add_node(&number.to_string()).await?;
        let pod = lingering(&format!("slow-{number}")).label("app", "slow");
        scene.namespace.pod(pod.on(&node.name)).await?;
        anyhow::Ok(node.instance_id)
    };
    let adding = stream::iter(0..SLOW).map(add).buffered(16);
    let instances: Vec<_> = adding.try_collect().await?;
    scene.namespace.wait_until_running("slow", SLOW).await?;
    let (_processor, address) = serve(scene.processor_command(&[])?).await?;
    for instance in instances.iter().chain([&scene.instance_id]) {
        scene.aws.send(messages::spot(instance));
    }
    let all = json!({"blocked": 1, "running": SLOW});
    status_when(address, |status| status["counts"] == all).await?;

    let page = browse(address, "/").await?;
    let current = page.split("<h2>Reports").next().unwrap_or_default();
    let cards: Vec<_> = current.split("<details").skip(1).collect();
    assert_eq!(cards.len(), 50, "{page}");
    assert!(cards[0].contains("budget guarded"), "{}", cards[0]);
    assert!(page.contains("Showing 50 of 1000"));
    let page = browse(address, &format!("/?filter={}", instances[777])).await?;
    assert!(page.contains("Showing 1 of 1,"), "{page}");
    assert!(page.contains(&instances[777]));
    Ok(())
}

#[tokio::test]
#[ignore = "needs chromium on PATH; .ci/run runs it"]
async fn chromium_shows_what_an_interruption_cost() -> Result<()> {
    let scene = Scene::new("status-cost").await?;
    App::deployment(&scene, "web", 1).await?;
    scene.add_spare_node().await?;
    let (mut agent, address) = serve(scene.agent_command(&[])?).await?;
    scene.imds.raise_spot();
    agent.wait_for_log("Interruption report").await?;
    let page = browse(address, "/").await?;
    for part in [
        "Interruptions: 1, outages: 1",
        ">status-cost/deployments/web</td>",
        ">m5.large/us-east-1a</td>",
        "fill outage",
        ">evict</span>",
    ] {
        assert!(page.contains(part), "{part} in {page}");
    }
    Ok(())
}
