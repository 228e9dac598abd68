//! What each interruption has cost: one [`Report`] for an instance, however many events it gets.
//!
//! A [`Reporter`] makes them from the engine's progress, an [`Archive`] keeps them in the cluster,
//! and a [`Summary`] adds them up.

mod archive;
mod episode;
mod format;
mod neighbours;
mod readiness;
mod reporter;
mod spans;
mod summary;
mod workloads;

pub use archive::{Archive, ArchiveSettings};
pub use format::{CutShort, Outcome, Report, StageTime, WorkloadReport};
pub use reporter::{Reported, Reporter};
pub use spans::{Span, Spans};
pub use summary::{Cost, Summary};
