//! End-to-end tests: the built binaries against a real control plane and emulated AWS.

mod agent;
mod demo;
mod events;
mod imds_client;
mod queue;
mod scene;
mod testbed;
