use super::*;
use crate::settings::CommonFlags;
use clap::{Parser, Subcommand};
use std::{collections::BTreeSet, ffi::OsString, time::Duration};

/// A program for tests.
#[derive(Debug, Parser)]
#[command(name = "example", version = "1.2.3")]
struct Example {
    /// An address.
    #[arg(long, value_parser = http_url)]
    metadata_url: Option<String>,
    #[command(flatten)]
    common: CommonFlags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, PartialEq, Subcommand)]
enum Command {
    /// Looks at a node.
    Inspect {
        node: String,
        /// Says more.
        #[arg(long)]
        verbose: bool,
    },
}

fn read(arguments: &[&str], variables: &[(&str, &str)]) -> Result<Parsed<Example>, Stop> {
    parse(Mode::Agent, arguments.iter().map(OsString::from), |name| {
        variables
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.into())
    })
}

fn common(arguments: &[&str], variables: &[(&str, &str)]) -> CommonFlags {
    read(arguments, variables).unwrap().settings.common
}

fn refusal(arguments: &[&str], variables: &[(&str, &str)]) -> (u8, String) {
    let stop = read(arguments, variables).unwrap_err();
    (stop.exit_code(), stop.to_string())
}

#[test]
fn defaults_are_the_incumbents() {
    let parsed = read(&[], &[]).unwrap();
    assert_eq!(parsed.warnings, [""; 0]);
    let CommonFlags { drain, marks, .. } = parsed.settings.common;
    assert!(drain.ignore_daemon_sets && drain.delete_local_data);
    assert!(!drain.cordon_only && !drain.dry_run && !marks.taint_node);
    assert_eq!(drain.pod_termination_grace_period.0, None);
    assert_eq!(
        drain.node_termination_grace_period,
        Duration::from_secs(120)
    );
}

#[test]
fn every_spelling_of_a_flag() {
    for arguments in [
        &["-pod-name=a"][..],
        &["--pod-name=a"],
        &["-pod-name", "a"],
        &["--pod-name", "a"],
        &["--pod-name=b", "-pod-name", "a"],
        &["", "\u{feff}--Pod-Name= a\r\n"],
    ] {
        assert_eq!(
            common(arguments, &[]).cluster.pod_name.as_deref(),
            Some("a"),
            "{arguments:?}"
        );
    }
    let drain = common(
        &["-pod-termination-grace-period", "-1", "-cordon-only"],
        &[],
    )
    .drain;
    assert!(drain.cordon_only && drain.pod_termination_grace_period.0.is_none());
}

#[test]
fn every_spelling_of_a_switch() {
    for (spellings, expected) in [
        (
            ["1", "t", "T", "true", "True", "TRUE", "\u{feff} tRuE\r\n"],
            true,
        ),
        (["0", "f", "F", "false", "False", "FALSE", " fAlSe "], false),
    ] {
        for text in spellings {
            let flag = format!("-cordon-only={text}");
            let drain = common(&[&flag], &[("DELETE_LOCAL_DATA", text)]).drain;
            assert_eq!(
                (drain.cordon_only, drain.delete_local_data),
                (expected, expected)
            );
        }
    }
}

#[test]
fn flag_beats_variable_and_empty_is_unset() {
    assert!(
        !common(&["-cordon-only=false"], &[("CORDON_ONLY", "true")])
            .drain
            .cordon_only
    );
    assert!(
        common(&[], &[("IGNORE_DAEMON_SETS", "")])
            .drain
            .ignore_daemon_sets
    );
    assert!(
        common(&[], &[("IGNORE_DAEMON_SETS", " \r\n")])
            .drain
            .ignore_daemon_sets
    );
    assert_eq!(
        common(&["-pod-name="], &[("POD_NAME", "a")])
            .cluster
            .pod_name,
        None
    );
    assert_eq!(
        common(&[], &[("NAMESPACE", "a")])
            .cluster
            .pod_namespace
            .as_deref(),
        Some("a")
    );
}

#[test]
fn base_prefixes_count_in_flags_only() {
    let flags = common(
        &["-kube-api-qps=0x10", "-node-termination-grace-period=010"],
        &[],
    );
    assert_eq!(flags.cluster.kube_api_qps, Some(16));
    assert_eq!(flags.drain.node_termination_grace_period.as_secs(), 8);
    assert_eq!(
        common(&[], &[("KUBE_API_QPS", "010")]).cluster.kube_api_qps,
        Some(10)
    );
    assert_eq!(refusal(&[], &[("KUBE_API_QPS", "0x10")]).0, 1);
}

#[test]
fn flags_end_at_the_first_other_word() {
    for end in ["false", "--", "-"] {
        let parsed = read(&["-cordon-only", end, "-dry-run", "-nonsense"], &[]).unwrap();
        let drain = parsed.settings.common.drain;
        assert!(drain.cordon_only && !drain.dry_run);
        assert!(
            parsed.warnings[0].starts_with("Ignoring the last"),
            "{:?}",
            parsed.warnings
        );
    }
}

#[test]
fn a_deprecated_name_yields_to_its_successor() {
    let grace =
        |parsed: &Parsed<Example>| parsed.settings.common.drain.pod_termination_grace_period.0;
    let alone = read(&[], &[("GRACE_PERIOD", "5")]).unwrap();
    assert_eq!(grace(&alone), Some(Duration::from_secs(5)));
    assert_eq!(
        alone.warnings,
        ["GRACE_PERIOD is deprecated: use POD_TERMINATION_GRACE_PERIOD"]
    );
    let both = read(
        &["-grace-period=5"],
        &[("POD_TERMINATION_GRACE_PERIOD", "-1")],
    )
    .unwrap();
    assert_eq!(grace(&both), None);
    assert!(both.warnings[0].contains("no effect because POD_TERMINATION_GRACE_PERIOD is set"));
}

#[test]
fn errors_name_the_setting_and_the_value() {
    for (arguments, code, text) in [
        (&["-nonsense"][..], 2, "unexpected argument '--nonsense'"),
        (&["-dry-rum"], 2, "a similar argument exists: '--dry-run'"),
        (&["---dry-run"], 2, "'---dry-run'"),
        (&["-=x"], 2, "a flag has no name"),
        (&["-pod-name"], 2, "--pod-name needs a value"),
        (
            &["-dry-run=yes", "-dry-run"],
            2,
            r#""yes" for --dry-run: expected true or false"#,
        ),
        (&["-workers=many"], 2, r#""many" for --workers"#),
        (
            &["-shutdown-grace-period=soon"],
            2,
            r#""soon" for --shutdown-grace-period"#,
        ),
        (&["-shutdown-grace-period=-5"], 1, "cannot be negative"),
        (
            &["-log-level=loud"],
            1,
            r#""loud" for --log-level: expected one of debug, info"#,
        ),
        (
            &["-kubernetes-service-port=70000"],
            1,
            r#""70000" for --kubernetes-service-port"#,
        ),
    ] {
        let refusal = refusal(arguments, &[]);
        assert!(
            refusal.0 == code && refusal.1.contains(text),
            "{arguments:?}: {refusal:?}"
        );
    }
    assert_eq!(
        refusal(&["-dry-run"], &[("DRY_RUN", "y\nes")]),
        (
            1,
            r#"invalid value "y\nes" for DRY_RUN: expected true or false"#.into()
        )
    );
    assert!(read(&["-log-level=DEBUG"], &[("LOG_LEVEL", "loud")]).is_ok());
}

#[test]
fn all_57_of_the_incumbents_flags_act_or_warn() {
    let flags: Vec<_> = incumbent::GROUPS
        .iter()
        .flat_map(|group| group.flags)
        .collect();
    assert_eq!(
        flags
            .iter()
            .map(|(name, _)| name)
            .collect::<BTreeSet<_>>()
            .len(),
        57
    );
    let defaults = read(&[], &[]).unwrap().shown;
    for &(name, syntax) in flags {
        let key = name.replace('-', "_");
        let value = match (name, syntax) {
            ("log-level", _) => "debug",
            ("metadata-url" | "webhook-url", _) => "http://localhost",
            (_, values::Syntax::Switch) if defaults.get(&key) == Some(&true.into()) => "false",
            (_, values::Syntax::Switch) => "true",
            _ => "2",
        };
        let (flag, variable) = (format!("--{name}"), incumbent::variable(name));
        for (label, parsed) in [
            (&flag, read(&[&format!("{flag}={value}")], &[]).unwrap()),
            (&variable, read(&[], &[(&variable, value)]).unwrap()),
        ] {
            let warned = parsed
                .warnings
                .iter()
                .any(|warning| warning.starts_with(label));
            assert_ne!(
                warned,
                parsed.shown.get(&key) != defaults.get(&key),
                "{label}"
            );
        }
    }
}

#[test]
fn the_mode_switch_warns_only_when_it_names_the_other_mode() {
    let warnings = |value| {
        read(&[], &[("ENABLE_SQS_TERMINATION_DRAINING", value)])
            .unwrap()
            .warnings
    };
    assert!(warnings("false").is_empty());
    assert!(warnings("true")[0].contains("nth-queue-processor"));
}

#[test]
fn secrets_are_never_shown() {
    let parsed = read(
        &[
            "-webhook-url=https://host/s3cret",
            "--",
            "https://host/s3cret",
        ],
        &[
            ("INSTANCE_METADATA_URL", "http://me:s3cret@s3cret@host"),
            ("WEBHOOK_HEADERS", "s3cret"),
        ],
    )
    .unwrap();
    assert_eq!(parsed.shown["metadata_url"], "http://<hidden>@host");
    assert_eq!(parsed.shown["webhook_url"], "<hidden>");
    assert!(!format!("{:?}", parsed.warnings).contains("s3cret"));
    for argument in [
        "-webhook-url=s3cret",
        "-webhook-uri=s3cret",
        "-webhook-url s3cret",
        "-metadata-url=me:s3cret@host",
    ] {
        assert!(
            !refusal(&[argument], &[]).1.contains("s3cret"),
            "{argument}"
        );
    }
}

#[test]
fn the_host_name_is_the_pod_name_only_in_a_cluster() {
    let name = |variables: &[_]| common(&[], variables).cluster.pod_name;
    let (host, cluster) = (("HOSTNAME", "a"), ("KUBERNETES_SERVICE_HOST", "localhost"));
    assert_eq!(name(&[host]), None);
    assert_eq!(name(&[host, cluster]).as_deref(), Some("a"));
    assert_eq!(
        name(&[host, cluster, ("POD_NAME", "b")]).as_deref(),
        Some("b")
    );
}

#[test]
fn a_subcommand_takes_its_own_flags_and_the_settings() {
    let settings = read(
        &["-dry-run", "inspect", "a", "-verbose", "-taint-node"],
        &[],
    )
    .unwrap()
    .settings;
    assert_eq!(
        settings.command,
        Some(Command::Inspect {
            node: "a".into(),
            verbose: true
        })
    );
    assert!(settings.common.drain.dry_run && settings.common.marks.taint_node);
    assert!(read(&["inspect", "inspect", "-verbose", "-verbose=0"], &[]).is_ok());
    assert_eq!(refusal(&["inspect"], &[]).0, 2);
    assert_eq!(refusal(&["inspect", "a", "b"], &[]).0, 2);
    assert!(
        refusal(&["inspect", "-h"], &[])
            .1
            .contains("Usage: example inspect [OPTIONS] <NODE>")
    );
}

#[test]
fn help_and_version_need_no_valid_environment() {
    assert_eq!(
        refusal(&["-version"], &[("DRY_RUN", "?")]),
        (0, "example 1.2.3\n".into())
    );
    let (code, help) = refusal(&["-h"], &[("DRY_RUN", "?")]);
    assert!(
        code == 0
            && help.contains("\nLogs:\n      --json-logging[=<BOOL>]\n")
            && help.contains("[env: JSON_LOGGING]"),
        "{help}"
    );
    assert!(help.starts_with("A program for tests"), "{help}");
}

#[test]
fn a_word_that_is_no_command_starts_nothing() {
    for (arguments, code, text) in [
        (&["inspct"][..], 2, "similar subcommand exists: 'inspect'"),
        (&["-dry-run", "inspct", "a"], 2, "'inspect'"),
        (&["-dry-run", "true", "inspect", "a"], 2, "put it first"),
        (&["--", "inspect"], 2, "put it first"),
        (&["https://host/s3cret"], 2, "neither a flag nor a command"),
        (&["true"], 2, "unrecognized subcommand"),
        (&["Help"], 0, "Usage: example [OPTIONS]"),
        (&["help", "inspect"], 0, "Usage: example inspect"),
        (&["version"], 0, "example 1.2.3"),
    ] {
        let (exit, said) = refusal(arguments, &[]);
        assert!(exit == code && said.contains(text), "{arguments:?}: {said}");
        assert!(!said.contains("s3cret"));
    }
    assert!(read(&["/node-termination-handler"], &[]).is_ok());
}
