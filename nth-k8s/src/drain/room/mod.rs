//! Asks an autoscaler for room on behalf of pods that cannot leave yet.
//!
//! An autoscaler sees only Pending pods, so each such pod gets a placeholder of its own size.
//! A placeholder is a Job: Kubernetes ends that at its time limit even if no process of ours is left.

mod jobs;
mod prepare;
mod requests;
mod reservations;
mod settings;
mod successor;
mod template;

pub(crate) use requests::RoomRequests;
pub(crate) use reservations::Reservations;
pub use settings::PlaceholderSettings;
