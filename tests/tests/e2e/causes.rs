//! Whatever holds a drain up or ends it is named, wherever an operator looks.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use nth_tests::aws::messages;
use nth_tests::cluster::Role;
use nth_tests::fixtures::{self, PodSpec};
use nth_tests::wait;
use nth_tests::webhook::Receiver;
use serde_json::{Value, json};

use crate::policy::rig::{Mode, Rig};
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Scene, ours};
use crate::status_page::{serve, status_when};
use crate::strategies::app::App;

const EVENTS: (&str, &str) = ("EMIT_KUBERNETES_EVENTS", "true");

async fn wait_for_pod_event(scene: &Scene, pod: &str, reason: &str, text: &str) -> Result<()> {
    let its = ListParams::default().fields(&format!("involvedObject.name={pod},reason={reason}"));
    wait::until(&format!("{reason} on {pod}, with {text:?}"), async || {
        let events = scene.namespace.api::<Event>().list(&its).await?.items;
        Ok(events
            .iter()
            .flat_map(|it| &it.message)
            .any(|it| it.contains(text)))
    })
    .await
}

async fn status(scene: &Scene) -> Result<Value> {
    let (code, text) = scene
        .command(&["status", &scene.instance_id, "-o", "json"], &[])
        .await?;
    assert_eq!(code, Some(0));
    Ok(serde_json::from_str::<Value>(&text)?["interruptions"][0].take())
}

#[tokio::test]
async fn a_failure_names_its_pod_and_budget_and_a_success_keeps_its_text() -> Result<()> {
    let receiver = Receiver::start().await?;
    let env = [("WEBHOOK_URL", &*receiver.url())];
    let good = Rig::new(Mode::Agent, "told-good").await?;
    let bad = Rig::new(Mode::Agent, "told-bad").await?;
    good.run(PodSpec::new("web")).await?;
    bad.run_guarded("db").await?;
    let _agents = (good.start(&env).await?, bad.start(&env).await?);
    good.spot_in(100)?;
    assert!(
        receiver.wait_for(1).await?[0]
            .body
            .ends_with(r#"+0000 UTC"}"#)
    );
    bad.spot_in(16)?;
    let text = &receiver.wait_for(2).await?[1].body;
    let cause = "DRAIN FAILED: pod policy-told-bad/db (PodDisruptionBudget db)";
    assert!(text.contains(cause), "{text}");
    Ok(())
}

/// The pod is removed by Kubernetes, or fails as the node shuts down and is then free to evict.
#[tokio::test]
async fn an_instance_that_dies_with_a_blocked_pod_has_failed() -> Result<()> {
    for (name, is_collected) in [("died-collected", true), ("died-shut-down", false)] {
        let scene = QueueScene::new(name).await?;
        scene.run_guarded("db").await?;
        let receiver = Receiver::start().await?;
        let template = ("WEBHOOK_TEMPLATE", "{{ .Phase }}: {{ .Problem }}");
        let mut processor = scene
            .processor(&[("WEBHOOK_URL", &receiver.url()), template])
            .await?;
        let (action, _) = scene.aws.scale_in(&scene.instance_id);
        processor.wait_for_log("Pod cannot leave yet").await?;

        scene.aws.expire(&action);
        (scene.aws).send(messages::state_change(&scene.instance_id, "shutting-down"));
        processor.wait_for_log("kind=STATE_CHANGE").await?;
        let pods = scene.namespace.api::<Pod>();
        if is_collected {
            scene.kubelet.power_off(&scene.name).await?;
            pods.delete("db", &DeleteParams::default().grace_period(0))
                .await?;
        } else {
            let failed = kube::api::Patch::Merge(json!({"status": {"phase": "Failed"}}));
            pods.patch_status("db", &Default::default(), &failed)
                .await?;
        }
        let posts = receiver.wait_for(2).await?;
        assert!(
            posts[0].body.contains("(PodDisruptionBudget db)"),
            "{posts:#?}"
        );
        (scene.aws).send(messages::state_change(&scene.instance_id, "terminated"));
        for post in receiver.wait_for(3).await? {
            assert!(post.body.starts_with("failed: the node died"), "{post:?}");
        }
        let report = processor.wait_for_log("Interruption report").await?;
        assert!(
            report.contains("outcome=failed") && report.contains("db: it went down"),
            "{report}"
        );
        assert!(!processor.log().contains("successfully"));
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_stays_terminating_is_shown_as_stuck() -> Result<()> {
    let scene = Scene::with_role("stuck-shown", Role::watching().with_events()).await?;
    scene.run(PodSpec::new("hung").grace(1)).await?;
    scene.kubelet.stop();
    let (_agent, address) = serve(scene.agent_command(&[EVENTS])?).await?;
    scene.imds.raise_spot();
    let cause = "its kubelet has not stopped it";
    let page = status_when(address, |status| status["counts"]["stuck"] == 1).await?;
    for shown in [&page["interruptions"][0], &status(&scene).await?] {
        assert_eq!([&shown["state"], &shown["pods"][0]["state"]], ["stuck"; 2]);
        assert!(
            shown["pods"][0]["reason"].to_string().contains(cause),
            "{shown}"
        );
    }
    wait_for_pod_event(&scene, "hung", "PodStuck", cause).await
}

#[tokio::test]
async fn a_finalizer_is_named_even_after_the_drain_has_stopped_waiting() -> Result<()> {
    let scene = Scene::new("stuck-finalizer").await?;
    scene.run(PodSpec::new("kept")).await?;
    let keep = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    fixtures::patch(&scene.namespace.api::<Pod>(), "kept", keep).await?;
    let (_agent, address) = serve(scene.agent_command(&[])?).await?;
    scene.imds.raise_spot();
    let page = status_when(address, |status| status["counts"]["done"] == 1).await?;
    let pod = &page["interruptions"][0]["pods"][0];
    assert!(
        pod["state"] == "stuck" && pod["reason"].to_string().contains("example.com/keep"),
        "{pod}"
    );
    Ok(())
}

#[tokio::test]
async fn the_schedulers_reason_reaches_the_pod_and_stays_current() -> Result<()> {
    for (name, role, strategy, reason) in [
        ("why-blocked", Role::incumbent(), "evict", "DrainBlocked"),
        ("why-waiting", Role::strategies(), "paced", "DrainWaiting"),
    ] {
        let scene = Scene::with_role(name, role.with_events()).await?;
        let web = App::deployment(&scene, "web", 2).await?;
        scene.namespace.budget("web", 1).await?;
        let env = [EVENTS, ("DRAIN_STRATEGY", strategy)];
        let (_agent, address) = serve(scene.agent_command(&env)?).await?;
        scene.imds.raise_spot();
        let says = |text: &'static str| move |status: &Value| status.to_string().contains(text);
        status_when(address, says("were unschedulable")).await?;
        let held = scene.namespace.pods_on(name).await?;
        let held = held
            .iter()
            .find(|it| it.metadata.deletion_timestamp.is_none());
        let held = held.map(ResourceExt::name_any).unwrap_or_default();
        wait_for_pod_event(
            &scene,
            &held,
            reason,
            "a replacement cannot be scheduled: 0/",
        )
        .await?;
        assert!(says("a replacement cannot be scheduled")(
            &status(&scene).await?
        ));

        scene.kubelet.hold_starts();
        scene.add_spare_node().await?;
        status_when(address, |status| !says("cannot be scheduled")(status)).await?;
        scene.kubelet.resume_starts();
        web.wait_until_moved().await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_annotation_that_cannot_be_read_is_warned_of() -> Result<()> {
    let scene = Scene::with_role("unreadable", Role::watching().with_events()).await?;
    let job = PodSpec::new("job").annotation(&ours("let-finish"), "10m");
    scene.run(job).await?;
    let warning = r#"let-finish is "10m", not true or false"#;
    let (_, plan) = scene.command(&["plan", &scene.name], &[]).await?;
    assert!(plan.contains(warning), "{plan}");
    let mut agent = scene.agent(&[EVENTS]).await?;
    scene.imds.raise_spot();
    let line = agent.wait_for_log("An annotation is not obeyed").await?;
    assert!(
        line.contains("WRN") && line.contains("unreadable/job"),
        "{line}"
    );
    wait_for_pod_event(&scene, "job", "AnnotationIgnored", warning).await
}

#[tokio::test]
async fn status_shows_every_node_without_a_handler_or_a_port() -> Result<()> {
    let scene = QueueScene::with("status-command", Setup::full()).await?;
    scene.run_guarded("db").await?;
    let (empty, slow) = (
        scene.add_node("empty").await?,
        scene.add_node("slow").await?,
    );
    let lingers = PodSpec::new("slow")
        .grace(600)
        .stops_in(Duration::from_secs(600));
    scene.run_on(&slow, lingers).await?;
    let mut processor = scene.processor(&[]).await?;
    for instance in [&empty.instance_id, &slow.instance_id, &scene.instance_id] {
        scene.aws.send(messages::spot(instance));
    }
    let table = async || anyhow::Ok(scene.command(&["status"], &[]).await?.1);
    wait::until("all three", async || {
        let text = table().await?;
        Ok(["blocked", "running", "done"]
            .iter()
            .all(|it| text.contains(it)))
    })
    .await?;
    processor.kill()?;
    let text = table().await?;
    let nodes = text
        .lines()
        .skip(3)
        .take(3)
        .filter_map(|it| it.split(' ').next());
    assert_eq!(
        Vec::from_iter(nodes),
        [&scene.name, &slow.name, &empty.name],
        "{text}"
    );
    assert!(text.contains("No handler pod is found"), "{text}");
    assert!(text.contains("budget db allows no disruption"), "{text}");

    Api::<Node>::all(scene.client.clone())
        .delete(&empty.name, &Default::default())
        .await?;
    assert_eq!(
        scene.command(&["status", &empty.name], &[]).await?.0,
        Some(1)
    );
    Ok(())
}
