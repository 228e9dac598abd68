//! What `plan` says of replacements that cannot be placed, or not in time.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use nth_tests::cluster::Role;
use nth_tests::downtime::Downtime;
use nth_tests::fixtures::{PodSpec, create, patch};
use nth_tests::kubelet::{NodeSpec, POOL_LABEL};
use nth_tests::wait;
use serde_json::{Value, json};

use crate::scene::{Env, Scene, ours};

const REPLACE_FIRST: Env = &[("DRAIN_STRATEGY", "replace-first")];
const ZONE: &str = "topology.kubernetes.io/zone";

async fn scene(name: &str) -> Result<Scene> {
    Scene::with_role(name, Role::strategies()).await
}

/// Runs a Deployment on the nodes that the pool has so far.
async fn deploy(scene: &Scene, pod: PodSpec, replicas: u32) -> Result<()> {
    let made = scene
        .namespace
        .deployment(pod.in_pool(&scene.name), replicas)
        .await?;
    let name = made.metadata.name.unwrap_or_default();
    scene
        .namespace
        .wait_until_running(&name, replicas as usize)
        .await
        .map(drop)
}

async fn add_node(scene: &Scene, suffix: &str, zone: &str) -> Result<String> {
    let mut node = NodeSpec::new(&format!("{}-{suffix}", scene.name), &scene.name);
    node.zone = zone.into();
    scene.kubelet.register(&node).await?;
    Ok(node.name)
}

/// What the plan with these arguments says of a workload.
async fn said(scene: &Scene, args: &[&str], env: Env<'_>, app: &str) -> Result<Value> {
    let (_, json) = scene
        .command(&[&["plan", "-ojson"], args].concat(), env)
        .await?;
    let plan: Value = serde_json::from_str(&json)?;
    let is_ours = |it: &&Value| it["workload"].as_str().is_some_and(|it| it.ends_with(app));
    let found = plan["workloads"]
        .as_array()
        .into_iter()
        .flatten()
        .find(is_ours);
    found
        .cloned()
        .with_context(|| format!("{app} is not in {plan:#}"))
}

fn mentions(value: &Value, text: &str) -> bool {
    value.to_string().contains(text)
}

#[tokio::test]
async fn on_a_full_cluster_the_plan_fails_and_the_reclaim_bears_it_out() -> Result<()> {
    let scene = scene("plan-full").await?;
    deploy(&scene, PodSpec::new("web").cpus(8), 1).await?;
    let spare = scene.add_spare_node().await?;
    let (code, text) = scene.command(&["plan", &scene.name], REPLACE_FIRST).await?;
    assert_eq!(code, Some(0), "{text}");
    assert!(text.contains("No problem found.\nNot checked: "), "{text}");

    scene
        .namespace
        .pod(PodSpec::new("filler").cpus(60).on(&spare))
        .await?;
    let id = format!(" {} ", scene.instance_id.to_uppercase());
    let (code, text) = scene.command(&["plan", &id], REPLACE_FIRST).await?;
    assert_eq!(code, Some(1), "{text}");
    for part in [
        "until room is added",
        "1 too full",
        "Fix: keep room for 8000m cpu",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }

    let _agent = scene.agent(REPLACE_FIRST).await?;
    let soon = jiff::Timestamp::now() + Duration::from_secs(40);
    scene.imds.set_spot("terminate", soon);
    let is_down = async || Ok(Downtime::of("web", &scene.kubelet.timeline()).serving() == 0);
    wait::until("the outage", is_down).await
}

#[tokio::test]
async fn two_workloads_that_race_for_one_place_are_both_warned_of() -> Result<()> {
    let scene = scene("plan-race").await?;
    for app in ["one", "two"] {
        deploy(&scene, PodSpec::new(app).cpus(8), 1).await?;
    }
    let spare = scene.add_spare_node().await?;
    scene
        .namespace
        .pod(PodSpec::new("filler").cpus(50).on(&spare))
        .await?;
    for app in ["one", "two"] {
        let said = said(&scene, &[&scene.name], REPLACE_FIRST, app).await?;
        assert!(
            said["outage"] != "none" && said["worstDownSeconds"].is_null(),
            "{said}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn each_placement_rule_is_named_when_it_keeps_a_replacement_out() -> Result<()> {
    let scene = scene("plan-rules").await?;
    let required = |kind: &str, terms| json!({kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    let near =
        |app: &str| json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": app}}}]);
    let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let zone = json!({"key": ZONE, "operator": "In", "values": ["us-east-1a"]});
    let in_zone = json!({"nodeSelectorTerms": [{"matchExpressions": [zone]}]});
    let port = json!([{"name": "main", "image": "simulated", "ports": [{"containerPort": 80, "hostPort": 80}]}]);
    let mut spread = near("spread");
    spread[0]["maxSkew"] = json!(1);
    spread[0]["minDomains"] = json!(3);
    spread[0]["whenUnsatisfiable"] = json!("DoNotSchedule");
    scene.namespace.zonal_claim("data", "us-east-1a").await?;
    scene.run(PodSpec::new("friend")).await?;
    let apps = [
        (
            "zonal",
            "affinity",
            required("nodeAffinity", in_zone),
            "node selector or affinity",
        ),
        ("disk", "volumes", claim, "volume's reach"),
        (
            "shy",
            "affinity",
            required("podAntiAffinity", near("other")),
            "anti-affinity",
        ),
        ("shunned", "priority", json!(0), "anti-affinity"),
        (
            "clingy",
            "affinity",
            required("podAffinity", near("friend")),
            "its pod affinity",
        ),
        ("port", "containers", port.clone(), "host port"),
        (
            "spread",
            "topologySpreadConstraints",
            spread,
            "topology spread",
        ),
        ("pinned", "nodeName", json!(scene.name), "names a lost node"),
    ];
    for (app, field, value, _) in &apps {
        deploy(&scene, PodSpec::new(app).spec(field, value.clone()), 1).await?;
    }
    deploy(&scene, PodSpec::new("free"), 1).await?;
    let other = add_node(&scene, "b", "us-east-1b").await?;
    let shuns = required("podAntiAffinity", near("shunned"));
    let neighbour = PodSpec::new("other")
        .spec("affinity", shuns)
        .spec("containers", port);
    scene.namespace.pod(neighbour.on(&other)).await?;
    scene
        .namespace
        .pod(PodSpec::new("twin").label("app", "spread").on(&other))
        .await?;

    for (app, .., cause) in apps {
        let said = said(&scene, &[&scene.name], &[], app).await?;
        assert!(
            said["downSeconds"].is_null() && mentions(&said["cause"], cause),
            "{said}"
        );
    }
    let free = said(&scene, &[&scene.name], REPLACE_FIRST, "free").await?;
    assert_eq!(free["outage"], "none", "{free}");

    let nodes = kube::Api::<Node>::all(scene.client.clone());
    let taint = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    patch(&nodes, &other, taint).await?;
    let free = said(&scene, &[&scene.name], REPLACE_FIRST, "free").await?;
    assert!(mentions(&free["cause"], "1 tainted"), "{free}");
    Ok(())
}

#[tokio::test]
async fn a_zone_an_instance_type_or_a_selector_is_lost_at_once() -> Result<()> {
    let scene = scene("plan-zone").await?;
    scene
        .patch_node(json!({"spec": {"unschedulable": true}}))
        .await?;
    add_node(&scene, "one", "plan-zone-x").await?;
    add_node(&scene, "two", "plan-zone-x").await?;
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    let web = PodSpec::new("web").spec("affinity", apart);
    deploy(&scene, web.starts_in(Duration::from_secs(3)), 2).await?;
    add_node(&scene, "three", "plan-zone-y").await?;

    let (zone, pool) = (
        format!("{ZONE}=plan-zone-x"),
        format!("{POOL_LABEL}=plan-zone"),
    );
    assert_eq!(
        said(&scene, &["-l", &zone], &[], "web").await?["outage"],
        "none"
    );
    for args in [
        &["--zone", " Plan-Zone-X"][..],
        &["-l", &zone, "--together"],
    ] {
        let said = said(&scene, args, &[], "web").await?;
        assert_eq!(
            (&said["outage"], &said["unplacedReplicas"]),
            (&json!("expected"), &json!(1))
        );
        assert_eq!(said["downSeconds"], said["startSeconds"], "{said}");
        assert!(said["startSeconds"].as_u64() >= Some(3), "{said}");
    }
    let paced = said(
        &scene,
        &["--zone=plan-zone-x"],
        &[("DRAIN_STRATEGY", "paced")],
        "web",
    )
    .await?;
    assert_eq!(paced["outage"], "none", "{paced}");
    let all = said(
        &scene,
        &["--instance-type", "M5.large", "-l", &pool],
        &[],
        "web",
    )
    .await?;
    assert!(all["downSeconds"].is_null(), "{all}");

    let (code, text) = scene
        .command(&["plan", "--zone", "plan-zone-z"], &[])
        .await?;
    assert!(code != Some(0) && text.is_empty(), "{text}");
    Ok(())
}

#[tokio::test]
async fn paced_replicas_that_are_deleted_together_at_the_deadline_are_an_outage() -> Result<()> {
    let scene = scene("plan-late").await?;
    deploy(
        &scene,
        PodSpec::new("web").starts_in(Duration::from_secs(8)),
        2,
    )
    .await?;
    scene.namespace.budget("web", 2).await?;
    scene.add_spare_node().await?;
    let env = &[("DRAIN_STRATEGY", "paced"), ("ON_DEADLINE", "delete")];
    let said = said(&scene, &[&scene.name], env, "web").await?;
    assert_eq!(said["outage"], "expected", "{said}");
    assert!(mentions(&said["cause"], "is deleted after 85 s"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_start_that_outlasts_the_wait_and_a_no_execute_taint_are_outages() -> Result<()> {
    let scene = scene("plan-slow").await?;
    deploy(
        &scene,
        PodSpec::new("web").starts_in(Duration::from_secs(8)),
        1,
    )
    .await?;
    scene.add_spare_node().await?;
    let outage = async |more: Env<'_>| {
        let said = said(
            &scene,
            &[&scene.name],
            &[REPLACE_FIRST, more].concat(),
            "web",
        )
        .await?;
        anyhow::Ok(said["outage"].clone())
    };
    assert_eq!(outage(&[]).await?, "none");
    assert_eq!(
        outage(&[("NODE_TERMINATION_GRACE_PERIOD", "40")]).await?,
        "expected"
    );
    assert_eq!(
        outage(&[("TAINT_NODE", "true"), ("TAINT_EFFECT", "NoExecute")]).await?,
        "expected"
    );
    Ok(())
}

#[tokio::test]
async fn a_namespace_narrows_the_result_and_strict_fails_for_a_warning() -> Result<()> {
    let (scene, other) = (
        scene("plan-filter").await?,
        scene("plan-filter-other").await?,
    );
    deploy(&scene, PodSpec::new("web"), 1).await?;
    let job = PodSpec::new("job").annotation(&ours("let-finish"), "10m");
    other.namespace.pod(job.on(&scene.name)).await?;
    let plan = async |more: &[&str]| {
        scene
            .command(&[&["plan", &scene.name], more].concat(), &[])
            .await
    };

    assert_eq!(plan(&[]).await?.0, Some(1));
    let (code, text) = plan(&["-n", &other.name]).await?;
    assert!(
        code == Some(0) && !text.contains("/web") && text.contains("Warning: "),
        "{text}"
    );
    assert_eq!(plan(&["-n", &other.name, "--strict"]).await?.0, Some(1));
    let (code, text) = plan(&["--namespace", "plan-misspelt"]).await?;
    assert!(code != Some(0) && text.is_empty(), "{text}");
    Ok(())
}

#[tokio::test]
async fn only_a_pause_pod_of_low_priority_counts_as_room() -> Result<()> {
    let scene = scene("plan-preempt").await?;
    let class = json!({"metadata": {"name": "plan-preempt"}, "value": -1});
    create::<PriorityClass>(&kube::Api::all(scene.client.clone()), class).await?;
    deploy(&scene, PodSpec::new("web").cpus(8), 1).await?;
    for (suffix, image, code) in [
        ("batch", "batch", 1),
        ("pause", "example.com/pause:3.10", 0),
    ] {
        let node = add_node(&scene, suffix, "us-east-1a").await?;
        let pod =
            PodSpec::new(suffix).spec("containers", json!([{"name": "main", "image": image}]));
        let pod = pod
            .cpus(64)
            .spec("priorityClassName", json!("plan-preempt"));
        scene.namespace.pod(pod.on(&node)).await?;
        let (found, text) = scene.command(&["plan", &scene.name], REPLACE_FIRST).await?;
        assert_eq!(
            (found, text.contains("preemption")),
            (Some(code), code == 1),
            "{text}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_replica_on_a_node_with_a_real_notice_is_not_safe() -> Result<()> {
    let scene = scene("plan-second").await?;
    let spare = scene.add_spare_node().await?;
    let web = crate::strategies::app::one_per_node(&scene, "web");
    deploy(&scene, web, 2).await?;
    assert_eq!(said(&scene, &[&spare], &[], "web").await?["outage"], "none");
    let _agent = scene.agent(&[("CORDON_ONLY", "true")]).await?;
    scene.imds.raise_spot();
    scene.wait_until_cordoned().await?;
    assert_eq!(
        said(&scene, &[&spare], &[], "web").await?["outage"],
        "possible"
    );
    Ok(())
}

#[tokio::test]
async fn a_task_is_no_outage_and_what_is_unsure_or_stuck_is_said() -> Result<()> {
    let scene = scene("plan-odd").await?;
    let (namespace, pods) = (&scene.namespace, scene.namespace.api::<Pod>());
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Workflow", "name": "flow", "uid": "1", "controller": true});
    scene
        .run(PodSpec::new("step").spec("restartPolicy", json!("Never")))
        .await?;
    patch(
        &pods,
        "step",
        json!({"metadata": {"ownerReferences": [owner]}}),
    )
    .await?;
    let (code, text) = scene.command(&["plan", &scene.name], &[]).await?;
    assert_eq!(code, Some(0), "{text}");

    scene.run(PodSpec::new("kept").grace(1)).await?;
    patch(
        &pods,
        "kept",
        json!({"metadata": {"finalizers": ["example.com/keep"]}}),
    )
    .await?;
    pods.delete("kept", &Default::default()).await?;
    namespace
        .stateful_set(PodSpec::new("db").in_pool(&scene.name), 1)
        .await?;
    namespace.wait_until_running("db", 1).await?;
    let template = json!({"metadata": {"annotations": {"new": "yes"}}});
    let change = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": template}});
    patch(&namespace.api::<StatefulSet>(), "db", change).await?;
    wait::until("the plan to say both", async || {
        let (_, text) = scene.command(&["plan", &scene.name], &[]).await?;
        Ok(text.contains("the finalizer example.com/keep") && text.contains("newer template"))
    })
    .await
}
