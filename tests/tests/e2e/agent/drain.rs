//! Which pods a drain evicts, and how.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::wait;

use crate::policy::rig::DRAIN_ON_REBALANCE;
use crate::scene::{Scene, lingering};

async fn run_daemon(scene: &Scene) -> Result<String> {
    scene
        .namespace
        .daemon_set(PodSpec::new("daemon").in_pool(&scene.name))
        .await?;
    Ok(scene.namespace.wait_until_running("daemon", 1).await?[0].name_any())
}

#[tokio::test]
async fn every_pod_is_asked_before_any_has_left() -> Result<()> {
    let scene = Scene::new("all-at-once").await?;
    let pods: Vec<_> = (0..40).map(|number| format!("app-{number}")).collect();
    for pod in &pods {
        scene
            .namespace
            .pod(lingering(pod).label("app", "app").on(&scene.name))
            .await?;
    }
    scene
        .namespace
        .wait_until_running("app", pods.len())
        .await?;
    let _agent = scene.agent(&[]).await?;

    scene.imds.raise_spot();

    for pod in &pods {
        scene.wait_until_evicted(pod).await?;
    }
    assert_eq!(
        scene.namespace.pods_on(&scene.name).await?.len(),
        pods.len()
    );
    Ok(())
}

#[tokio::test]
async fn daemon_and_mirror_pods_stay_while_finished_and_local_data_pods_go() -> Result<()> {
    let scene = Scene::new("pod-kinds").await?;
    let daemon = run_daemon(&scene).await?;
    scene
        .run(PodSpec::new("mirror").annotation("kubernetes.io/config.mirror", "hash"))
        .await?;
    scene.run(PodSpec::new("cache").with_local_data()).await?;
    for (name, phase) in [("succeeded", "Succeeded"), ("failed", "Failed")] {
        scene
            .namespace
            .pod(PodSpec::new(name).ends_as(phase).on(&scene.name))
            .await?;
        wait::until("the pod to finish", async || {
            let status = scene.namespace.api::<Pod>().get(name).await?.status;
            Ok(status.and_then(|status| status.phase).as_deref() == Some(phase))
        })
        .await?;
    }
    scene
        .namespace
        .pod(
            PodSpec::new("pending")
                .starts_in(Duration::from_secs(600))
                .on(&scene.name),
        )
        .await?;
    let _agent = scene.agent(&[]).await?;

    scene.imds.raise_spot();

    for pod in ["cache", "succeeded", "failed", "pending"] {
        scene.wait_until_gone(pod).await?;
    }
    scene.pods_stay(&[&daemon, "mirror"]).await
}

#[tokio::test]
async fn a_daemon_pod_that_is_not_ignored_holds_the_others_until_there_is_a_deadline() -> Result<()>
{
    let scene = Scene::new("strict-daemons").await?;
    let daemon = run_daemon(&scene).await?;
    scene.run(PodSpec::new("app")).await?;
    let env = [("IGNORE_DAEMON_SETS", "false"), DRAIN_ON_REBALANCE];
    let mut agent = scene.agent(&env).await?;

    scene.imds.set_rebalance(jiff::Timestamp::now());

    scene.wait_until_cordoned().await?;
    agent.wait_for_log(&daemon).await?;
    scene.pods_stay(&[&daemon, "app"]).await?;

    scene.imds.raise_spot();
    scene.wait_until_gone("app").await?;
    scene.pods_stay(&[&daemon]).await
}

#[tokio::test]
async fn with_a_deadline_protected_local_data_keeps_only_its_own_pod() -> Result<()> {
    let scene = Scene::new("strict-deadline").await?;
    scene
        .run(PodSpec::new("precious").with_local_data())
        .await?;
    scene.run(PodSpec::new("app")).await?;
    let mut agent = scene.agent(&[("DELETE_LOCAL_DATA", "false")]).await?;

    scene.imds.raise_spot();

    scene.wait_until_gone("app").await?;
    let failure = agent.wait_for_log("cannot drain").await?;
    assert!(failure.contains("precious"), "{failure}");
    scene.pods_stay(&["precious"]).await
}

#[tokio::test]
async fn protected_local_data_fails_the_drain_until_its_pod_is_gone() -> Result<()> {
    let scene = Scene::new("strict-data").await?;
    scene
        .run(PodSpec::new("precious").with_local_data())
        .await?;
    scene.run(PodSpec::new("app")).await?;
    let env = [("DELETE_LOCAL_DATA", "false"), DRAIN_ON_REBALANCE];
    let mut agent = scene.agent(&env).await?;

    scene.imds.set_rebalance(jiff::Timestamp::now());

    scene.wait_until_cordoned().await?;
    agent.wait_for_log("precious").await?;
    scene.pods_stay(&["precious", "app"]).await?;

    scene
        .namespace
        .api::<Pod>()
        .delete("precious", &Default::default())
        .await?;
    scene.wait_until_gone("app").await
}

/// The grace periods, in seconds, given to pods that ask for 10 and for 90.
async fn graces_given(name: &str, setting: &str) -> Result<[u64; 2]> {
    let scene = Scene::new(name).await?;
    scene.run(PodSpec::new("brief").grace(10)).await?;
    scene.run(PodSpec::new("slow").grace(90)).await?;
    let _agent = scene
        .agent(&[("POD_TERMINATION_GRACE_PERIOD", setting)])
        .await?;
    scene.imds.raise_spot();
    Ok([
        scene.wait_until_evicted("brief").await?.as_secs(),
        scene.wait_until_evicted("slow").await?.as_secs(),
    ])
}

#[tokio::test]
async fn pods_get_their_own_grace_period_by_default() -> Result<()> {
    assert_eq!(graces_given("grace-own", "-1").await?, [10, 90]);
    Ok(())
}

#[tokio::test]
async fn the_grace_setting_shortens_a_grace_period_and_lengthens_none() -> Result<()> {
    assert_eq!(graces_given("grace-set", "20").await?, [10, 20]);
    Ok(())
}

#[tokio::test]
async fn a_grace_setting_of_zero_never_force_deletes() -> Result<()> {
    assert_eq!(graces_given("grace-zero", "0").await?, [1, 1]);
    Ok(())
}

#[tokio::test]
async fn only_pods_that_match_the_selector_are_evicted() -> Result<()> {
    let scene = Scene::new("selector").await?;
    scene
        .run(PodSpec::new("front").label("tier", "web"))
        .await?;
    scene
        .run(PodSpec::new("store").label("tier", "data"))
        .await?;
    scene.run(PodSpec::new("plain")).await?;
    let _agent = scene
        .agent(&[("POD_SELECTOR", "tier in (web, edge)")])
        .await?;

    scene.imds.raise_spot();

    scene.wait_until_gone("front").await?;
    scene.pods_stay(&["store", "plain"]).await
}

#[tokio::test]
async fn pods_listed_from_the_api_servers_cache_are_evicted() -> Result<()> {
    let scene = Scene::new("api-cache").await?;
    scene.run(PodSpec::new("app")).await?;
    let _agent = scene.agent(&[("USE_APISERVER_CACHE", "true")]).await?;
    scene.imds.raise_spot();
    scene.wait_until_gone("app").await
}

async fn a_blocked_pod_delays_no_other(scene: &Scene) -> Result<()> {
    scene.run_guarded("a-guarded").await?;
    scene.run(PodSpec::new("free")).await?;
    let mut agent = scene.agent(&[]).await?;

    scene.imds.raise_spot();

    scene.wait_until_gone("free").await?;
    agent.wait_for_log("a-guarded").await?;
    scene.pods_stay(&["a-guarded"]).await?;

    scene.release("a-guarded").await?;
    scene.wait_until_gone("a-guarded").await
}

#[tokio::test]
async fn a_budget_holds_only_its_own_pod_and_only_while_it_must() -> Result<()> {
    a_blocked_pod_delays_no_other(&Scene::new("budget").await?).await
}

#[tokio::test]
async fn with_the_right_to_watch_a_budget_is_watched() -> Result<()> {
    let scene = Scene::with_role("budget-watched", Role::watching()).await?;
    a_blocked_pod_delays_no_other(&scene).await?;
    let requests = scene.requests()?;
    assert!(
        requests
            .iter()
            .any(|r| r.verb == "watch" && r.resource == "poddisruptionbudgets"),
        "{requests:#?}"
    );
    assert!(requests.iter().all(|r| r.code != 403), "{requests:#?}");
    Ok(())
}

#[tokio::test]
async fn a_drain_goes_on_past_the_node_grace_period() -> Result<()> {
    let scene = Scene::new("overdue").await?;
    scene.run_guarded("guarded").await?;
    let _agent = scene
        .agent(&[("NODE_TERMINATION_GRACE_PERIOD", "1")])
        .await?;

    scene.imds.set_spot("terminate", jiff::Timestamp::now());

    scene.wait_until_refused("guarded").await?;
    scene.pods_stay(&["guarded"]).await?;
    scene.release("guarded").await?;
    scene.wait_until_gone("guarded").await
}

async fn a_late_pod_is_drained(scene: Scene) -> Result<()> {
    scene.run(lingering("early")).await?;
    let _agent = scene.agent(&[]).await?;
    scene.imds.raise_spot();
    scene.wait_until_evicted("early").await?;

    scene
        .namespace
        .pod(PodSpec::new("late").on(&scene.name))
        .await?;

    scene.wait_until_gone("late").await?;
    scene.let_stop("early").await?;
    scene.wait_until_gone("early").await
}

#[tokio::test]
async fn a_pod_that_arrives_late_is_drained() -> Result<()> {
    a_late_pod_is_drained(Scene::new("late").await?).await
}

#[tokio::test]
async fn a_pod_that_arrives_late_is_drained_by_watch() -> Result<()> {
    a_late_pod_is_drained(Scene::with_role("late-watched", Role::watching()).await?).await
}

#[tokio::test]
async fn the_agent_spares_its_own_pod_while_it_has_work() -> Result<()> {
    let scene = Scene::new("own-pod").await?;
    scene.run(PodSpec::new("handler")).await?;
    scene.run(lingering("app")).await?;
    let _agent = scene
        .agent(&[("POD_NAME", "handler"), ("NAMESPACE", &scene.name)])
        .await?;

    scene.imds.raise_spot();

    scene.wait_until_evicted("app").await?;
    scene.pods_stay(&["handler"]).await
}

#[tokio::test]
async fn a_namesake_of_its_own_pod_in_another_namespace_is_evicted() -> Result<()> {
    let scene = Scene::new("own-pod-elsewhere").await?;
    scene.run(PodSpec::new("handler")).await?;
    let _agent = scene
        .agent(&[("POD_NAME", "handler"), ("NAMESPACE", "kube-system")])
        .await?;
    scene.imds.raise_spot();
    scene.wait_until_gone("handler").await
}

#[tokio::test]
async fn a_workload_that_tolerates_the_cordon_is_evicted_once_not_forever() -> Result<()> {
    let scene = Scene::with_role("tolerant", Role::watching()).await?;
    let template = lingering("sticky")
        .in_pool(&scene.name)
        .spec("tolerations", serde_json::json!([{"operator": "Exists"}]));
    scene.namespace.deployment(template, 3).await?;
    let pods = scene.namespace.wait_until_running("sticky", 3).await?;
    let mut agent = scene.agent(&[]).await?;

    scene.imds.raise_spot();

    agent.wait_for_log("in spite of the cordon").await?;
    for pod in &pods {
        scene.let_stop(&pod.name_any()).await?;
    }
    scene.wait_until_done().await?;
    let evicted = scene
        .requests()?
        .into_iter()
        .filter(|request| request.is_write() && request.code == 201);
    assert_eq!(evicted.count(), 3);
    Ok(())
}
