//! What a pod or a namespace can ask for.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::imds::Maintenance;
use nth_tests::wait;

use crate::policy::rig::{Mode, Rig};
use crate::scene::{Scene, ours};
use crate::strategies::app::{App, STRATEGY, template};

fn listener(name: &str) -> PodSpec {
    let pod = PodSpec::new(name).annotation(&ours("notify"), "true");
    pod.annotation(&ours("let-finish"), "true")
}

/// Waits until the pod has that reason, and returns its deadline.
async fn told(scene: &Scene, pod: &str, reason: Option<&str>) -> Result<Option<Timestamp>> {
    let what = format!("{pod} to be told {reason:?}");
    let deadline = wait::until_some(&what, async || {
        let pod = scene.namespace.api::<Pod>().get(pod).await?;
        let get = |name| pod.annotations().get(&ours(name)).cloned();
        Ok((get("reason").as_deref() == reason).then(|| get("deadline")))
    });
    Ok(deadline.await?.map(|text| text.parse()).transpose()?)
}

#[tokio::test]
async fn a_pod_is_told_at_the_notice_even_if_the_drain_is_not_due() -> Result<()> {
    for (mode, name) in [(Mode::Agent, "notify-agent"), (Mode::Queue, "notify-queue")] {
        let rig = Rig::with_role(mode, name, Role::strategies()).await?;
        rig.run(listener("job")).await?;
        let other = PodSpec::new("other").annotation(&ours("let-finish"), "true");
        rig.run(other).await?;
        let env = [
            ("EVENT_ACTIONS", "rebalance=taint"),
            ("NODE_TERMINATION_GRACE_PERIOD", "5"),
        ];
        let _handler = rig.start(&env).await?;
        rig.rebalance();
        assert_eq!(
            told(&rig, "job", Some("REBALANCE_RECOMMENDATION")).await?,
            None
        );
        let before = Timestamp::now().as_second();
        rig.spot_in(100)?;
        let deadline = told(&rig, "job", Some("SPOT_ITN")).await?;
        assert!((100..=101).contains(&(deadline.unwrap_or_default().as_second() - before)));
        // A spot warning from the queue is due at once.
        assert!(matches!(mode, Mode::Queue) || !rig.marks().await?.cordoned);
        assert_eq!(told(&rig, "other", None).await?, None);
    }
    Ok(())
}

#[tokio::test]
async fn a_notice_is_withdrawn_with_its_event_even_after_a_restart() -> Result<()> {
    let scene = Scene::with_role("notify-cancel", Role::strategies()).await?;
    scene.run(listener("job")).await?;
    let window =
        Timestamp::from_second(Timestamp::now().as_second())? + SignedDuration::from_hours(48);
    let reboot = Maintenance::new("instance-event-1", "system-reboot", window);
    scene.imds.set_maintenance(std::slice::from_ref(&reboot));
    let mut agent = scene.agent(&[]).await?;
    assert_eq!(
        told(&scene, "job", Some("SCHEDULED_EVENT")).await?,
        Some(window)
    );
    scene.wait_until_cordoned().await?;
    agent.kill()?;
    scene.imds.set_maintenance(&[reboot.in_state("canceled")]);
    let _agent = scene.agent(&[]).await?;
    assert_eq!(told(&scene, "job", None).await?, None);
    Ok(())
}

#[tokio::test]
async fn without_the_permission_the_log_says_that_a_pod_was_not_told() -> Result<()> {
    let scene = Scene::new("notify-forbidden").await?;
    scene.run(listener("job")).await?;
    let mut agent = scene.agent(&[]).await?;
    scene.imds.raise_spot();
    let line = agent.wait_for_log("Cannot notify the pod").await?;
    assert!(line.contains("patch pods"), "{line}");
    Ok(())
}

#[tokio::test]
async fn the_pods_strategy_beats_its_namespaces_which_beats_the_setting() -> Result<()> {
    for (mode, name) in [(Mode::Agent, "ns-agent"), (Mode::Queue, "ns-queue")] {
        let rig = Rig::with_role(mode, name, Role::strategies()).await?;
        rig.annotate_namespace("drain-strategy", " Replace-First ")
            .await?;
        let inherits = App::deployment(&rig, "inherits", 1).await?;
        let own = template(&rig, "own").annotation(STRATEGY, "evict");
        let own = App::deployment_of(&rig, own, 2).await?;
        rig.add_spare_node().await?;
        let _handler = rig.start(&[("DRAIN_STRATEGY", "paced")]).await?;
        rig.spot_in(120)?;
        inherits.assert_replaced_first().await?;
        own.assert_evicted_at_once().await?;
    }
    Ok(())
}

#[tokio::test]
async fn wait_is_always_obeyed_and_delete_only_where_it_is_granted() -> Result<()> {
    const GRANT: &str = "ALLOW_DELETE_NAMESPACES";
    let case = async |name: &str, setting, of_namespace, of_pod, deleted: &[&str]| {
        let rig = Rig::with_role(Mode::Agent, name, Role::strategies()).await?;
        rig.annotate_namespace("on-deadline", of_namespace).await?;
        let own = PodSpec::new("own").annotation(&ours("on-deadline"), of_pod);
        for (name, pod) in [("inherits", PodSpec::new("inherits")), ("own", own)] {
            rig.run(pod).await?;
            rig.namespace.budget(name, 1).await?;
        }
        let mut agent = rig.start(&[setting]).await?;
        rig.spot_in(20)?;
        agent.wait_for_log("Pod cannot leave yet").await?;
        for pod in deleted {
            assert!(rig.wait_until_evicted(pod).await? <= Duration::from_secs(20));
        }
        let kept = ["inherits", "own"]
            .into_iter()
            .filter(|it| !deleted.contains(it));
        rig.pods_stay(&Vec::from_iter(kept)).await?;
        anyhow::Ok(agent.log().contains("does not grant"))
    };
    let warned = tokio::try_join!(
        case(
            "od-setting",
            ("ON_DEADLINE", "delete"),
            "wait",
            "delete",
            &["own"]
        ),
        case(
            "od-granted",
            (GRANT, "a, Policy-od-granted"),
            "Delete",
            "wait",
            &["inherits"]
        ),
        case("od-all", (GRANT, "*"), "wait", "delete", &["own"]),
        case("od-refused", (GRANT, "other"), "delete", "delete", &[]),
    )?;
    assert_eq!(warned, (false, false, false, true));
    Ok(())
}
