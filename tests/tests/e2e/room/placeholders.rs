//! Which pods get a placeholder, and what it is made of.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, ResourceExt};
use nth_tests::aws::messages;
use nth_tests::cluster::Role;
use nth_tests::fixtures::create;
use nth_tests::kubelet::POOL_LABEL;
use nth_tests::process::Process;
use nth_tests::wait;
use serde_json::{Value, json};

use super::*;
use crate::scene::QUIET;
use crate::strategies::node;

fn label_in(key: &str, value: &str) -> Value {
    json!({"key": key, "operator": "In", "values": [value]})
}

/// Binds the claim `data` to a volume in the scene's zone.
async fn add_volume(scene: &Scene, zone: &Value) -> Result<()> {
    let size = json!({"storage": "1Gi"});
    let volume = json!({"metadata": {"name": scene.name}, "spec": {
        "capacity": size, "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
    }});
    create::<PersistentVolume>(&Api::all(scene.client.clone()), volume).await?;
    let claim = json!({
        "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": scene.name},
    });
    create::<PersistentVolumeClaim>(&scene.namespace.api(), claim)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_blocked_pod_gets_a_placeholder_of_its_size_and_place_until_it_has_a_successor()
-> Result<()> {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let scene = agent_scene("room-blocked").await?;
    let zone = label_in("topology.kubernetes.io/zone", "us-east-1a");
    add_volume(&scene, &zone).await?;
    let linux = label_in("kubernetes.io/os", "linux");
    let toleration = json!({"key": "spot", "operator": "Exists", "effect": "NoSchedule"});
    let container = |name, cpu| json!({"name": name, "image": "simulated", "resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}});
    let pod = template(&scene, "db")
        .spec("containers", json!([container("a", "1500m"), container("b", "1")]))
        .spec("tolerations", json!([toleration]))
        .spec("affinity", json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [linux]}]}}}))
        .spec("volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    let db = App::deployment_of(&scene, pod, 1).await?;
    scene.namespace.budget("db", 1).await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let _agent = scene.agent(&env(&scene, &[])).await?;

    scene.imds.raise_spot();
    let placeholder = placeholders(&scene, 1).await?.remove(0);
    assert!(!placeholder.labels().contains_key("app"));
    let spec = json!(placeholder.spec);
    let size = json!({"cpu": "2500m", "memory": "2147483648"});
    let resources = json!({"requests": size, "limits": size});
    assert_eq!(spec["containers"][0]["resources"], resources);
    assert_eq!(spec["containers"][0]["image"], "nth:test");
    assert_eq!(spec["priority"], -10);
    assert_eq!(spec["nodeSelector"], json!({POOL_LABEL: scene.name}));
    assert_eq!(spec["tolerations"][0], toleration);
    let terms = &spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"];
    assert_eq!(*terms, json!([{"matchExpressions": [linux, zone]}]));
    web.wait_until_stopped().await?;
    assert_eq!(reserved_for(&scene).await?, [db.originals[0].name_any()]);

    // There is no other node, so the successor is Pending, and asks for room itself.
    scene.release("db").await?;
    wait_until_none_is_left(&scene).await?;
    assert!(
        db.pods()
            .await?
            .iter()
            .any(|it| !db.is_original(&it.uid().unwrap()))
    );
    Ok(())
}

#[tokio::test]
async fn a_stateful_set_has_room_asked_for_at_once_though_it_makes_its_pods_one_by_one()
-> Result<()> {
    let scene = queue_scene("room-stateful").await?;
    // A pod that went before db-0's eviction would be made again at once.
    let pod = template(&scene, "db").stops_in(Duration::from_secs(2));
    scene.namespace.stateful_set(pod, 3).await?;
    let db = App::running(&scene, "db", 3).await?;
    let _processor = scene.processor(&env(&scene, &[])).await?;

    scene.aws.send(messages::spot(&scene.instance_id));
    scene.wait_until_done().await?;
    // db-0 is Pending, and the others are made only once it is Ready.
    let later = async || Ok(reserved_for(&scene).await? == ["db-1", "db-2"]);
    wait::until("db-0 to ask for room itself", later).await?;
    wait::holds(QUIET, "the placeholders outlast the drain", later).await?;

    let mut new = node(&scene, "new");
    new.room = 3;
    scene.kubelet.register(&new).await?;
    db.wait_until_moved().await?;
    wait_until_none_is_left(&scene).await
}

#[tokio::test]
async fn pods_that_wait_for_their_turn_or_their_work_get_one_and_released_pods_do_not() -> Result<()>
{
    let scene = agent_scene("room-waits").await?;
    let strategy = "aws-node-termination-handler/drain-strategy";
    let paced = template(&scene, "paced").annotation(strategy, "paced");
    let paced = App::deployment_of(&scene, paced, 3).await?;
    App::deployment_of(
        &scene,
        template(&scene, "work").annotation(LET_FINISH, "true"),
        1,
    )
    .await?;
    let web = App::deployment(&scene, "web", 2).await?;
    let settings = env(&scene, &[("DRAIN_STRATEGY", "replace-first")]);
    let _agent = scene.agent(&settings).await?;

    scene.imds.raise_spot();
    web.wait_until_released().await?;
    wait::until("one paced pod to go", async || Ok(paced.stops().len() == 1)).await?;
    let are_reserved = async || {
        let pods = reserved_for(&scene).await?;
        let apps = pods.iter().filter_map(|pod| pod.split('-').next());
        Ok(apps.eq(["paced", "paced", "work"]))
    };
    wait::until("the pods that wait to have placeholders", are_reserved).await?;
    wait::holds(QUIET, "no other gets one", are_reserved).await?;
    Ok(())
}

#[tokio::test]
async fn their_number_is_bounded_and_a_freed_place_is_used() -> Result<()> {
    let scene = agent_scene("room-bounded").await?;
    blocked(&scene, "web", 4).await?;
    let mut agent = scene
        .agent(&env(&scene, &[("MAX_PLACEHOLDERS", "2")]))
        .await?;
    scene.imds.raise_spot();
    agent.wait_for_log("MAX_PLACEHOLDERS is 2").await?;
    placeholders(&scene, 2).await?;
    let first = reserved_for(&scene).await?;
    wait::holds(QUIET, "no more are made", async || {
        Ok(reserved_for(&scene).await? == first)
    })
    .await?;

    let pods = scene.namespace.api::<Pod>();
    pods.delete(&first[0], &Default::default()).await?;
    wait::until("another pod to get one", async || {
        let now = reserved_for(&scene).await?;
        Ok(now.len() == 2 && !now.contains(&first[0]))
    })
    .await
}

#[tokio::test]
async fn without_the_permission_the_drain_goes_on_and_says_so_once() -> Result<()> {
    let scene = Scene::on(plane::shared().await?, "room-forbidden", Role::incumbent()).await?;
    let db = App::stateful_set(&scene, "db", 2).await?;
    let mut agent = scene.agent(&env(&scene, &[])).await?;
    scene.imds.raise_spot();
    db.wait_until_stopped().await?;
    agent.wait_for_log("reserving no room").await?;
    scene.wait_until_done().await?;
    assert_eq!(agent.log().matches("create jobs").count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_makes_none() -> Result<()> {
    let scene = agent_scene("room-dry").await?;
    App::stateful_set(&scene, "db", 1).await?;
    let mut agent = scene.agent(&env(&scene, &[("DRY_RUN", "true")])).await?;
    scene.imds.raise_spot();
    agent
        .wait_for_log("would have been cordoned and drained")
        .await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(jobs(&scene).await?.is_empty() && !agent.log().contains("Placeholder"));
    Ok(())
}

#[tokio::test]
async fn settings_that_do_not_go_together_are_refused_by_name() -> Result<()> {
    let scene = Scene::new("room-settings").await?;
    let on = ("RESERVE_CAPACITY", "true");
    for (settings, cause) in [
        (&[on, ("NAMESPACE", "a")][..], "PLACEHOLDER_IMAGE"),
        (&[on, ("PLACEHOLDER_IMAGE", "a")], "NAMESPACE"),
        (
            &[("EVENT_ACTIONS", "rebalance=prepare")],
            "RESERVE_CAPACITY",
        ),
        (&[("EVENT_ACTIONS", "spot=prepare")], "for rebalance alone"),
    ] {
        let mut agent = Process::spawn(scene.agent_command(settings)?)?;
        assert!(!agent.exit_status().await?.success());
        assert!(agent.log().contains(cause), "{}", agent.log());
    }
    Ok(())
}
