//! An API that fails, and the account's allowance in a storm.

use std::time::Duration;

use anyhow::Result;
use nth_tests::aws::{Fault, Policy};

use super::*;

const API: &str = "elasticloadbalancing";

async fn goes_on(name: &str, cause: &str, fail: impl FnOnce(&QueueScene)) -> Result<()> {
    let scene = scene(name).await?;
    let web = App::deployment(&scene, "web", 1).await?;
    behind_ip_targets(&scene, &web).await?;
    scene.add_node("spare").await?;
    fail(&scene);
    let mut processor = processor(&scene, &[REPLACE_FIRST]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    let line = processor.wait_for_log("without knowing the health").await?;
    assert!(line.contains(cause), "{line}");
    web.wait_until_moved().await?;
    assert_eq!(web.fewest_ready(), 1);
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn under_the_incumbents_iam_policy_the_drain_goes_on_and_names_the_permission() -> Result<()>
{
    let cause = "allow elasticloadbalancing:DescribeTargetHealth";
    goes_on("lb-denied", cause, |scene| {
        scene.aws.set_policy(Policy::incumbent())
    })
    .await
}

#[tokio::test]
async fn while_the_api_hangs_the_drain_goes_on_and_says_so() -> Result<()> {
    goes_on("lb-hangs", "no usable answer", |scene| {
        scene.aws.fail(API, Fault::Hang)
    })
    .await
}

#[tokio::test]
async fn a_storm_polls_each_group_once_within_a_fifth_of_the_allowance() -> Result<()> {
    const NODES: usize = 60;
    let scene = scene("lb-storm").await?;
    let (aws, mut ids) = (&scene.aws, Vec::new());
    for number in 0..NODES {
        ids.push(scene.add_node(&number.to_string()).await?.instance_id);
    }
    let groups = ["a", "b", "c", "d", "e", "f"].map(|name| aws.add_target_group(name));
    let set_all = |state| {
        for arn in &groups {
            ids.iter()
                .for_each(|id| aws.set_target(arn, id, PORT, state));
        }
    };
    for arn in &groups {
        bindings::bind(&scene.client, &scene.name, "web", arn, "instance").await?;
    }
    set_all("draining");
    let processor = processor(&scene, &[("WORKERS", &NODES.to_string())]).await?;

    ids.iter().for_each(|id| drop(aws.scale_in(id)));
    wait::until("every drain to wait", async || {
        Ok(processor.log().matches("Waiting for load balancer").count() == NODES)
    })
    .await?;
    wait::until("three rounds", async || {
        Ok(aws.calls(API).len() >= 3 * groups.len())
    })
    .await?;
    assert!(aws.completions().is_empty());
    set_all("unused");
    wait::until("every hook", async || Ok(aws.completions().len() == NODES)).await?;

    let calls = aws.calls(API);
    let seconds = (calls[calls.len() - 1].at - calls[0].at).as_secs_f64();
    // The first call may have been slow to connect.
    assert!(
        calls.len() as f64 <= 2.0 * seconds + 4.0,
        "{} calls in {seconds} s",
        calls.len()
    );
    assert!(calls.iter().all(|call| call.error.is_none()));
    Ok(())
}

#[tokio::test]
async fn a_group_that_cannot_be_read_ends_no_wait_for_another() -> Result<()> {
    let scene = scene("lb-one-bad").await?;
    let bad = App::deployment(&scene, "bad", 1).await?;
    // Its replacement starts once the other group has failed for long, and is still polled.
    let slow = template(&scene, "good").starts_in_turn([1, 18].map(Duration::from_secs));
    let good = App::deployment_of(&scene, slow, 1).await?;
    add_service(&scene, "bad", json!({})).await?;
    bindings::bind(&scene.client, &scene.name, "bad", "no-arn", "ip").await?;
    let arn = behind_ip_targets(&scene, &good).await?;
    scene.namespace.budget("bad", 2).await?;
    scene.add_node("spare").await?;
    let mut processor = processor(&scene, &[REPLACE_FIRST]).await?;

    scene.aws.scale_in(&scene.instance_id);
    processor.wait_for_log("without knowing the health").await?;
    let new = replacements(&good, 1).await?.remove(0);
    stops_stay_at(&good, 0).await?;
    assert!(!processor.log().contains("is taken out of its Services"));
    scene.aws.set_target(&arn, address(&new), PORT, "healthy");
    good.wait_until_moved().await?;
    assert!(bad.stops().is_empty());
    Ok(())
}
