//! Go's `time.Time` and `time.Duration`.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, Zoned};

use super::layout::{self, MONTHS, WEEKDAYS};
use super::layout_parse;
use super::value::{Outcome, Value};

pub(super) const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
/// The first instant of year 1.
const ZERO: Timestamp = Timestamp::constant(-62_135_596_800, 0);

#[derive(Clone)]
pub(super) struct Time(pub Zoned);

impl Time {
    pub fn utc(at: Timestamp) -> Self {
        Self(at.to_zoned(TimeZone::UTC))
    }

    pub fn zero() -> Self {
        Self::utc(ZERO)
    }

    pub fn now() -> Self {
        Self::utc(Timestamp::now())
    }

    pub fn parse(layout: &str, text: &str) -> Option<Self> {
        layout_parse::parse(layout, text).map(Self)
    }

    pub fn nanos(&self) -> i128 {
        self.0.timestamp().as_nanosecond()
    }

    pub fn since(&self, earlier: &Self) -> i64 {
        saturate(self.nanos() - earlier.nanos())
    }

    pub fn format(&self, layout: &str) -> String {
        layout::format(&self.0, layout)
    }

    pub fn plus(&self, nanos: i64) -> Outcome<Self> {
        self.0
            .checked_add(SignedDuration::from_nanos(nanos))
            .map(Self)
            .map_err(|error| error.to_string())
    }

    /// As in Go, a day past the end of the month runs on into the next.
    fn add_date(&self, years: i64, months: i64, days: i64) -> Result<Self, jiff::Error> {
        let clock: DateTime = self.0.datetime();
        let month = clock.first_of_month().checked_add(
            Span::new().try_months(years.saturating_mul(12).saturating_add(months))?,
        )?;
        let day = month
            .checked_add(Span::new().try_days(days.saturating_add(i64::from(clock.day()) - 1))?)?;
        day.to_zoned(self.0.time_zone().clone()).map(Self)
    }

    pub fn method(&self, name: &str, args: &[Value]) -> Outcome {
        let at = &self.0;
        let unix = |unit: i64| Value::Int(self.nanos().div_euclid(unit.into()) as i64);
        Ok(match (name, args) {
            ("Format", [layout]) => self.format(layout.text()?).into(),
            ("String", []) => Value::from(self.clone()).to_string().into(),
            ("UTC" | "Local", []) => Self::utc(at.timestamp()).into(),
            ("IsZero", []) => (at.timestamp() == ZERO).into(),
            ("Unix", []) => unix(SECOND),
            ("UnixMilli", []) => unix(1_000_000),
            ("UnixMicro", []) => unix(1_000),
            ("UnixNano", []) => unix(1),
            ("Year", []) => Value::Int(at.year().into()),
            ("Month", []) => Value::Named(at.month().into(), MONTHS[at.month() as usize - 1]),
            ("Weekday", []) => {
                let day = at.weekday().to_sunday_zero_offset();
                Value::Named(day.into(), WEEKDAYS[day as usize])
            }
            ("Day", []) => Value::Int(at.day().into()),
            ("YearDay", []) => Value::Int(at.day_of_year().into()),
            ("Hour", []) => Value::Int(at.hour().into()),
            ("Minute", []) => Value::Int(at.minute().into()),
            ("Second", []) => Value::Int(at.second().into()),
            ("Nanosecond", []) => Value::Int(at.subsec_nanosecond().into()),
            ("Add", [duration]) => self.plus(duration.int()?)?.into(),
            ("AddDate", [years, months, days]) => self
                .add_date(years.int()?, months.int()?, days.int()?)
                .map_err(|error| error.to_string())?
                .into(),
            ("Sub", [other]) => Value::Duration(self.since(other.time()?)),
            ("Before", [other]) => (self.since(other.time()?) < 0).into(),
            ("After", [other]) => (self.since(other.time()?) > 0).into(),
            ("Equal", [other]) => (self.since(other.time()?) == 0).into(),
            ("Compare", [other]) => self.since(other.time()?).signum().into(),
            ("Round" | "Truncate", [unit]) => {
                let age = self.nanos() - ZERO.as_nanosecond();
                self.plus(saturate(
                    to_multiple(age, unit.int()?, name == "Round") - age,
                ))?
                .into()
            }
            _ => {
                return Err(format!(
                    "a time has no method {name} with {} arguments",
                    args.len()
                ));
            }
        })
    }
}

fn saturate(nanos: i128) -> i64 {
    nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn to_multiple(nanos: i128, unit: i64, nearest: bool) -> i128 {
    let unit = i128::from(unit.max(1));
    let half = if nearest {
        unit / 2 * nanos.signum()
    } else {
        0
    };
    (nanos + half) / unit * unit
}

pub(super) fn duration_method(nanos: i64, name: &str, args: &[Value]) -> Outcome {
    let in_units =
        |unit: i64| Value::Float((nanos / unit) as f64 + (nanos % unit) as f64 / unit as f64);
    Ok(match (name, args) {
        ("String", []) => format_duration(nanos).into(),
        ("Hours", []) => in_units(HOUR),
        ("Minutes", []) => in_units(MINUTE),
        ("Seconds", []) => in_units(SECOND),
        ("Milliseconds", []) => (nanos / 1_000_000).into(),
        ("Microseconds", []) => (nanos / 1_000).into(),
        ("Nanoseconds", []) => nanos.into(),
        ("Abs", []) => Value::Duration(nanos.saturating_abs()),
        ("Round" | "Truncate", [unit]) => Value::Duration(saturate(to_multiple(
            nanos.into(),
            unit.int()?,
            name == "Round",
        ))),
        _ => {
            return Err(format!(
                "a duration has no method {name} with {} arguments",
                args.len()
            ));
        }
    })
}

pub(super) fn format_duration(nanos: i64) -> String {
    let decimal = |amount: u64, places: usize| {
        let unit = 10_u64.pow(places as u32);
        let fraction = format!(".{:0places$}", amount % unit);
        format!(
            "{}{}",
            amount / unit,
            fraction.trim_end_matches('0').trim_end_matches('.')
        )
    };
    let sign = if nanos < 0 { "-" } else { "" };
    let size = nanos.unsigned_abs();
    let (hours, minutes) = (size / HOUR as u64, size / MINUTE as u64 % 60);
    let seconds = decimal(size % MINUTE as u64, 9);
    match size {
        0 => "0s".to_owned(),
        1..1_000 => format!("{sign}{size}ns"),
        1_000..1_000_000 => format!("{sign}{}µs", decimal(size, 3)),
        1_000_000..1_000_000_000 => format!("{sign}{}ms", decimal(size, 6)),
        _ if hours > 0 => format!("{sign}{hours}h{minutes}m{seconds}s"),
        _ if minutes > 0 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{seconds}s"),
    }
}

/// Reads Go's notation, such as `-1.5h30m`.
pub(super) fn parse_duration(text: &str) -> Option<i64> {
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut total = 0_i64;
    while !rest.is_empty() && rest != "0" {
        let (amount, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        };
        total = total.checked_add((amount.parse::<f64>().ok()? * unit as f64).round() as i64)?;
        rest = tail;
    }
    Some(if text.starts_with('-') { -total } else { total })
}
