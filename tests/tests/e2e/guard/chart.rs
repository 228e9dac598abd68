//! What the chart installs for the guard, and what it lets the guard change.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use nth_tests::assets::helm::helm;
use nth_tests::guard;
use serde_json::{Value, json};

use super::{Guarded, HELD, shared};
use crate::strategies::app::App;

async fn render(values: &Value) -> Result<String> {
    helm(&["template", "release"], values, None).await
}

#[tokio::test]
async fn it_comes_beside_either_mode_or_alone_and_renders_the_same_each_time() -> Result<()> {
    let on = json!({"enabled": true});
    for (values, expected) in [
        (json!({}), [1, 0, 0, 0]),
        (json!({"evictionGuard": null}), [1, 0, 0, 0]),
        (json!({"evictionGuard": on}), [1, 1, 1, 1]),
        (
            json!({"evictionGuard": on, "enableSqsTerminationDraining": true}),
            [0, 2, 1, 1],
        ),
        (guard::values(), [0, 1, 1, 1]),
    ] {
        let text = render(&values).await?;
        let kinds = [
            "DaemonSet",
            "Deployment",
            "Secret",
            "ValidatingWebhookConfiguration",
        ];
        assert_eq!(
            kinds.map(|kind| text.matches(&format!("\nkind: {kind}\n")).count()),
            expected,
            "{values}"
        );
        assert_eq!(text, render(&values).await?);
    }
    let dry_run = render(&json!({"evictionGuard": on, "dryRun": true})).await;
    assert!(dry_run.unwrap_err().to_string().contains("no dry run"));
    for (guard, cause) in [
        (json!({"standalone": true}), "needs evictionGuard.enabled"),
        (json!({"enable": true}), "enable"),
        (
            json!({"enabled": true, "holdTimeout": "long"}),
            "holdTimeout",
        ),
    ] {
        let error = render(&json!({"evictionGuard": guard})).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn its_account_can_change_nothing_else_in_a_pod_or_in_its_webhook() -> Result<()> {
    let scene = Guarded::new("account").await?;
    let pod = App::deployment(&scene, "web", 1).await?.originals[0].name_any();
    let kubeconfig = Kubeconfig::read_from(&shared().await?.0.account.kubeconfig)?;
    let client = Client::try_from(
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?,
    )?;
    let trial = PatchParams::default().dry_run();

    let pods = Api::<Pod>::namespaced(client.clone(), &scene.name);
    for (change, is_allowed) in [
        (json!({"metadata": {"annotations": {HELD: "{}"}}}), true),
        (
            json!({"metadata": {"annotations": {HELD: "{}", "other": "a"}}}),
            false,
        ),
        (
            json!({"metadata": {"annotations": {HELD: "{}"}, "labels": {"pod-template-hash": null}}}),
            false,
        ),
        (
            json!({"spec": {"containers": [{"name": "main", "image": "other"}]}}),
            false,
        ),
    ] {
        let answer = pods.patch(&pod, &trial, &Patch::Strategic(&change)).await;
        assert_refusal(answer.err(), is_allowed, &change);
    }

    let webhooks = Api::<ValidatingWebhookConfiguration>::all(client);
    let everything = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}]);
    for (mut change, is_allowed) in [
        (json!({"clientConfig": {"caBundle": "YQ=="}}), true),
        (
            json!({"clientConfig": {"url": "https://127.0.0.1:1/"}}),
            false,
        ),
        (json!({"failurePolicy": "Fail"}), false),
        (json!({"rules": everything}), false),
        (json!({"matchConditions": null}), false),
    ] {
        change["name"] = json!("eviction-guard.nth.internal");
        let patch = Patch::Strategic(json!({"webhooks": [change]}));
        assert_refusal(
            webhooks.patch(guard::NAME, &trial, &patch).await.err(),
            is_allowed,
            &change,
        );
    }
    Ok(())
}

#[track_caller]
fn assert_refusal(error: Option<kube::Error>, is_allowed: bool, change: &Value) {
    let refusal = error.map(|error| error.to_string());
    assert_eq!(refusal.is_none(), is_allowed, "{change}: {refusal:?}");
    assert!(
        refusal.as_ref().is_none_or(|it| it.contains("nth may")),
        "{refusal:?}"
    );
}
