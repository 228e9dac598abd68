use super::*;
use serde_json::json;

fn moment() -> Timestamp {
    "2019-01-02T09:00:43Z".parse().unwrap()
}

#[test]
fn date_spellings_read_alike() {
    for text in [
        "2019-01-02T09:00:43Z",
        "2019-01-02t09:00:43.000z",
        "2019-01-02 10:00:43+01:00",
        "2019-01-02T09:00:43",
        "02 Jan 2019 09:00:43 GMT",
        " 2  jan 2019 09:00:43 gmt\r\n",
        "2 Jan 2019 09:00:43 UTC",
        "2 Jan 2019 09:00:43",
        "Fri, 2 Jan 2019 09:00:43 GMT",
    ] {
        assert_eq!(time(text), Ok(moment()), "{text:?}");
    }
    for text in [
        "",
        "soon",
        "31 Feb 2019 09:00:43 GMT",
        "9999-12-31T23:59:59Z",
    ] {
        assert!(time(text).is_err(), "{text:?}");
    }
}

#[test]
fn a_spot_notice_reads_the_same_with_a_bom_spaces_and_other_case() {
    let expected = SpotNotice {
        action: "stop".into(),
        time: moment(),
    };
    for body in [
        r#"{"action":"stop","time":"2019-01-02T09:00:43Z"}"#,
        "\u{feff}{\r\n\"Action\": \" STOP \", \"TIME\": \"2019-01-02T09:00:43Z\", \"new\": 1}\r\n",
    ] {
        assert_eq!(spot(body.as_bytes()), Ok(expected.clone()));
    }
}

#[test]
fn nonsense_is_an_error_for_every_reader() {
    let deep = "[".repeat(60_000);
    for body in [
        &b""[..],
        b"null",
        b"{}",
        b"7",
        b"\xff\xfe",
        b"<html>",
        b"{\"action\":",
        deep.as_bytes(),
    ] {
        assert!(spot(body).is_err());
        assert!(rebalance(body).is_err());
        assert!(maintenance(body).is_err());
        assert!(lifecycle(body).is_err());
        assert!(identity(body).is_err());
        assert!(instance_id(body).is_err());
    }
}

#[test]
fn errors_name_the_field_and_escape_outside_text() {
    let body = json!({"action": "stop", "time": format!("\n\x1b{}", "x".repeat(500))}).to_string();
    let error = spot(body.as_bytes()).unwrap_err().to_string();
    assert!(
        error.starts_with("time: ") && error.len() < 100 && !error.contains(char::is_control),
        "{error}"
    );
}

#[test]
fn a_token_cannot_add_a_header_or_reach_an_error() {
    assert_eq!(word(b"AQAE_x==\r\n"), Ok("AQAE_x=="));
    assert!(
        !word(b"secret\r\nX-Other: 1")
            .unwrap_err()
            .to_string()
            .contains("secret")
    );
}

#[test]
fn a_detail_may_be_empty_or_a_list() {
    assert_eq!(detail(b"").unwrap(), "");
    assert_eq!(detail(b"a.example b.example\n").unwrap(), "a.example");
}

#[test]
fn lifecycle_states_read_in_any_case() {
    assert_eq!(lifecycle(b"standby\n"), Ok(Target::Running));
    assert_eq!(
        lifecycle(b" TERMINATED\r\n"),
        Ok(Target::Terminated("Terminated"))
    );
    assert_eq!(
        lifecycle(b"Warmed:Terminated"),
        Ok(Target::Terminated("Warmed:Terminated"))
    );
    assert_eq!(
        lifecycle(b"warmed:stopped"),
        Ok(Target::WarmPool("Warmed:Stopped"))
    );
}

#[test]
fn maintenance_entries_are_read_one_by_one() {
    let body = json!([
        {"EventId": "a", "Code": "System-Reboot", "NotBefore": "2 Jan 2019 09:00:43 GMT", "NotAfter": ""},
        {"EventId": "b", "Code": "system-reboot", "NotBefore": "soon"},
        {"EventId": "c", "State": "Cancelled"},
        {"EventId": "d", "State": "active", "Description": "[Completed] reboot"},
        null,
    ]);
    let active = MaintenanceEntry::Active {
        id: "a".into(),
        code: "system-reboot".into(),
        state: "active".into(),
        description: String::new(),
        not_before: moment(),
        not_after: None,
    };
    let expected = [
        Ok(active),
        Err(Unreadable(
            "entry 2: NotBefore: \"soon\" is not a time".into(),
        )),
        Ok(MaintenanceEntry::Over { id: "c".into() }),
        Ok(MaintenanceEntry::Over { id: "d".into() }),
        Err(Unreadable("entry 5: it is not a JSON object".into())),
    ];
    assert_eq!(maintenance(body.to_string().as_bytes()).unwrap(), expected);
}
