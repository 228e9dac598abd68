//! What the chart makes of its values, without a cluster.

use anyhow::Result;
use serde_json::{Value, json};

use super::helm::{CHART, helm};

pub(super) async fn render(values: Value) -> Result<String> {
    helm(&["template", "release"], &values, None).await
}

#[tokio::test]
async fn bad_values_are_refused_by_name() -> Result<()> {
    helm(&["lint", "--strict"], &json!({}), None).await?;
    for (values, cause) in [
        (json!({"targetNodeOs": "linux Windows"}), "Linux only"),
        (json!({"cordonOnly": "perhaps"}), "cordonOnly"),
        (
            json!({"prometheusServerPort": 70_000}),
            "prometheusServerPort",
        ),
        (json!({"spotPollInterval": "soon"}), "spotPollInterval"),
        (json!({"drainStrategy": "surge"}), "drainStrategy"),
        (json!({"rbac": {"notifyPod": true}}), "notifyPod"),
        (json!({"image": {"tags": "1"}}), "tags"),
        (json!({"serviceAccount": {"annotation": {}}}), "annotation"),
        (json!({"podMonitor": {"enabled": true}}), "enabled"),
        (json!({"resources": {"request": {}}}), "request"),
        (
            json!({"podDisruptionBudget": {"maxUnavailible": 1}}),
            "maxUnavailible",
        ),
        (
            json!({"prometheusRule": {"create": true}}),
            "enablePrometheusServer",
        ),
        (json!({"maxPlaceholders": -1}), "maxPlaceholders"),
        (
            json!({"eventActions": "rebalance=prepare"}),
            "reserveCapacity",
        ),
        (
            json!({"reserveCapacity": true, "placeholderPriorityClass": "system-node-critical", "rbac": {"admissionPolicy": false}}),
            "placeholderPriorityClass",
        ),
        (json!({"onInstanceStopped": "delete"}), "onInstanceStopped"),
        (
            json!({"rbac": {"extraStrategies": ["all"]}}),
            "extraStrategies",
        ),
    ] {
        let error = render(values).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn permissions_follow_the_features() -> Result<()> {
    let events = json!([{"name": "EMIT_KUBERNETES_EVENTS", "value": "True"}]);
    let unknown = json!([{"name": "CORDON_ONLY", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}]);
    let no_watch = json!({"watch": false});
    for (mut values, expected) in [
        (
            json!({}),
            "nodes pods pods pods/eviction poddisruptionbudgets OWNERS",
        ),
        (
            json!({"enableSqsTerminationDraining": true}),
            "nodes nodes pods pods pods/eviction poddisruptionbudgets OWNERS",
        ),
        (json!({"rbac": no_watch}), "nodes pods pods/eviction OWNERS"),
        (json!({"cordonOnly": true}), "nodes pods"),
        (
            json!({"cordonOnly": true, "enableSqsTerminationDraining": true}),
            "nodes nodes pods pods",
        ),
        (
            json!({"cordonOnly": true, "extraEnv": events}),
            "nodes pods events",
        ),
        (
            json!({"cordonOnly": true, "rbac": no_watch, "extraEnv": unknown}),
            "nodes pods pods/eviction OWNERS",
        ),
    ] {
        values["rbac"]["incumbent"] = false.into();
        let text = render(values.clone()).await?;
        let resources: Vec<_> = text
            .lines()
            .filter_map(|line| {
                line.trim()
                    .strip_prefix("resources: [\"")?
                    .strip_suffix("\"]")
            })
            .collect();
        let expected =
            expected.replace("OWNERS", "namespaces deployments replicasets statefulsets");
        assert_eq!(resources.join(" "), expected, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn strong_permissions_come_only_with_their_feature() -> Result<()> {
    let by_variable = json!([{"name": "DRAIN_STRATEGY", "value": " Replace-First"}]);
    let (patch, policy) = (
        r#"["pods"] verbs: ["patch"]"#,
        "ValidatingAdmissionPolicyBinding",
    );
    let (delete_pods, delete_nodes) = (
        r#"["pods"] verbs: ["delete"]"#,
        r#"["nodes"] verbs: ["delete"]"#,
    );
    let all = [
        "networkpolicies",
        patch,
        policy,
        delete_pods,
        delete_nodes,
        "volumeattachments",
    ];
    for (values, expected) in [
        (
            json!({"onDeadline": "wait", "onInstanceStopped": "delete-node"}),
            &[][..],
        ),
        (json!({"drainStrategy": "paced"}), &[]),
        (json!({"drainStrategy": "replace-first"}), &all[..3]),
        (
            json!({"rbac": {"extraStrategies": ["replace-first"]}}),
            &all[..3],
        ),
        (json!({"extraEnv": by_variable}), &all[..3]),
        (
            json!({"extraEnv": by_variable, "rbac": {"admissionPolicy": false}}),
            &all[..2],
        ),
        (
            json!({"extraEnv": by_variable, "onDeadline": "delete", "cordonOnly": true}),
            &[],
        ),
        (json!({"onDeadline": "delete"}), &[policy, delete_pods]),
        (
            json!({"onInstanceStopped": "delete-node", "enableSqsTerminationDraining": true}),
            &[delete_nodes, "volumeattachments"],
        ),
        (json!({"waitForVolumeDetach": true}), &["volumeattachments"]),
    ] {
        let text = helm(
            &["template", "--kube-version=1.30.0", "release"],
            &values,
            None,
        )
        .await?;
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let found: Vec<_> = all.into_iter().filter(|part| text.contains(part)).collect();
        assert_eq!(found, expected, "{values}");
    }

    let old = ["template", "--kube-version=1.29.0", "release"];
    let text = helm(&old, &json!({"onDeadline": "delete"}), None).await?;
    assert!(text.contains("pods/status") && !text.contains(policy));
    let values = json!({"drainStrategy": "replace-first"});
    let too_old = helm(
        &["template", "--kube-version=1.29.0", "release"],
        &values,
        None,
    )
    .await;
    assert!(
        too_old
            .unwrap_err()
            .to_string()
            .contains("rbac.admissionPolicy=false")
    );
    Ok(())
}

#[tokio::test]
async fn values_become_variables() -> Result<()> {
    let text = render(json!({
        "nodeTerminationGracePeriod": 1_000_000,
        "podTerminationGracePeriod": 0,
        "deleteLocalData": false,
        "maxUnschedulablePods": 0,
        "webhookPhases": ["blocked", "failed"],
        "webhookURL": "http://127.0.0.1/inline",
        "webhookURLSecretName": "hook",
        "queueURL": "http://127.0.0.1/other-mode",
        "windowsNodeSelector": {"accepted": "yes"},
        "extraEnv": [{"name": "LOG_LEVEL", "value": "debug"}],
    }))
    .await?;
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        r#"NODE_TERMINATION_GRACE_PERIOD value: "1000000""#,
        r#"POD_TERMINATION_GRACE_PERIOD value: "0""#,
        r#"DELETE_LOCAL_DATA value: "false""#,
        r#"MAX_UNSCHEDULABLE_PODS value: "0""#,
        "WEBHOOK_PHASES value: blocked,failed",
        "WEBHOOK_URL valueFrom: secretKeyRef: key: webhookurl name: hook",
        "LOG_LEVEL value: debug",
    ] {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
    assert_eq!(text.matches("LOG_LEVEL").count(), 1);
    assert!(!text.contains("127.0.0.1"), "{text}");
    Ok(())
}

#[test]
fn every_mapped_value_has_a_type() -> Result<()> {
    let read = |file: &str| std::fs::read_to_string(format!("{CHART}/{file}"));
    let schema: Value = serde_json::from_str(&read("values.schema.json")?)?;
    let table = read("tables/variables.yaml")?;
    let keys: Vec<_> = table
        .lines()
        .filter_map(|line| Some(line.strip_prefix("  ")?.split_once(':')?.0))
        .collect();
    assert!(keys.contains(&"queueURL"));
    for key in keys {
        assert!(
            schema["properties"].get(key).is_some(),
            "values.schema.json lacks {key}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_come_only_when_asked_for() -> Result<()> {
    let parts = [
        "kind: PrometheusRule",
        "alert: NthDrainBlocked",
        "{{ $labels.instance }}",
        "grafana_dashboard",
        "nth.json",
    ];
    let plain = render(json!({"enablePrometheusServer": true})).await?;
    let on = json!({"create": true, "namespace": "monitoring"});
    let both = render(
        json!({"enablePrometheusServer": true, "prometheusRule": on, "grafanaDashboard": on}),
    )
    .await?;
    for part in parts {
        assert!(both.contains(part) && !plain.contains(part), "{part}");
    }
    let quoted = both
        .lines()
        .find_map(|line| line.strip_prefix("  nth.json: "));
    let dashboard: Value =
        serde_json::from_str(&serde_json::from_str::<String>(quoted.unwrap_or_default())?)?;
    let file = std::fs::read(format!("{CHART}/monitoring/dashboard.json"))?;
    assert_eq!(dashboard, serde_json::from_slice::<Value>(&file)?);
    Ok(())
}

#[tokio::test]
async fn each_mode_asks_for_its_own_room_unless_told_otherwise() -> Result<()> {
    for (values, memory) in [
        (json!({}), "32Mi"),
        (json!({"enableSqsTerminationDraining": true}), "96Mi"),
        (json!({"resources": {"limits": {"memory": "20Mi"}}}), "20Mi"),
    ] {
        let text = render(values).await?;
        let found = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix("memory: "));
        assert_eq!(Vec::from_iter(found), [memory]);
    }
    Ok(())
}
