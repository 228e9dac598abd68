use super::samples::{all, read, sent, sns};
use crate::message::{MOST_ENVELOPES, parse};
use jiff::{Timestamp, tz};
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};
use serde_json::Value;

/// Fields whose values are words from a fixed set, or hexadecimal.
#[rustfmt::skip]
const WORDS: [&str; 13] = [
    "source", "detail-type", "state", "instance-action", "instance-id", "EC2InstanceId", "service",
    "eventTypeCategory", "statusCode", "entityValue", "LifecycleTransition", "Origin", "Destination",
];

fn any_json() -> impl Strategy<Value = Value> {
    let odd = ["", "i-", "9999-12-30T22:00:00Z", "-009999-01-03T00:00:00Z"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        select(odd.to_vec()).prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[a-z]{1,6}", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// Visits each field of each object, innermost first.
fn each_field(value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_field(item, visit)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| {
            each_field(field, visit);
            visit(key, field);
        }),
        _ => {}
    }
}

fn spellings(time: Timestamp) -> Vec<String> {
    let mut spellings = [
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%dt%H:%M:%Sz",
        "%Y-%m-%d %H:%M:%S",
        "%a, %-d %b %Y %H:%M:%S GMT",
        "Mon, %d %b %Y %H:%M:%S GMT",
        "%-d  %^b %Y %H:%M:%S utc",
    ]
    .map(|format| time.strftime(format).to_string())
    .to_vec();
    spellings.push(time.display_with_offset(tz::offset(-7)).to_string());
    spellings
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_text_is_read_or_refused_in_one_line(
        message in select(all()), start: Index, cut in 0..20usize, noise: String,
    ) {
        let mut body = message.to_string();
        let start = start.index(body.len());
        body.replace_range(start..body.len().min(start + cut), &noise);
        for body in [body, noise] {
            if let Err(error) = parse(&body, sent()) {
                prop_assert!(!error.to_string().contains(char::is_control));
            }
        }
    }

    #[test]
    fn any_value_in_any_field_is_read_or_refused_in_one_line(message in select(all()), value in any_json()) {
        let mut fields = 0;
        each_field(&mut message.clone(), &mut |_, _| fields += 1);
        for target in 0..fields {
            let (mut changed, mut position) = (message.clone(), 0);
            each_field(&mut changed, &mut |_, field| {
                if position == target {
                    field.clone_from(&value);
                }
                position += 1;
            });
            if let Err(error) = read(&changed) {
                prop_assert!(!error.to_string().contains(char::is_control));
            }
        }
    }

    #[test]
    fn unknown_fields_change_nothing(
        message in select(all()), key in "x[a-z]{0,8}|Message|Type|resources", value in any_json(),
    ) {
        let mut changed = message.clone();
        each_field(&mut changed, &mut |_, field| {
            if field.is_object() {
                field[&key] = value.clone();
            }
        });
        changed[&key] = value;
        prop_assert_eq!(read(&changed).unwrap(), read(&message).unwrap());
    }

    #[test]
    fn envelopes_spaces_and_a_bom_change_nothing(
        message in select(all()), envelopes in 0..=MOST_ENVELOPES, margin in "\u{feff}?[ \t\r\n]{0,3}",
    ) {
        let dress = |value: &Value| format!("{margin}{value:#} \r\n");
        let body = (0..envelopes).fold(dress(&message), |inner, _| dress(&sns(&inner)));
        prop_assert_eq!(parse(&body, sent()).unwrap(), read(&message).unwrap());
    }

    #[test]
    fn letter_case_and_padding_of_values_change_nothing(message in select(all()), upper: u64, pad in " {0,2}") {
        let mut changed = message.clone();
        each_field(&mut changed, &mut |key, field| {
            let Value::String(text) = field else { return };
            if WORDS.contains(&key) {
                *text = text.char_indices().map(|(at, c)| match upper >> (at % 64) & 1 {
                    0 => c.to_ascii_lowercase(),
                    _ => c.to_ascii_uppercase(),
                }).collect();
            }
            *text = format!("{pad}{text}{pad}");
        });
        prop_assert_eq!(read(&changed).unwrap(), read(&message).unwrap());
    }

    #[test]
    fn date_spellings_change_nothing(message in select(all()), second in 0..4_000_000_000i64, spelling: Index) {
        let time = Timestamp::from_second(second).unwrap();
        let dated = |text: &str| {
            let mut message = message.clone();
            each_field(&mut message, &mut |key, field| {
                if key.to_ascii_lowercase().ends_with("time") {
                    *field = text.into();
                }
            });
            read(&message).unwrap()
        };
        prop_assert_eq!(dated(spelling.get::<String>(&spellings(time))), dated(&time.to_string()));
    }
}
