//! Times as AWS writes them.

use jiff::{Timestamp, civil, fmt::rfc2822, tz::Offset};

/// Reads a time as in RFC 3339, or as in `21 Jan 2019 09:00:43 GMT`. With no zone it is UTC,
/// and a wrong weekday is ignored.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    static MAIL_DATE: rfc2822::DateTimeParser =
        rfc2822::DateTimeParser::new().relaxed_weekday(true);
    let words: Vec<_> = text.split_whitespace().collect();
    let plain = words.join(" ").to_ascii_uppercase().replace(" UTC", " GMT");
    (plain.parse().ok())
        .or_else(|| MAIL_DATE.parse_timestamp(&plain).ok())
        .or_else(|| MAIL_DATE.parse_timestamp(format!("{plain} GMT")).ok())
        .or_else(|| {
            let civil: civil::DateTime = plain.parse().ok()?;
            Offset::UTC.to_timestamp(civil).ok()
        })
}
