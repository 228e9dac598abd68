//! `drill`: a rehearsal that always gives the node back.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::process::Process;
use nth_tests::product;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::queue::scene::QueueScene;
use crate::scene::{self, ALL_MARKS, Env, Marks, SPOT_TAINT, STATE, Scene};
use crate::strategies::app::App;

const AGENT: &str = "nth-agent";
const PROCESSOR: &str = "nth-queue-processor";

fn command(scene: &Scene, binary: &str, args: &[&str], env: Env<'_>) -> Result<Command> {
    let mut command = product::command(&product::binary(binary)?)?;
    command
        .env("KUBECONFIG", &scene.account.kubeconfig)
        .envs(ALL_MARKS.iter().chain(env).copied())
        .arg("drill")
        .args(args)
        .stdin(Stdio::null());
    Ok(command)
}

async fn output(mut command: Command) -> Result<Output> {
    Ok(tokio::task::spawn_blocking(move || command.output()).await??)
}

/// Returns the exit code, the report and the progress.
async fn drill(
    scene: &Scene,
    binary: &str,
    args: &[&str],
    env: Env<'_>,
) -> Result<(Option<i32>, Value, String)> {
    let args = [&[&scene.name, "--output", "json"], args].concat();
    let output = output(command(scene, binary, &args, env)?).await?;
    let progress = String::from_utf8(output.stderr)?;
    println!("{progress}");
    let report = serde_json::from_slice(&output.stdout)?;
    Ok((output.status.code(), report, progress))
}

async fn assert_refused(scene: &Scene, args: &[&str], cause: &str) -> Result<()> {
    let before = scene.marks().await?;
    let output = output(command(scene, AGENT, args, &[])?).await?;
    let error = String::from_utf8(output.stderr)?;
    assert!(!output.status.success() && error.contains(cause), "{error}");
    assert_eq!(scene.marks().await?, before);
    Ok(())
}

/// Starts a drill on a node with a guarded pod, and waits until that holds it up.
async fn blocked_drill(scene: &Scene) -> Result<Process> {
    let command = command(scene, AGENT, &[&scene.name, "--yes"], &[])?;
    let mut process = Process::spawn(command)?.print_log_on_drop();
    process.wait_for_log("guarded is blocked").await?;
    assert!(scene.marks().await?.cordoned);
    Ok(process)
}

/// Moves the recorded deadline far into the past, and waits for the marks from `before`.
async fn outlive_deadline(scene: &Scene, abandoned: &Marks, before: &Marks) -> Result<()> {
    let mut record: Value = serde_json::from_str(&abandoned.annotations[STATE])?;
    let long_ago = Timestamp::now() - SignedDuration::from_mins(6);
    record["events"][0]["event"]["deadline"] = json!(long_ago.to_string());
    let aged = json!({"metadata": {"annotations": {STATE: record.to_string()}}});
    scene.patch_node(aged).await?;
    scene
        .wait_for_marks("the restore", |marks| marks == before)
        .await?;
    Ok(())
}

#[tokio::test]
async fn it_drains_reports_and_restores() -> Result<()> {
    let scene = Scene::new("drill-met").await?;
    scene.run(PodSpec::new("own")).await?;
    let env = [("POD_NAME", "own"), ("ENABLE_OUT_OF_SERVICE_TAINT", "true")];
    for (binary, pod, cordoned) in [(AGENT, "first", false), (PROCESSOR, "second", true)] {
        let cordon = json!({"spec": {"unschedulable": cordoned}});
        scene.run(PodSpec::new(pod)).await?;
        scene.patch_node(cordon).await?;
        let before = scene.marks().await?;
        let (code, report, progress) = drill(&scene, binary, &["--yes"], &env).await?;
        assert_eq!((code, &report["result"]), (Some(0), &json!("met")));
        assert_eq!(report["podsGone"], json!([format!("drill-met/{pod}")]));
        assert_eq!(report["restoration"], "restored");
        assert!(progress.contains(&format!("Evicted drill-met/{pod}")));
        assert_eq!(scene.marks().await?, before);
    }
    assert_eq!(scene.grace_given("own"), None);
    // Each drill marks, records its end and restores. An out-of-service taint would be a fourth.
    let mut patches = scene.requests()?;
    patches.retain(|request| request.verb == "patch" && request.code == 200);
    assert_eq!(patches.len(), 6, "{patches:#?}");

    // Without POD_NAME the pod is not its own, and with no mark to remove it still ends.
    let bare = [
        ("TAINT_NODE", "false"),
        ("EXCLUDE_FROM_LOAD_BALANCERS", "false"),
    ];
    let (code, report, _) = drill(&scene, AGENT, &["--yes"], &bare).await?;
    assert_eq!(code, Some(0));
    assert_eq!(report["podsGone"], json!(["drill-met/own"]));
    assert!(scene.marks().await?.cordoned);
    Ok(())
}

#[tokio::test]
async fn a_missed_deadline_names_the_budget_and_deletes_nothing() -> Result<()> {
    let role = Role::watching().allow("", "pods", &["delete"]);
    let scene = Scene::with_role("drill-missed", role).await?;
    scene.run_guarded("guarded").await?;
    let before = scene.marks().await?;
    let env = [("ON_DEADLINE", "delete"), ("TAINT_EFFECT", "NoExecute")];
    let args = ["--yes", "--deadline", "12s"];
    let (ended, marked) = tokio::join!(
        drill(&scene, PROCESSOR, &args, &env),
        scene.wait_until_cordoned()
    );
    let (code, report, _) = ended?;
    let taint = ("nth-drill".to_owned(), "NoSchedule".to_owned());
    assert_eq!(marked?.taints[SPOT_TAINT], taint);
    assert_eq!((code, &report["result"]), (Some(1), &json!("missed")));
    assert_eq!(report["held"][0]["pod"], "drill-missed/guarded");
    let budget = report["held"][0]["budget"].as_str();
    assert!(budget.is_some_and(|name| name.contains("guarded")));
    assert_eq!(scene.grace_given("guarded"), None);
    assert_eq!(scene.marks().await?, before);
    Ok(())
}

#[tokio::test]
async fn it_is_undone_however_it_ends() -> Result<()> {
    let scene = Scene::new("drill-signals").await?;
    scene.run_guarded("guarded").await?;
    let before = scene.marks().await?;
    for signal in [Signal::INT, Signal::TERM] {
        let mut process = blocked_drill(&scene).await?;
        process.signal(signal)?;
        assert_eq!(process.exit_status().await?.code(), Some(1));
        assert!(process.log().contains("drill-signals is restored"));
        assert_eq!(scene.marks().await?, before);
    }

    blocked_drill(&scene).await?.kill()?;
    let (code, ..) = drill(&scene, AGENT, &["--restore"], &[]).await?;
    assert_eq!((code, scene.marks().await?), (Some(0), before.clone()));

    // A handler leaves a drill alone until its deadline is well past.
    blocked_drill(&scene).await?.kill()?;
    let abandoned = scene.marks().await?;
    let agent = scene.agent(&[]).await?;
    scene.marks_stay(&abandoned).await?;
    outlive_deadline(&scene, &abandoned, &before).await?;
    drop(agent);

    blocked_drill(&scene).await?.kill()?;
    scene.release("guarded").await?;
    let (code, ..) = drill(&scene, AGENT, &["--yes"], &[]).await?;
    assert_eq!((code, scene.marks().await?), (Some(0), before));
    Ok(())
}

#[tokio::test]
async fn it_refuses_what_is_unsafe_and_yields_to_a_real_interruption() -> Result<()> {
    let scene = Scene::new("drill-real").await?;
    scene.run_guarded("guarded").await?;
    let node = &*scene.name;
    assert_refused(&scene, &[node], "pass --yes").await?;
    assert_refused(&scene, &["drill-absent", "--yes"], "no node is named").await?;
    assert_refused(&scene, &[node, "--yes", "--deadline", "0s"], "1h at most").await?;

    let mut process = blocked_drill(&scene).await?;
    let _agent = scene.agent(ALL_MARKS).await?;
    scene.imds.raise_spot();
    scene
        .wait_for_marks("the real event", |marks| {
            marks.annotations[STATE].contains("SPOT_ITN_MONITOR")
        })
        .await?;
    process.terminate()?;
    process.exit_status().await?;
    assert!(process.log().contains("its marks stay"));
    let marks = scene.marks().await?;
    assert!(marks.cordoned && marks.taints.contains_key(SPOT_TAINT));
    assert!(!marks.annotations[STATE].contains("nth-drill"));

    assert_refused(&scene, &[node, "--yes"], "has a real interruption").await?;
    let (_, report, _) = drill(&scene, AGENT, &["--restore"], &[]).await?;
    assert_eq!(report["restoration"], "kept-for-interruption");
    assert_eq!(scene.marks().await?, marks);
    Ok(())
}

#[tokio::test]
async fn a_running_processor_ends_an_abandoned_drill() -> Result<()> {
    let scene = QueueScene::new("drill-abandoned").await?;
    scene.run_guarded("guarded").await?;
    let before = scene.marks().await?;
    let processor = product::queue_processor(&scene.account.kubeconfig, &scene.aws)?;
    let _processor = scene::start(processor).await?;
    blocked_drill(&scene).await?.kill()?;
    let abandoned = scene.marks().await?;
    scene.marks_stay(&abandoned).await?;
    outlive_deadline(&scene, &abandoned, &before).await
}

#[tokio::test]
async fn on_a_terminal_only_yes_starts_it() -> Result<()> {
    let scene = Scene::new("drill-asks").await?;
    scene.run(PodSpec::new("web")).await?;
    for (answer, confirmed) in [("\n", false), (" YES \n", true)] {
        // `script` gives the command a terminal.
        let mut terminal = product::command("/usr/bin/script".as_ref())?
            .env("KUBECONFIG", &scene.account.kubeconfig)
            .env("PROGRAM", product::binary(AGENT)?)
            .args(["-qec", r#""$PROGRAM" drill drill-asks"#, "/dev/null"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut keyboard = terminal.stdin.take().context("no input")?;
        keyboard.write_all(answer.as_bytes())?;
        let output = tokio::task::spawn_blocking(move || terminal.wait_with_output()).await??;
        let screen = String::from_utf8(output.stdout)?;
        println!("{screen}");
        for part in ["(127.0.0.1)", "  drill-asks/web", "Go on? [y/N]"] {
            assert!(screen.contains(part), "{part}");
        }
        assert_eq!(output.status.success(), confirmed);
        assert_eq!(scene.grace_given("web").is_some(), confirmed);
    }
    Ok(())
}

#[tokio::test]
async fn it_waits_for_recovery_and_fails_for_an_outage() -> Result<()> {
    let scene = Scene::with_role("drill-outage", Role::strategies()).await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let args = ["--yes", "--deadline", "8s"];

    // With no other node, the replacement starts only once this one is restored.
    let (code, report, _) = drill(&scene, AGENT, &args, &[]).await?;
    assert_eq!((code, &report["result"]), (Some(1), &json!("outage")));
    assert_eq!(
        report["neededNode"],
        json!(["drill-outage/deployments/web"])
    );
    let down = &report["workloads"][0];
    assert!(
        down["downSeconds"].as_f64() > Some(7.0) && down["stillDown"] == false,
        "{down}"
    );
    web.wait_until_moved().await?;

    scene.add_spare_node().await?;
    let careful = [("DRAIN_STRATEGY", "replace-first")];
    let by_instance = command(&scene, AGENT, &[&scene.instance_id, "--yes"], &careful)?;
    let output = output(by_instance).await?;
    let text = String::from_utf8(output.stdout)?;
    assert!(
        output.status.success() && text.contains("web never lacked a replica"),
        "{text}"
    );
    Ok(())
}
