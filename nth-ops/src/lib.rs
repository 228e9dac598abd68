//! What the nth binaries share for operators.
//!
//! - [`flags`] reads a command line and the environment into typed settings.
//! - [`settings`] holds the groups of settings that both binaries have.
//! - [`logs`] writes text or JSON lines, and reports the engine's progress in them.
//! - [`commands`] holds `doctor`, `plan`, `drill`, `status` and `report`.
//! - [`guard`] runs the eviction guard as an HTTPS server.
//! - [`main`] and [`Service`] run a process: exit codes, signals and observers.

pub mod commands;
mod compat;
pub mod flags;
pub mod guard;
pub mod logs;
mod metrics;
mod probes;
mod process;
mod reports;
mod server;
mod service;
pub mod settings;
mod signals;
mod status;
mod tagged;
mod uptime;
mod webhook;

pub use metrics::Metrics;
pub use nth_template as template;
pub use process::main;
pub use service::Service;
pub use uptime::boot_time;
