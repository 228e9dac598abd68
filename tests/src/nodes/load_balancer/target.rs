//! One target's life: registration, health checks and deregistration.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::nodes::load;

/// From the registration to the first health check. AWS takes longer.
const REGISTRATION: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// So many checks in a row change a target's health. The first check decides alone.
const THRESHOLD: u32 = 2;
/// A draining target still gets new requests for this long.
const PROPAGATION: Duration = Duration::from_secs(1);
/// The deregistration delay. AWS's default is 300 s.
const DEREGISTRATION: Duration = Duration::from_secs(15);

pub struct Addresses {
    pub traffic: SocketAddr,
    pub health: SocketAddr,
}

pub struct Target {
    pub address: SocketAddr,
    /// `None` until it has been checked.
    is_healthy: watch::Receiver<Option<bool>>,
    deregistered: Option<Instant>,
    _checks: AbortOnDropHandle<()>,
}

impl Target {
    pub fn register(addresses: Addresses) -> Self {
        let (verdict, is_healthy) = watch::channel(None);
        Self {
            address: addresses.traffic,
            is_healthy,
            deregistered: None,
            _checks: AbortOnDropHandle::new(tokio::spawn(check(addresses.health, verdict))),
        }
    }

    pub fn deregister(&mut self) {
        self.deregistered.get_or_insert_with(Instant::now);
    }

    pub fn state(&self) -> &'static str {
        match (self.deregistered, *self.is_healthy.borrow()) {
            (Some(at), _) if at.elapsed() >= DEREGISTRATION => "unused",
            (Some(_), _) => "draining",
            (None, None) => "initial",
            (None, Some(true)) => "healthy",
            (None, Some(false)) => "unhealthy",
        }
    }

    pub fn gets_requests(&self) -> bool {
        *self.is_healthy.borrow() == Some(true)
            && (self.deregistered).is_none_or(|at| at.elapsed() < PROPAGATION)
    }
}

async fn check(address: SocketAddr, verdict: watch::Sender<Option<bool>>) {
    sleep(REGISTRATION).await;
    let mut against = 0;
    loop {
        let (passed, known) = (load::ask(address).await.is_ok(), *verdict.borrow());
        against = if known == Some(passed) {
            0
        } else {
            against + 1
        };
        if known.is_none() || against >= THRESHOLD {
            verdict.send_replace(Some(passed));
            against = 0;
        }
        sleep(CHECK_INTERVAL).await;
    }
}
