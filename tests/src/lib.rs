//! The testbed behind the end-to-end tests, the demo and the benchmarks.
//!
//! Kubernetes is real ([`cluster`]) but for its [`kubelet`]; AWS is emulated. The product's
//! binaries run as processes ([`product`], [`process`]), and everything talks on loopback.

#[cfg(feature = "full")]
pub mod admission;
pub mod assets;
pub mod aws;
#[cfg(feature = "full")]
pub mod bench;
#[cfg(feature = "full")]
pub mod bindings;
#[cfg(feature = "full")]
pub mod chaos;
pub mod cluster;
pub mod demo;
pub mod downtime;
pub mod fixtures;
pub mod guard;
pub mod imds;
pub mod kubectl;
pub mod kubelet;
#[cfg(feature = "full")]
pub mod moto;
#[cfg(feature = "full")]
pub mod nodes;
pub mod ports;
pub mod process;
pub mod product;
pub mod proxy;
#[cfg(feature = "full")]
pub mod terraform;
#[cfg(feature = "full")]
pub mod tls_front;
#[cfg(feature = "full")]
pub mod tunnel;
pub mod wait;
#[cfg(feature = "full")]
pub mod webhook;
