//! One replica works, and the other takes over when it ends.

use std::time::{Duration, Instant};

use anyhow::Result;
use nth_tests::aws::{Aws, Fault, messages};
use nth_tests::cluster::{Request, Role};
use nth_tests::fixtures::PodSpec;
use nth_tests::webhook::Receiver;
use nth_tests::{ports, product, wait};

use super::{LEADING, LONG_VISIBILITY, STANDING_BY, holder, pair, replica, scene, start_until};
use crate::scene::{QUIET, lingering};

#[tokio::test]
async fn a_standby_is_warm_and_ready_but_takes_no_message() -> Result<()> {
    let scene = scene("ha-standby").await?;
    let _leader = start_until(replica(&scene, "first", &[])?, LEADING).await?;

    // With a queue and an account of its own, the standby's calls can be told apart.
    let other = Aws::start().await?;
    let untaken = other.send(messages::spot(&scene.instance_id));
    let role = Role::watching().allow("coordination.k8s.io", "leases", &["get"]);
    let account = scene.plane.account("ha-standby-second", role).await?;
    let port = ports::free_address()?.port().to_string();
    let env = [
        ("ENABLE_PROBES_SERVER", "true"),
        ("PROBES_SERVER_PORT", &port),
    ];
    let mut command = replica(&scene, "second", &env)?;
    command
        .envs(product::queue_env(&other))
        .env("KUBECONFIG", &account.kubeconfig);
    let _standby = start_until(command, STANDING_BY).await?;

    let http = reqwest::Client::builder().no_proxy().build()?;
    wait::until("the standby to watch and be ready", async || {
        let requests = scene.plane.requests(&account)?;
        let watches = |kind| {
            requests
                .iter()
                .any(|request| request.verb == "watch" && request.resource == kind)
        };
        let answer = http
            .get(format!("http://127.0.0.1:{port}/readyz"))
            .send()
            .await;
        Ok(watches("nodes")
            && watches("pods")
            && answer.is_ok_and(|answer| answer.status().is_success()))
    })
    .await?;

    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_completed(&action).await?;
    wait::holds(QUIET, "the standby takes no message", async || {
        Ok(other.message(untaken).receives.is_empty())
    })
    .await?;
    let mut writes = scene.plane.requests(&account)?;
    writes.retain(Request::is_write);
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(holder(&scene).await?, "first");
    Ok(())
}

#[tokio::test]
async fn after_a_kill_the_standby_resumes_from_the_node_alone() -> Result<()> {
    let scene = scene("ha-kill").await?;
    scene.run_guarded("app").await?;
    let (mut leader, _standby) = pair(&scene, &[LONG_VISIBILITY]).await?;
    let message = scene.aws.send(messages::spot(&scene.instance_id));
    scene.wait_until_refused("app").await?;

    leader.kill()?;
    let killed = Instant::now();
    scene.release("app").await?;
    scene.wait_until_evicted("app").await?;
    let took = killed.elapsed();
    println!("resumed {took:?} after the kill");
    assert!(took < Duration::from_secs(15), "{took:?}");
    assert_eq!(scene.aws.message(message).receives.len(), 1);
    assert_eq!(holder(&scene).await?, "second");
    scene.wait_until_done().await.map(drop)
}

#[tokio::test]
async fn at_sigterm_the_leader_gives_back_its_messages_and_its_lease() -> Result<()> {
    let scene = scene("ha-term").await?;
    scene.run(lingering("app")).await?;
    let (mut leader, mut standby) = pair(&scene, &[LONG_VISIBILITY]).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_evicted("app").await?;

    leader.terminate()?;
    let terminated = Instant::now();
    assert!(leader.exit_status().await?.success());
    assert_ne!(holder(&scene).await?, "first");
    let status = scene.aws.message(message);
    assert!(
        status.visibility_changes.contains(&Duration::ZERO),
        "{status:?}"
    );
    scene.wait_until_received(message, 2).await?;
    println!("resumed {:?} after SIGTERM", terminated.elapsed());

    scene.hook_stays(&action).await?;
    scene.let_stop("app").await?;
    scene.wait_until_completed(&action).await?;
    scene.wait_until_queue_is_empty().await?;
    standby.terminate()?;
    assert!(standby.exit_status().await?.success());
    assert_eq!(holder(&scene).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_failover_repeats_no_webhook_and_leaves_no_hook_hanging() -> Result<()> {
    let scene = scene("ha-webhook").await?;
    scene.run(lingering("slow")).await?;
    let quick = scene.add_node("quick").await?;
    scene.run_on(&quick, PodSpec::new("quick")).await?;
    let receiver = Receiver::start().await?;
    let url = receiver.url();
    let env = [
        ("WEBHOOK_URL", url.as_str()),
        ("WEBHOOK_TEMPLATE", r#"{"node": "{{ .NodeName }}"}"#),
        ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "2"),
    ];
    let (mut leader, mut standby) = pair(&scene, &env).await?;

    // One node is drained and told of, but its hook is open. The other is in mid-drain.
    scene
        .aws
        .fail("autoscaling:CompleteLifecycleAction", Fault::ServerError);
    let (told, _) = scene.aws.scale_in(&quick.instance_id);
    let (untold, _) = scene.aws.scale_in(&scene.instance_id);
    receiver.wait_for(1).await?;
    scene.wait_until_evicted("slow").await?;
    scene.hook_stays(&told).await?;
    leader.kill()?;
    scene.aws.heal();

    scene.wait_until_completed(&told).await?;
    scene.hook_stays(&untold).await?;
    scene.let_stop("slow").await?;
    scene.wait_until_completed(&untold).await?;
    scene.wait_until_queue_is_empty().await?;
    receiver.wait_for(2).await?;
    standby.terminate()?;
    assert!(standby.exit_status().await?.success());
    let posts = receiver.posts();
    assert_eq!(posts.len(), 2, "{posts:#?}");
    assert_eq!(posts[0].json()?["node"], quick.name);
    assert_eq!(posts[1].json()?["node"], scene.name);
    Ok(())
}
