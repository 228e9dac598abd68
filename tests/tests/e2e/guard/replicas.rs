//! Replicas that die, and a guard that cannot do its work.

use anyhow::Result;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::Api;
use kube::api::{Patch, PatchParams};
use nth_tests::fixtures::PodSpec;
use nth_tests::guard::{self, Installation};
use nth_tests::kubelet::Step;
use nth_tests::process::Process;
use nth_tests::proxy::{FaultProxy, Link};
use nth_tests::wait;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Guarded, own_plane};
use crate::strategies::app::{App, RELEASED};

/// The exit code, and the status of each check that did not pass.
async fn doctor(installation: &Installation<'_>) -> Result<(i32, Vec<String>)> {
    let mut command = installation.command()?;
    command.args(["doctor", "--output=json"]);
    let mut doctor = Process::spawn(command)?;
    let code = doctor.exit_status().await?.code().unwrap();
    let report: Value = serde_json::from_str(&doctor.log())?;
    let checks = report["checks"].as_array().unwrap().iter();
    let failed = checks.filter(|it| it["status"] != "ok");
    Ok((
        code,
        failed
            .map(|it| it["check"].as_str().unwrap().to_owned())
            .collect(),
    ))
}

#[tokio::test]
async fn any_replica_carries_on_and_without_one_every_eviction_passes() -> Result<()> {
    let plane = own_plane().await?;
    let installation = Installation::new(plane).await?;
    assert_eq!(doctor(&installation).await?.0, 1, "no guard runs yet");
    let mut leader = installation.start(&[]).await?;
    leader.process.wait_for_log("Leading").await?;
    let mut standby = installation.start(&[]).await?;
    assert_eq!(doctor(&installation).await?, (0, vec![]));
    let scene = Guarded::on(plane, "replicas").await?;
    let (web, api) = (
        App::deployment(&scene, "web", 1).await?,
        App::deployment(&scene, "api", 1).await?,
    );
    scene.serve(&web).await?;
    scene.cordon().await?;

    // The standby holds the pod, the leader releases it, and either answers for it.
    scene.hold(&web).await?;
    installation.route_to(&mut leader).await?;
    scene.hold(&web).await?;
    installation.route_to(&mut standby).await?;
    scene.add_spare_node().await?;
    wait::until("the pod to leave its Service", async || {
        Ok(!web.events(Step::Unready).is_empty())
    })
    .await?;
    leader.process.kill()?;
    web.wait_until_moved().await?;
    assert_eq!(web.fewest_ready(), 1);

    // A guard that hangs is worse than one that is gone.
    scene.kubelet.hold_starts();
    scene.hold(&api).await?;
    api.wait_until_released().await?;
    standby.process.signal(Signal::STOP)?;
    assert_eq!(scene.evict(&api.originals[0]).await?.code, 201);
    assert_eq!(
        doctor(&installation).await?,
        (1, vec!["answers".to_owned()])
    );
    scene.kubelet.resume_starts();
    api.wait_until_moved().await?;
    standby.process.kill()?;

    a_guard_that_may_not_patch_holds_nothing(&installation, &scene, &web).await
}

async fn a_guard_that_may_not_patch_holds_nothing(
    installation: &Installation<'_>,
    scene: &Guarded,
    app: &App<'_>,
) -> Result<()> {
    let roles = Api::<ClusterRole>::all(scene.client.clone());
    let mut rules = roles.get(guard::NAME).await?.rules.unwrap();
    rules[0].verbs.retain(|verb| verb != "patch");
    roles
        .patch(
            guard::NAME,
            &PatchParams::default(),
            &Patch::Merge(json!({"rules": rules})),
        )
        .await?;
    let mut replica = installation.start(&[]).await?;
    assert_eq!(
        doctor(installation).await?,
        (1, vec!["patch pods".to_owned()])
    );

    let pod = app.pods().await?.remove(0);
    assert_eq!(scene.evict(&pod).await?.code, 201);
    assert!(
        scene
            .event(&pod, "EvictionNotHeld")
            .await?
            .contains("cannot patch pods")
    );

    let stray = PodSpec::new("stray")
        .on(&scene.name)
        .label(RELEASED, "true");
    scene.namespace.pod(stray).await?;
    assert!(
        doctor(installation)
            .await?
            .1
            .contains(&"outgoing pods".to_owned())
    );

    // A connection that it kept open would bring reviews until its last moment.
    replica.process.terminate()?;
    replica.process.wait_for_log("Stopping").await?;
    let (url, client) = super::direct_client(installation).await?;
    assert_eq!(
        client.post(url).send().await?.headers()["connection"],
        "close"
    );
    assert!(replica.process.exit_status().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_guard_that_is_cut_off_lets_evictions_pass_and_holds_them_again_afterwards() -> Result<()>
{
    let plane = own_plane().await?;
    let installation = Installation::new(plane).await?;
    let mut proxy = FaultProxy::start(plane.address()).await?;
    let kubeconfig = plane.kubeconfig_via(&installation.account, proxy.address())?;
    let env = [
        ("KUBECONFIG", kubeconfig.to_str().unwrap()),
        ("HOLD_TIMEOUT", "20s"),
    ];
    let _replica = installation.start(&env).await?;
    let scene = Guarded::on(plane, "cut-off").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    scene.namespace.budget("web", 1).await?;
    scene.cordon().await?;

    proxy.set(Link::Hang).await?;
    let answer = scene.evict(&app.originals[0]).await?;
    assert!(answer.message.contains("disruption budget"), "{answer:?}");

    proxy.set(Link::Up).await?;
    scene
        .evict_until(&app.originals[0], "a hold", |it| it.is_held())
        .await
}
