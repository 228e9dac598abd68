//! Interruption events, and the engine that turns them into work.
//!
//! ```text
//! Monitor ──Sink──▶ Engine (event store, Policy) ──Job──▶ Handler
//!    ▲                 │       │         │                   │
//!    └──── Receipt ◀───┘       ▼         └──▶ Progress ◀─────┘
//!                           Journal
//! ```
//!
//! - A [`Monitor`] hears of an [`InterruptionEvent`] and tells its [`Sink`].
//! - The [`Engine`] decides, by the [`Policy`], what [`Work`] is due, and saves how far each event
//!   has got to its [`Journal`].
//! - A [`Handler`] does the work, and the event's [`Receipt`] is then settled.
//! - Observers read [`Progress`] and [`Health`].
//!
//! This crate knows nothing of Kubernetes, AWS or HTTP. For unit tests, [`testing`] makes a
//! [`Job`] or a [`Sink`] without an engine, and the `mock` feature adds mockall mocks.

mod backoff;
mod compat;
mod directory;
pub mod doctor;
mod engine;
mod event;
mod event_store;
mod guard;
mod handler;
mod health;
mod job;
mod journal;
#[cfg(feature = "mock")]
mod mock;
mod monitor;
mod policy;
mod progress;
mod receipt;
mod sink;
mod statistics;
mod targets;
pub mod testing;
mod time;
mod work;

pub use async_trait::async_trait;
pub use backoff::Backoff;
pub use directory::{NodeDirectory, Presence};
pub use engine::Engine;
pub use event::{EventRecord, InstanceDetails, InterruptionEvent, Kind, LifecycleHook};
pub use handler::Handler;
pub use health::{Health, SourceHealth, SourceStatus, error_chain};
pub use jiff::Timestamp;
pub use job::Job;
pub use journal::Journal;
pub use monitor::Monitor;
pub use policy::{Action, Policy};
pub use progress::{
    Blocker, Change, Duty, EventState, EventStatus, NodeInfo, Phase, PodExit, PodRef, PodStatus,
    Progress, Snapshot, Snapshots, Step, Subscription, Update,
};
pub use receipt::{Receipt, Settlement};
pub use sink::{Notifier, Sink};
pub use statistics::Statistics;
pub use targets::{Target, TargetHealth, TargetState};
pub use time::parse_time;
pub use tokio_util::sync::CancellationToken;
pub use work::{Outcome, Undo, Work};

#[cfg(feature = "mock")]
pub use mock::{MockHandler, MockMonitor, MockReceipt};

#[allow(deprecated)]
#[doc(hidden)]
pub use compat::store;

/// The error of a [`Monitor`], [`Handler`] or [`Receipt`]. The engine reports it and retries.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
