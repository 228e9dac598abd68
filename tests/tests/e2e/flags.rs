//! No setting of the incumbent is refused, or dropped in silence, by either binary.

use anyhow::{Context, Result, ensure};
use nth_tests::{ports, product};
use serde_json::Value;

/// Stands for a loopback URL that refuses connections.
const NOWHERE: &str = "nowhere";
const MODE_SWITCH: &str = "enable-sqs-termination-draining";
const HIDDEN: [&str; 4] = [
    "webhook-url",
    "webhook-proxy",
    "webhook-headers",
    "webhook-template",
];

/// The incumbent's flags, each with a value that is not its default.
const FLAGS: [(&str, &str); 57] = [
    ("node-name", "node-a"),
    ("pod-name", "pod-a"),
    ("pod-namespace", "tools"),
    ("dry-run", "true"),
    ("kubernetes-service-host", "127.0.0.1"),
    ("kubernetes-service-port", "6443"),
    ("kube-api-qps", "90"),
    ("kube-api-burst", "90"),
    ("use-apiserver-cache", "true"),
    ("ignore-daemon-sets", "false"),
    ("delete-local-data", "false"),
    ("pod-termination-grace-period", "90"),
    ("grace-period", "90"),
    ("node-termination-grace-period", "90"),
    ("cordon-only", "true"),
    ("taint-node", "true"),
    ("taint-effect", "NoExecute"),
    ("enable-out-of-service-taint", "true"),
    ("exclude-from-load-balancers", "true"),
    ("workers", "90"),
    ("metadata-url", NOWHERE),
    ("metadata-tries", "90"),
    ("enable-spot-interruption-draining", "false"),
    ("enable-scheduled-event-draining", "false"),
    ("enable-asg-lifecycle-draining", "true"),
    ("enable-rebalance-monitoring", "true"),
    ("enable-rebalance-draining", "true"),
    ("uptime-from-file", "uptime"),
    ("enable-sqs-termination-draining", "true"),
    ("queue-url", NOWHERE),
    ("aws-region", "eu-west-1"),
    ("aws-endpoint", NOWHERE),
    ("check-tag-before-draining", "false"),
    ("check-asg-tag-before-draining", "false"),
    ("managed-tag", "ours"),
    ("managed-asg-tag", "ours"),
    ("use-provider-id", "true"),
    ("complete-lifecycle-action-delay-seconds", "90"),
    ("delete-sqs-msg-if-node-not-found", "true"),
    ("heartbeat-interval", "90"),
    ("heartbeat-until", "90"),
    ("sqs-msg-visibility-timeout-sec", "90"),
    ("webhook-url", NOWHERE),
    ("webhook-proxy", NOWHERE),
    ("webhook-headers", "{\"X-Team\":\"a\"}"),
    ("webhook-template", "{{ .Kind }}"),
    ("webhook-template-file", "body.tmpl"),
    ("json-logging", "true"),
    ("log-level", "debug"),
    ("log-format-version", "2"),
    ("enable-prometheus-server", "true"),
    ("prometheus-server-port", "9100"),
    ("enable-probes-server", "true"),
    ("probes-server-port", "9101"),
    ("probes-server-endpoint", "/alive"),
    ("emit-kubernetes-events", "true"),
    ("kubernetes-events-extra-annotations", "team=a"),
];

const DEPRECATED: [&str; 3] = [
    "grace-period",
    "check-asg-tag-before-draining",
    "managed-asg-tag",
];

/// What the incumbent reads in queue mode only, or the agent has no use for.
const IDLE_IN_AGENT: &[&str] = &[
    MODE_SWITCH,
    "workers",
    "use-provider-id",
    "queue-url",
    "aws-region",
    "aws-endpoint",
    "check-tag-before-draining",
    "managed-tag",
    "complete-lifecycle-action-delay-seconds",
    "delete-sqs-msg-if-node-not-found",
    "heartbeat-interval",
    "heartbeat-until",
    "sqs-msg-visibility-timeout-sec",
];

const IDLE_IN_PROCESSOR: &[&str] = &[
    MODE_SWITCH,
    "use-provider-id",
    "metadata-url",
    "metadata-tries",
    "enable-spot-interruption-draining",
    "enable-scheduled-event-draining",
    "enable-asg-lifecycle-draining",
    "enable-rebalance-monitoring",
    "enable-rebalance-draining",
    "uptime-from-file",
];

fn variable(flag: &str) -> String {
    match flag {
        "pod-namespace" => "NAMESPACE".into(),
        "metadata-url" => "INSTANCE_METADATA_URL".into(),
        _ => flag.to_uppercase().replace('-', "_"),
    }
}

/// Runs the binary with one setting. It logs its settings, then ends for want of a kubeconfig.
fn check(binary: &str, flag: &str, value: &str, as_flag: bool, idle: bool) -> Result<()> {
    let mut command = product::command(&product::binary(binary)?)?;
    if flag != "json-logging" {
        command.env("JSON_LOGGING", "true");
    }
    let label = if as_flag {
        command.arg(format!("--{flag}={value}"));
        format!("--{flag}")
    } else {
        command.env(variable(flag), value);
        variable(flag)
    };
    let log = String::from_utf8(command.output()?.stderr)?;
    let lines: Vec<Value> = log.lines().flat_map(serde_json::from_str).collect();
    let start = lines.iter().find(|line| line["message"] == "Starting");
    let start = start.with_context(|| format!("{label} is refused: {log}"))?;
    let warns = |text: &str| {
        lines.iter().any(|line| {
            let message = line["message"].as_str().unwrap_or_default();
            line["level"] == "warn" && message.starts_with(&format!("{label} {text}"))
        })
    };
    if idle || DEPRECATED.contains(&flag) {
        ensure!(
            warns("has no effect: ") || warns("is deprecated"),
            "{label} gets no warning: {log}"
        );
        return Ok(());
    }
    ensure!(!warns("has no effect"), "{label} has no effect");
    let in_force = match &start[flag.replace('-', "_")] {
        Value::Null => anyhow::bail!("{label} is not among the settings in force"),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    ensure!(
        HIDDEN.contains(&flag) || in_force == value,
        "{label} is {in_force}, not {value}"
    );
    Ok(())
}

fn check_all(binary: &str, idle: &[&str], other_mode: &str) -> Result<()> {
    let nowhere = format!("http://{}/given", ports::refusing_address()?);
    let mut faults = Vec::new();
    for (flag, value) in FLAGS {
        let value = match (flag, value) {
            (MODE_SWITCH, _) => other_mode,
            (_, NOWHERE) => &nowhere,
            _ => value,
        };
        for as_flag in [true, false] {
            let outcome = check(binary, flag, value, as_flag, idle.contains(&flag));
            faults.extend(outcome.err().map(|fault| fault.to_string()));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

#[test]
fn the_agent_takes_or_warns_of_every_setting() -> Result<()> {
    check_all("nth-agent", IDLE_IN_AGENT, "true")
}

#[test]
fn the_processor_takes_or_warns_of_every_setting() -> Result<()> {
    check_all("nth-queue-processor", IDLE_IN_PROCESSOR, "false")
}
