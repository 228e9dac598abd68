//! End-to-end tests: the built binaries against a real control plane and emulated AWS.

mod agent;
mod chart;
mod demo;
mod doctor;
mod drill;
mod events;
mod examples;
mod flags;
mod guard;
mod ha;
mod image;
mod imds_client;
mod kubelet;
mod load;
mod load_balancers;
mod monitoring;
mod plan;
mod policy;
mod queue;
mod room;
mod scene;
mod state;
mod status_page;
mod strategies;
mod testbed;
