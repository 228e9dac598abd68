//! How values are spelled.

use std::{any::TypeId, str::FromStr, time::Duration};

/// Far beyond any use, and small enough that no clock overflows when it is added.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const DURATION_FORMS: &str = "expected a duration such as 90s, 250ms, 1h30m, or plain seconds";

/// The form of a setting's value, which is checked even where the value is overridden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    Switch,
    Integer,
    Duration,
    Text,
}

/// Where a value was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Flag,
    Variable,
}

impl Syntax {
    /// By the type that the flag is parsed into.
    pub(super) fn of(arg: &clap::Arg) -> Self {
        let parsed = arg.get_value_parser().type_id();
        let is = |types: &[TypeId]| types.iter().any(|id| parsed == *id);
        if is(&[TypeId::of::<bool>()]) {
            Self::Switch
        } else if is(&[TypeId::of::<Duration>(), TypeId::of::<OptionalDuration>()]) {
            Self::Duration
        } else if is(&[
            TypeId::of::<i32>(),
            TypeId::of::<i64>(),
            TypeId::of::<u8>(),
            TypeId::of::<u16>(),
            TypeId::of::<u32>(),
            TypeId::of::<u64>(),
            TypeId::of::<usize>(),
        ]) {
            Self::Integer
        } else {
            Self::Text
        }
    }

    /// The one spelling of `value` that clap is given, or what was expected instead.
    pub(super) fn normalize(self, value: &str, origin: Origin) -> Result<String, String> {
        let integer = || match origin {
            Origin::Flag => go_integer(value),
            Origin::Variable => value.parse().ok(),
        };
        match self {
            Self::Text => Ok(value.to_owned()),
            Self::Switch => match value.to_ascii_lowercase().as_str() {
                "1" | "t" | "true" => Ok("true".into()),
                "0" | "f" | "false" => Ok("false".into()),
                _ => Err("expected true or false".into()),
            },
            Self::Integer => integer()
                .map(|n| n.to_string())
                .ok_or_else(|| "expected a whole number".into()),
            Self::Duration => match integer() {
                Some(seconds) => Ok(seconds.to_string()),
                None => value.parse::<OptionalDuration>().map(|_| value.to_owned()),
            },
        }
    }
}

/// Drops surrounding white space and byte order marks.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// Reads an integer as Go's flags do: `0x1f`, `0o17`, `017`, `0b11`, `1_000`.
fn go_integer(text: &str) -> Option<i64> {
    let text = text.to_ascii_lowercase();
    let (sign, body) = match text.strip_prefix('-') {
        Some(body) => ("-", body),
        None => ("", text.strip_prefix('+').unwrap_or(&text)),
    };
    let (radix, digits) = match body.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if body.starts_with('0') => (8, body),
        _ => (10, body),
    };
    if body.split('_').any(str::is_empty) || digits.contains(['+', '-']) {
        return None;
    }
    i64::from_str_radix(&format!("{sign}{}", digits.replace('_', "")), radix).ok()
}

/// A duration that a negative value turns off, such as the incumbent's `-1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionalDuration(pub Option<Duration>);

impl FromStr for OptionalDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = trim(text).to_ascii_lowercase();
        let (negative, body) = match text.strip_prefix('-') {
            Some(body) => (true, body),
            None => (false, text.strip_prefix('+').unwrap_or(&text)),
        };
        let length = unsigned_duration(body).ok_or(DURATION_FORMS)?;
        match length {
            _ if negative && !length.is_zero() => Ok(Self(None)),
            _ if length > LONGEST => Err("expected at most ten years".into()),
            _ => Ok(Self(Some(length))),
        }
    }
}

/// jiff reads these too, but not a bare number or a fraction of a day.
fn unsigned_duration(text: &str) -> Option<Duration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let seconds = |number: &str, unit: f64| {
        let number: f64 = number.parse().ok()?;
        Some(Duration::try_from_secs_f64(number * unit).unwrap_or(Duration::MAX))
    };
    if text.chars().all(is_number) {
        return seconds(text, 1.0);
    }
    match text.strip_suffix('d').map(str::trim_end) {
        Some(days) if days.chars().all(is_number) => seconds(days, 86_400.0),
        _ => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
    }
}

/// Value parser for a duration: `90s`, `250ms`, `1h30m`, `2d` or plain seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<OptionalDuration>()?
        .0
        .ok_or_else(|| "it cannot be negative".into())
}

/// Value parser for the time between polls: a [`duration`] of at least 10 ms.
pub fn interval(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        short if short < Duration::from_millis(10) => Err("expected at least 10ms".into()),
        interval => Ok(interval),
    }
}

/// Value parser for an `http` or `https` URL. The text is kept as it was written.
pub fn http_url(text: &str) -> Result<String, String> {
    match reqwest::Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.to_owned()),
        Ok(_) => Err("expected an http:// or https:// URL".into()),
        Err(error) => Err(format!("expected an http:// or https:// URL: {error}")),
    }
}

/// A DNS label, in lower case.
pub(crate) fn object_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_name = text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-');
    (is_name.then(|| text.to_ascii_lowercase()))
        .ok_or_else(|| "expected at most 63 letters, digits and dashes".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_integers() {
        for (text, number) in [
            ("0", 0),
            ("-1", -1),
            ("+7", 7),
            ("0X1f", 31),
            ("017", 15),
            ("0o17", 15),
            ("0b11", 3),
        ] {
            assert_eq!(go_integer(text), Some(number), "{text}");
        }
        assert_eq!(go_integer("1_000"), Some(1000));
        for text in [
            "", "-", "0x", "09", "--1", "0x-1", "_1", "1_", "1__0", "1.5", "é", "1é",
        ] {
            assert_eq!(go_integer(text), None, "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, millis) in [
            ("90", 90_000),
            ("0", 0),
            ("0.25", 250),
            ("90s", 90_000),
            (" 250MS\r\n", 250),
            ("1.5s", 1500),
            ("1h30m", 5_400_000),
            ("1h 30m", 5_400_000),
            ("2d", 172_800_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in [
            "", "s", "d", "soon", "-1", "--1", "nan", "inf", "1e3", "1.2.3", "9999d",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(duration(&"9".repeat(400)).is_err());
        assert_eq!("-1".parse(), Ok(OptionalDuration(None)));
        assert!(interval("0").is_err());
    }
}
