//! What the targets check, beyond panics, overflows, time and memory.

use std::fmt::Display;

const LONGEST_REASON: usize = 1024;

/// Outside text in a reader's error must be short and escaped.
pub fn assert_fit_for_a_log(reason: &impl Display) {
    let reason = reason.to_string();
    assert!(reason.len() <= LONGEST_REASON, "too long: {reason:?}");
    assert!(!reason.contains(char::is_control), "unescaped: {reason:?}");
}
