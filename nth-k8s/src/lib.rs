//! Marks and drains Kubernetes nodes for [`nth_core`].
//!
//! - [`Cluster`] is the connection, with a bound on requests in flight.
//! - [`Nodes`] finds an instance's node.
//! - [`NodeHandler`] is the [`nth_core::Handler`]: it takes a node through the [`Stages`] of a drain.
//! - [`NodeJournal`] is the [`nth_core::Journal`]: it saves progress on Nodes, and keeps their marks.
//! - [`EventRecorder`] writes the engine's progress as Kubernetes Events.
//! - [`report`] measures what each interruption has cost.
//! - [`UnschedulableBrake`] holds routine drains back while the cluster is full.
//! - [`guard`] holds other programs' evictions until a replacement is ready.
//! - [`Election`] lets one of several replicas lead.
//!
//! ```no_run
//! # async fn example() -> Result<(), nth_k8s::Error> {
//! use nth_core::{Engine, Health, Policy};
//! use nth_k8s::{Cluster, NodeHandler, Nodes};
//! use std::sync::Arc;
//!
//! let health = Health::default();
//! let cluster = Cluster::connect(Default::default(), &health).await?;
//! let nodes = Nodes::named(&cluster, "ip-10-0-1-17.ec2.internal");
//! let handler = NodeHandler::new(&cluster, nodes, Default::default(), Default::default());
//! let journal = Arc::new(handler.journal());
//! let engine = Engine::new(Policy::default(), Arc::new(handler)).journal(journal).health(health);
//! # Ok(()) }
//! ```

mod api;
mod brake;
mod budgets;
mod compat;
pub mod doctor;
mod drain;
mod drill;
mod election;
mod error;
mod events;
pub mod guard;
mod handler;
mod inspect;
mod journal;
mod keys;
mod marks;
mod model;
mod nodes;
pub mod preview;
mod record;
pub mod report;
mod selector;
mod stages;
pub mod status;
mod strategy;
mod weak_map;

pub use api::{Cluster, ClusterSettings};
pub use brake::UnschedulableBrake;
pub use drain::{DrainSettings, PlaceholderSettings};
pub use drill::Drill;
pub use election::Election;
pub use error::Error;
pub use events::{EventRecorder, EventSettings};
pub use handler::NodeHandler;
pub use inspect::{NodeIdentity, Permission, ServiceAccount};
pub use journal::NodeJournal;
pub use marks::{MarkSettings, OnStopped, TaintEffect};
pub use nodes::Nodes;
pub use selector::{InvalidSelector, Selector};
pub use stages::{Stage, Stages};
pub use strategy::{Strategy, UnknownStrategy};

#[allow(deprecated)]
#[doc(hidden)]
pub use compat::Recovery;

/// No critical section here can leave its data half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
