//! `doctor` in both modes.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::config::Kubeconfig;
use nth_tests::aws::{Fault, Group, LifecycleAction, MANAGED_TAG, Policy, messages};
use nth_tests::cluster::Role;
use nth_tests::imds::Tokens;
use nth_tests::{fixtures, ports};
use serde_json::{Value, json};

use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Env, Scene};
use crate::{load_balancers, room};

struct Report(Vec<Value>);

async fn output(mut command: Command, arguments: &[&str]) -> Result<(Option<i32>, String)> {
    command.arg("doctor").args(arguments);
    let output = tokio::process::Command::from(command).output().await?;
    let text = String::from_utf8(output.stdout)?;
    println!("{text}{}", String::from_utf8_lossy(&output.stderr));
    Ok((output.status.code(), text))
}

/// Checks that exactly `failed` fail, that the exit code agrees, and that only "ok" has no fix.
async fn doctor_with(command: Command, arguments: &[&str], failed: &[&str]) -> Result<Report> {
    let (code, text) = output(command, &[&["--output", "json"], arguments].concat()).await?;
    let json: Value = serde_json::from_str(&text)?;
    let report = Report(serde_json::from_value(json["checks"].clone())?);
    assert_eq!(report.with("failed"), failed);
    assert_eq!(code, Some(i32::from(!failed.is_empty())));
    assert_eq!(json["ok"], failed.is_empty());
    for check in &report.0 {
        assert_eq!(check["fix"].is_null(), check["status"] == "ok", "{check}");
    }
    Ok(report)
}

async fn doctor(command: Command, failed: &[&str]) -> Result<Report> {
    doctor_with(command, &[], failed).await
}

impl Report {
    fn with(&self, status: &str) -> Vec<&str> {
        let checks = self.0.iter().filter(|check| check["status"] == status);
        checks.filter_map(|check| check["check"].as_str()).collect()
    }

    fn says(&self, name: &str, text: &str) -> bool {
        (self.0.iter()).any(|check| check["check"] == name && check.to_string().contains(text))
    }
}

fn assert_only_reviews_were_written(scene: &Scene) -> Result<()> {
    let requests = scene.requests()?;
    assert!(!requests.is_empty());
    for request in requests.iter().filter(|request| request.is_write()) {
        assert!(
            request.resource.ends_with("subjectaccessreviews"),
            "{}",
            request.uri
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_agent_checks_the_permissions_of_its_settings() -> Result<()> {
    let scene = Scene::new("doctor-rbac").await?;
    let report = doctor(scene.agent_command(&[])?, &[]).await?;
    let watches = [
        "watch pods",
        "list poddisruptionbudgets",
        "watch poddisruptionbudgets",
        "list namespaces",
    ];
    assert_eq!(report.with("advice"), watches);
    assert!(report.with("unknown").is_empty() && report.says("metadata", &scene.instance_id));

    let features: Env = &[
        ("EMIT_KUBERNETES_EVENTS", "true"),
        ("ON_DEADLINE", "delete"),
    ];
    let missing = ["create events", "delete pods"];
    doctor(scene.agent_command(features)?, &missing).await?;
    let (code, table) = output(scene.agent_command(features)?, &[]).await?;
    assert_eq!(code, Some(1));
    assert!(table.contains("fix: add {apiGroups: [\"\"], resources: [events], verbs: [create]}"));
    assert!(table.ends_with("5 advice, 0 unknown, 2 failed\n"));

    // An administrator can ask about the handler's account; the handler itself may not.
    let account = ["--service-account", "kube-system/doctor-rbac"];
    let as_admin = || -> Result<Command> {
        let mut command = scene.agent_command(features)?;
        command.env("KUBECONFIG", scene.plane.admin_kubeconfig());
        Ok(command)
    };
    doctor(as_admin()?, &[]).await?;
    doctor_with(as_admin()?, &account, &missing).await?;
    let report = doctor_with(scene.agent_command(features)?, &account, &[]).await?;
    assert!(report.with("unknown").contains(&"patch nodes"));
    let misspelt = ["--service-account", "kube-system/doctor-rbca"];
    let report = doctor_with(as_admin()?, &misspelt, &["service account"]).await?;
    assert!(report.says("service account", "does not exist"));

    let full = scene
        .plane
        .account("doctor-full", Role::strategies())
        .await?;
    let mut command = scene.agent_command(&[
        ("DRAIN_STRATEGY", "replace-first"),
        ("WAIT_FOR_VOLUME_DETACH", "true"),
    ])?;
    command.env("KUBECONFIG", &full.kubeconfig);
    let report = doctor(command, &[]).await?;
    assert_eq!(report.with("ok").len(), report.0.len());
    assert!(
        report.says("list networkpolicies", "ok") && report.says("watch volumeattachments", "ok")
    );

    let mut command = scene.agent_command(&[])?;
    command.env(
        "KUBECONFIG",
        scene
            .plane
            .kubeconfig_via(&scene.account, ports::refusing_address()?)?,
    );
    assert_eq!(
        doctor(command, &["kubernetes"]).await?.with("unknown"),
        ["permissions", "node"]
    );
    assert_only_reviews_were_written(&scene)
}

#[tokio::test]
async fn the_agent_checks_metadata_its_node_and_the_webhook() -> Result<()> {
    let scene = Scene::new("doctor-imds").await?;
    let nowhere = format!("http://{}", ports::refusing_address()?);
    let laptop = [("INSTANCE_METADATA_URL", &*nowhere), ("NODE_NAME", "")];
    let report = doctor(scene.agent_command(&laptop)?, &[]).await?;
    assert_eq!(report.with("unknown"), ["node", "metadata", "hop limit"]);
    let pod = [laptop[0], ("KUBERNETES_SERVICE_HOST", "127.0.0.1")];
    doctor(scene.agent_command(&pod)?, &["metadata"]).await?;

    let url = format!("{nowhere}/s3cret");
    let wrong = [
        ("NODE_NAME", "no-such-node"),
        ("WEBHOOK_URL", &*url),
        ("WEBHOOK_TEMPLATE", "{{ .Nope }}"),
    ];
    let report = doctor(scene.agent_command(&wrong)?, &["node", "webhook"]).await?;
    assert!(report.says("webhook", "Nope") && !report.says("webhook", "s3cret"));

    let curly = [wrong[1], ("WEBHOOK_TEMPLATE", "{“text”: “{{ .Kind }}”}")];
    let report = doctor(scene.agent_command(&curly)?, &["webhook"]).await?;
    assert!(report.says("webhook", "curly quotes"));
    let as_text = ("WEBHOOK_HEADERS", r#"{"Content-Type":"text/plain"}"#);
    doctor(scene.agent_command(&[curly[0], curly[1], as_text])?, &[]).await?;

    scene.imds.set_tokens(Tokens::Hang { required: false });
    let report = doctor(scene.agent_command(&[])?, &[]).await?;
    assert!(report.with("advice").contains(&"hop limit"));
    scene.imds.set_tokens(Tokens::Hang { required: true });
    let report = doctor(scene.agent_command(&[])?, &["metadata", "hop limit"]).await?;
    assert!(report.says("hop limit", "--http-put-response-hop-limit 2"));
    Ok(())
}

#[tokio::test]
async fn the_processor_checks_aws_and_takes_no_message() -> Result<()> {
    const HOOKS: &str = "terminate hooks";
    let mut setup = Setup::full();
    setup.queue.max_receives = Some(10);
    let scene = QueueScene::with("doctor-queue", setup).await?;
    let aws = &scene.aws;
    let run =
        async |env: Env<'_>, failed: &[&str]| doctor(scene.processor_command(env)?, failed).await;

    aws.open(&LifecycleAction::launch(&scene.instance_id));
    assert!(run(&[], &[HOOKS]).await?.says(HOOKS, "workers has none"));
    let mut action = LifecycleAction::terminate(&scene.instance_id);
    action.timeout = Duration::from_secs(60);
    aws.open(&action);
    let message = aws.send(messages::lifecycle(&action));
    assert!(run(&[], &[HOOKS]).await?.says(HOOKS, "waits 60 s"));
    run(&[("HEARTBEAT_INTERVAL", "60")], &[HOOKS]).await?;
    let beat = ("HEARTBEAT_INTERVAL", "30");
    let healthy = run(&[beat], &[]).await?;
    assert_eq!(healthy.with("ok").len(), healthy.0.len());
    for action in [
        "sqs:ReceiveMessage",
        "sqs:DeleteMessage",
        "autoscaling:CompleteLifecycleAction",
        "autoscaling:RecordLifecycleActionHeartbeat",
    ] {
        aws.set_policy(Policy::full().without(action));
        let report = run(&[beat], &["iam actions"]).await?;
        assert!(report.says("iam actions", &format!("{action} is not allowed")));
    }
    aws.set_policy(Policy::full());

    aws.open(&LifecycleAction {
        hook: "Terminate-LC-Hook".into(),
        ..LifecycleAction::terminate(&scene.instance_id)
    });
    let shared = run(&[beat], &[]).await?;
    assert!(shared.with("advice") == [HOOKS] && shared.says(HOOKS, "MANAGED_HOOKS"));
    let named = run(&[beat, ("MANAGED_HOOKS", "drain")], &[]).await?;
    assert!(named.with("advice").is_empty());
    let misspelt = run(&[beat, ("MANAGED_HOOKS", "drian")], &[HOOKS]).await?;
    assert!(misspelt.says(HOOKS, "none named drian"));
    aws.delete_hook(&LifecycleAction {
        hook: "Terminate-LC-Hook".into(),
        ..action
    });

    let short = run(&[beat, ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "5")], &[]).await?;
    assert_eq!(short.with("advice"), ["redrive policy"]);
    run(
        &[beat, ("QUEUE_URL", &(aws.queue_url() + "-typo"))],
        &["queue"],
    )
    .await?;
    run(&[beat, ("QUEUE_URL", "")], &["settings"]).await?;
    let elect = [beat, ("LEADER_ELECT", "true"), ("NAMESPACE", "kube-system")];
    run(&elect, &["get leases", "update leases", "create leases"]).await?;
    let mut anonymous = scene.processor_command(&[])?;
    anonymous
        .env_remove("AWS_ACCESS_KEY_ID")
        .env_remove("AWS_SECRET_ACCESS_KEY");
    doctor(anonymous, &["credentials"]).await?;
    aws.fail("ec2", Fault::Throttle);
    assert!(
        run(&[], &[])
            .await?
            .with("unknown")
            .contains(&"managed tag")
    );
    aws.heal();

    aws.set_policy(Policy::incumbent().without("ec2:DescribeInstances"));
    run(&[], &["credentials"]).await?;
    aws.set_policy(Policy::incumbent());
    let unknown = ["queue", "redrive policy", HOOKS];
    assert_eq!(run(&[], &[]).await?.with("unknown"), unknown);

    let untagged = scene.add_node("untagged").await?;
    aws.update_instance(&untagged.instance_id, |instance| {
        drop(instance.tags.remove(MANAGED_TAG))
    });
    let nodes = Api::<Node>::all(scene.client.clone());
    let pool = |name: Value| json!({"metadata": {"labels": {"karpenter.sh/nodepool": name}}});
    fixtures::patch(&nodes, &untagged.name, pool(json!("default"))).await?;
    assert!(run(&[], &[]).await?.says("karpenter", &untagged.name));
    fixtures::patch(&nodes, &untagged.name, pool(Value::Null)).await?;
    let bare = json!({"metadata": {"name": "doctor-bare"}});
    fixtures::create(&nodes, bare).await?;
    let report = run(&[], &["provider ids", "managed tag"]).await?;
    assert!(report.says("provider ids", "doctor-bare"));
    assert!(report.says("managed tag", &untagged.name) && report.says("managed tag", MANAGED_TAG));

    assert!(aws.message(message).receives.is_empty());
    for call in aws.all_calls() {
        let is_read = ["Describe", "Get"].map(|read| call.operation.starts_with(read));
        assert!(is_read.contains(&true) || call.error.is_some(), "{call:?}");
    }
    assert_only_reviews_were_written(&scene)?;

    // Other queues: one with no redrive policy, and one that gives a message no second chance.
    for (max_receives, failed) in [
        (None, &["provider ids"][..]),
        (Some(1), &["provider ids", "redrive policy"]),
    ] {
        let other = nth_tests::aws::Aws::with_queue(nth_tests::aws::QueueOptions {
            fifo: false,
            max_receives,
        })
        .await?;
        other.set_policy(Policy::full());
        let command = nth_tests::product::queue_processor(&scene.account.kubeconfig, &other)?;
        let report = doctor(command, failed).await?;
        assert!(
            report.says("redrive policy", "maxReceiveCount")
                && report.says("managed tag", "does not know")
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_handler_that_would_drain_nothing_is_not_fine() -> Result<()> {
    let scene = Scene::new("doctor-actions").await?;
    let no_spot = ("ENABLE_SPOT_INTERRUPTION_DRAINING", "false");
    for setting in [("DRY_RUN", "true"), no_spot] {
        let report = doctor(scene.agent_command(&[setting])?, &[]).await?;
        assert!(report.with("advice").contains(&"actions"), "{setting:?}");
    }
    let nothing = [no_spot, ("ENABLE_SCHEDULED_EVENT_DRAINING", "false")];
    doctor(scene.agent_command(&nothing)?, &["actions"])
        .await
        .map(drop)
}

#[tokio::test]
async fn a_no_execute_taint_is_warned_of_here_and_at_start() -> Result<()> {
    let scene = Scene::new("doctor-no-execute").await?;
    let env = [("TAINT_EFFECT", "NoExecute"), ("TAINT_NODE", "true")];
    let report = doctor(scene.agent_command(&env)?, &[]).await?;
    assert!(report.says("taint", "past their PodDisruptionBudgets"));
    assert!(report.with("advice").contains(&"taint"));
    let agent = scene.agent(&env).await?;
    assert!(agent.log().contains("past their PodDisruptionBudgets"));

    let unused = doctor(scene.agent_command(&env[..1])?, &[]).await?;
    assert!(!unused.says("taint", "NoExecute"));
    Ok(())
}

#[tokio::test]
async fn the_processor_checks_that_groups_can_grow_and_placeholders_can_run() -> Result<()> {
    const GROW: &str = "room to grow";
    let setup = Setup {
        role: room::role(),
        ..Setup::full()
    };
    let scene = QueueScene::with("doctor-room", setup).await?;
    room::add_priority_class(&scene).await?;
    let aws = &scene.aws;
    aws.open(&LifecycleAction::terminate(&scene.instance_id));
    let run = async |more: Env<'_>, failed: &[&str]| {
        doctor(scene.processor_command(&room::env(&scene, more))?, failed).await
    };

    aws.add_group(Group::default());
    assert!(run(&[], &[]).await?.with("ok").contains(&GROW), "on demand");
    aws.update_instance(&scene.instance_id, |it| it.set_spot_status("fulfilled"));
    aws.add_group(Group {
        max: 1,
        ..Group::default()
    });
    let report = run(&[], &[]).await?;
    assert!(report.with("advice").ends_with(&[GROW; 2]));
    assert!(report.says(GROW, "no CapacityRebalance") && report.says(GROW, "--max-size 2"));
    for class in ["missing", "system-node-critical"] {
        run(&[("PLACEHOLDER_PRIORITY_CLASS", class)], &["placeholders"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_processor_checks_what_the_wait_for_load_balancers_needs() -> Result<()> {
    let setup = Setup {
        role: load_balancers::role(),
        ..Setup::full()
    };
    let scene = QueueScene::with("doctor-targets", setup).await?;
    let command = || scene.processor_command(&[("WAIT_FOR_LOAD_BALANCERS", "true")]);
    let mut action = LifecycleAction::terminate(&scene.instance_id);
    action.timeout = Duration::from_secs(300);
    scene.aws.open(&action);
    let report = doctor(command()?, &["terminate hooks"]).await?;
    assert!(report.says("terminate hooks", "may take 480 s"));

    let action = "elasticloadbalancing:DescribeTargetHealth";
    scene.aws.set_policy(Policy::full().without(action));
    let report = doctor(command()?, &["load balancers", "terminate hooks"]).await?;
    assert!(report.says("load balancers", action));
    Ok(())
}

#[tokio::test]
async fn the_context_and_the_output_are_chosen_as_in_kubectl() -> Result<()> {
    let scene = Scene::new("doctor-context").await?;
    let mut config = serde_json::to_value(Kubeconfig::read_from(&scene.account.kubeconfig)?)?;
    let mut ours = config["contexts"][0].clone();
    ours["name"] = json!("ours");
    config["contexts"][0]["context"]["cluster"] = json!("none");
    config["contexts"] = json!([config["contexts"][0], ours]);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, config.to_string())?;
    let path = file.path().to_string_lossy();
    let command = || scene.agent_command(&[("KUBECONFIG", &path), ("CONTEXT", "ours")]);

    doctor(command()?, &["kubernetes"]).await?;
    doctor_with(command()?, &["--context", "ours"], &[]).await?;
    let report = doctor_with(command()?, &["--context=ourz"], &["kubernetes"]).await?;
    assert!(report.says("kubernetes", "has no context") && report.says("kubernetes", ", ours"));
    for form in [&["-o", "json"][..], &["-o=JSON"], &["-ojson"]] {
        let (_, text) = output(scene.agent_command(&[])?, form).await?;
        assert_eq!(serde_json::from_str::<Value>(&text)?["ok"], true);
    }
    Ok(())
}
