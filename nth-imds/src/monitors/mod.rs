//! The four monitors, and the loop that they share.

mod lifecycle;
mod maintenance;
mod polling;
mod rebalance;
mod spot;

pub use lifecycle::LifecycleMonitor;
pub use maintenance::MaintenanceMonitor;
pub use rebalance::RebalanceMonitor;
pub use spot::SpotMonitor;

use sha2::{Digest, Sha256};

/// An id for a notice that AWS gives none. The hashed form is that of
/// aws-node-termination-handler, so that both give a notice the same id.
fn event_id(prefix: &str, facts: &str) -> String {
    format!(
        "{prefix}-{}",
        hex::encode(Sha256::digest(format!("&{{{facts}}}")))
    )
}
