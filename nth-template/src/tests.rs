use crate::{Fields, MAX_TEMPLATE_BYTES, Template, TemplateError};

fn sample() -> Fields {
    Fields {
        event_id: "spot-itn-1".into(),
        kind: "SPOT_ITN".into(),
        description: "Stop \"now\" <a&b> é\n".into(),
        node_name: "ip-10-0-0-1.ec2.internal".into(),
        node_labels: [("team", "data"), ("a/b", "c")]
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
        pods: vec!["web-1".into(), "db-0".into()],
        instance_id: "i-0abc".into(),
        instance_type: "m5.large".into(),
        availability_zone: "us-east-1a".into(),
        start_time: "2024-01-31T15:04:05.12Z".parse().ok(),
        end_time: "2024-02-01T01:00:00Z".parse().ok(),
        phase: "blocked".into(),
        pods_left: vec!["db-0".into()],
        ..Fields::default()
    }
}

fn render(text: &str) -> Result<String, TemplateError> {
    Template::parse("test", text)?.render(&sample())
}

/// Each line is a template and what Go with sprig 3.2.3 makes of it and `sample`; null is a failure.
#[test]
fn output_equals_that_of_go() {
    let differences: Vec<_> = include_str!("go_outputs.jsonl")
        .lines()
        .map(|line| serde_json::from_str::<(String, Option<String>)>(line).unwrap())
        .filter(|(text, expected)| render(text).ok() != *expected)
        .map(|(text, expected)| format!("{text}\n  Go: {expected:?}\n  us: {:?}", render(&text)))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn errors_come_at_parse_with_their_position() {
    for (text, column, cause) in [
        (
            "é\né {{ if false }}{{ nope }}{{ end }}",
            20,
            "\"nope\" is not defined",
        ),
        ("\n{{ .Nope }}", 4, "unknown field Nope"),
        ("\n{{ upper 1 }}", 4, "upper: expected a string"),
    ] {
        let error = Template::parse("test", text).unwrap_err();
        assert_eq!((error.line, error.column), (2, column), "{error}");
        assert!(error.message.contains(cause), "{error}");
    }
    assert_eq!(Template::parse("test", "\n\n{{ .Kind").unwrap_err().line, 3);
}

#[test]
fn a_bom_and_crlf_read_as_the_clean_form() {
    assert_eq!(
        render("\u{feff}a\r\n{{ .Kind\r\n}}\r\n").unwrap(),
        "a\nSPOT_ITN\n"
    );
}

#[test]
fn progress_fields_are_reachable() {
    let text = "{{ .Phase }} {{ .InterruptionEvent.PodsLeft }} {{ .Deadline.IsZero }}";
    assert_eq!(render(text).unwrap(), "blocked [db-0] true");
}

#[test]
fn the_environment_is_readable() {
    let path = std::env::var("PATH").unwrap();
    assert_eq!(
        render(r#"{{ env "PATH" }} {{ expandenv "${PATH}" }}"#).unwrap(),
        format!("{path} {path}")
    );
}

#[test]
fn runaway_templates_are_stopped() {
    for (text, cause) in [
        ("{{ range 9000000000 }}{{ end }}", "too much work"),
        (
            r#"{{ range 9999 }}{{ repeat 999 "x" }}{{ end }}"#,
            "larger than",
        ),
        (r#"{{ repeat 9000000000 "x" }}"#, "larger than"),
        ("{{ until 9000000000 }}", "larger than"),
        (r#"{{ printf (repeat 99 "%60000[1]d") 1 }}"#, "larger than"),
        (
            r#"{{ $s := "x" }}{{ range 99 }}{{ $s = cat $s $s }}{{ end }}"#,
            "larger than",
        ),
        (
            "{{ $l := list }}{{ range 99 }}{{ $l = list $l }}{{ end }}",
            "nested",
        ),
        (
            r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#,
            "nested",
        ),
        (&format!("{{{{ {}1 }}}}", "(".repeat(50_000)), "depth"),
        (
            &format!(
                "{{{{ if 0 }}}}{}{{{{ end }}}}",
                "{{else if 0}}".repeat(15_000)
            ),
            "more than 128",
        ),
        (
            &format!(
                "{}{{{{ if 0 }}}}{}{}",
                "{{if 1}}".repeat(98),
                "{{else if 0}}".repeat(128),
                "{{end}}".repeat(99)
            ),
            "nested",
        ),
        (&"x".repeat(MAX_TEMPLATE_BYTES + 1), "longer than"),
    ] {
        let error = render(text).unwrap_err();
        assert!(error.message.contains(cause), "{text:.80}: {error}");
    }
}

#[test]
fn no_function_panics_on_odd_arguments() {
    use crate::value::Value;
    let fields = sample().to_value(&Default::default());
    let odd = [
        Value::Nil,
        Value::Int(i64::MIN),
        Value::Int(i64::MAX),
        Value::Int(1),
        Value::Float(f64::NAN),
        "".into(),
        "é%$=\0".into(),
        ["a"].into_iter().collect(),
        crate::time::Time::zero().into(),
        fields,
    ];
    for (names, function) in crate::functions::all() {
        for at in 0..odd.len().pow(3) {
            let args =
                [at, at / odd.len(), at / odd.len().pow(2)].map(|at| odd[at % odd.len()].clone());
            for count in 0..=3 {
                let call = std::panic::AssertUnwindSafe(|| function(&args[..count]));
                assert!(std::panic::catch_unwind(call).is_ok(), "{names:?}");
            }
        }
    }
}

#[test]
fn every_function_is_documented() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/webhooks.md");
    let manual = std::fs::read_to_string(path).unwrap();
    for name in crate::functions::all().flat_map(|(names, _)| *names) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn an_unknown_field_in_a_branch_is_refused() {
    for text in [
        "{{ if .NodeName }}{{ .NodeNmae }}{{ end }}",
        "{{ range .Pods }}{{ $.NodeNmae }}{{ end }}",
        "{{ with .NodeLabels }}{{ $.NodeNmae }}{{ end }}",
        "{{ if not .Deadline.IsZero }}{{ .NodeNmae }}{{ end }}",
    ] {
        let error = Template::parse("test", text).unwrap_err();
        assert_eq!(error.message, "unknown field NodeNmae", "{text}");
    }
}

#[test]
fn other_failures_on_filled_fields_do_not_refuse_a_template() {
    for action in ["index .Pods 5", r#"fail "unknown field X""#] {
        let text = format!("{{{{ if .Pods }}}}{{{{ {action} }}}}{{{{ end }}}}");
        let template = Template::parse("test", &text).unwrap();
        assert!(template.render(&crate::sample::fields()).is_err(), "{text}");
    }
}

#[test]
fn sha256sum_is_the_hex_digest() {
    assert_eq!(
        render(r#"{{ sha256sum "abc" }}"#).unwrap(),
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
}

#[test]
fn uuids_are_of_version_4_and_differ() {
    fastrand::seed(1);
    let shape = "^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$";
    let shape = regex_lite::Regex::new(shape).unwrap();
    let output = render("{{ range 50 }}{{ uuidv4 }}\n{{ end }}").unwrap();
    let ids: std::collections::BTreeSet<_> = output.lines().collect();
    assert_eq!(ids.len(), 50);
    assert!(ids.iter().all(|id| shape.is_match(id)), "{output}");
}

#[test]
fn snakecase_and_kebabcase_split_words() {
    for (text, snake) in [
        ("", ""),
        ("NodeName", "node_name"),
        ("SPOT_ITN", "spot_itn"),
        ("ASGLifecycle", "asg_lifecycle"),
        ("EC2Node", "ec2_node"),
        ("http5xx", "http_5xx"),
        ("Wait1m30s", "wait_1m30s"),
        ("us-east-1a m5.large", "us_east_1a_m5.large"),
        ("ÉtéÉtat", "été_état"),
    ] {
        let output = render(&format!(
            "{{{{ snakecase {text:?} }}}} {{{{ kebabcase {text:?} }}}}"
        ));
        assert_eq!(
            output.unwrap(),
            format!("{snake} {}", snake.replace('_', "-"))
        );
    }
}

#[test]
fn merge_fills_the_first_dict_at_every_depth() {
    let text = r#"{{ $d := dict "a" 1 "e" "" "n" (dict "x" 1) }}
        {{- $_ := merge $d (dict "a" 2 "b" 2 "e" 2 "n" (dict "x" 2 "y" 2)) (dict "b" 3) }}{{ $d }}"#;
    assert_eq!(render(text).unwrap(), "map[a:1 b:2 e:2 n:map[x:1 y:2]]");
    let itself = r#"{{ $d := dict "a" 1 }}{{ merge $d $d (dict "d" $d) }}"#;
    assert_eq!(render(itself).unwrap(), "map[a:1 d:map[a:1]]");
}

#[test]
fn to_date_reads_layouts_and_gives_the_zero_time_on_a_mismatch() {
    const RFC_3339: &str = "2006-01-02T15:04:05Z07:00";
    const ZERO: &str = "0001-01-01 00:00:00 +0000 UTC";
    for (layout, text, expected) in [
        ("2006-01-02", "2024-02-29", "2024-02-29 00:00:00 +0000 UTC"),
        (
            RFC_3339,
            "2024-01-31T15:04:05.12Z",
            "2024-01-31 15:04:05.12 +0000 UTC",
        ),
        (
            RFC_3339,
            "2024-01-31T15:04:05-05:30",
            "2024-01-31 20:34:05 +0000 UTC",
        ),
        (
            "Mon Jan _2 06 3:04PM MST",
            "Fri feb  2 24 1:30PM GMT",
            "2024-02-02 13:30:00 +0000 UTC",
        ),
        (
            "2006 002 05.000",
            "2024 060 01.500",
            "2024-02-29 00:00:01.5 +0000 UTC",
        ),
        ("15:04", "09:30", "0000-01-01 09:30:00 +0000 UTC"),
        ("2006-01-02", "2023-02-29", ZERO),
        ("2006-01-02", "2024-01-31 x", ZERO),
        ("Jan", "éé", ZERO),
        (RFC_3339, "", ZERO),
    ] {
        let output = render(&format!("{{{{ (toDate {layout:?} {text:?}).UTC }}}}"));
        assert_eq!(output.unwrap(), expected, "{text}");
    }
}
