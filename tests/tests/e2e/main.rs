//! End-to-end tests: the built binaries against a real control plane and emulated AWS.

mod imds_client;
mod testbed;
