//! The testbed behind the end-to-end tests, the demo and the benchmarks.
//!
//! Kubernetes is real ([`cluster`]) but for its [`kubelet`]; AWS is emulated. The product's
//! binaries run as processes ([`product`], [`process`]), and everything talks on loopback.

pub mod admission;
pub mod assets;
pub mod aws;
pub mod bench;
pub mod bindings;
pub mod chaos;
pub mod cluster;
pub mod demo;
pub mod downtime;
pub mod fixtures;
pub mod guard;
pub mod imds;
pub mod kubectl;
pub mod kubelet;
pub mod moto;
pub mod nodes;
pub mod ports;
pub mod process;
pub mod product;
pub mod proxy;
pub mod terraform;
pub mod tls_front;
pub mod tunnel;
pub mod wait;
pub mod webhook;
