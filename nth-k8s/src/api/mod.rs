//! Calls to the API server: bounded, ordered by urgency, and each with a timeout.

mod call;
mod cluster;
mod connect;
mod forbidden;
mod limiter;
mod proxy;
mod reflector;
mod store;
#[cfg(test)]
mod tests;
mod transport;
mod watcher;

pub(crate) use call::{
    Call, ListCall, ObjectList, delete_params, list_cordoned_nodes, list_namespaces, list_nodes,
    list_pods, list_pods_in, list_pods_on,
};
pub use cluster::Cluster;
pub use connect::ClusterSettings;
pub(crate) use forbidden::RetryForbidden;
pub(crate) use limiter::{Limiter, Priority};
pub(crate) use reflector::{Reflector, Reflectors};
pub(crate) use store::{Interner, Key, Watchable};
pub(crate) use watcher::Watcher;
