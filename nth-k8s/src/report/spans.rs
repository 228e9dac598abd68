//! Stretches of time, and their union.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    /// Its start.
    pub from: Timestamp,
    /// Its end.
    pub to: Timestamp,
}

/// To a millisecond, and never negative.
pub(super) fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_millis().max(0) as f64 / 1000.0
}

/// The outages of one workload. Nodes that go together each report the same one.
#[derive(Clone, Debug, Default)]
pub struct Spans(pub(super) Vec<Span>);

impl Spans {
    /// Joins the span to those that it overlaps. Returns whether there was none, and the seconds
    /// that it adds.
    pub fn add(&mut self, span: Span) -> (bool, f64) {
        let (mut joined, mut known, before) = (span, 0.0, self.0.len());
        self.0.retain(|other| {
            let overlaps = other.from <= span.to && span.from <= other.to;
            if overlaps {
                (joined.from, joined.to) = (joined.from.min(other.from), joined.to.max(other.to));
                known += seconds(other.from, other.to);
            }
            !overlaps
        });
        let is_new = self.0.len() == before;
        let place = self.0.partition_point(|other| *other < joined);
        self.0.insert(place, joined);
        (is_new, (seconds(joined.from, joined.to) - known).max(0.0))
    }

    /// Forgets all but the latest.
    pub fn keep_latest(&mut self, count: usize) {
        self.0.drain(..self.0.len().saturating_sub(count));
    }

    pub(super) fn seconds(&self) -> f64 {
        let each = self.0.iter().map(|span| seconds(span.from, span.to));
        (each.fold(0.0, |sum, one| sum + one) * 1000.0).round() / 1000.0
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut all = Self::default();
        spans.into_iter().for_each(|span| _ = all.add(span));
        all
    }
}
