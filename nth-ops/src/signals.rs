//! One signal stops the process in good order, and a second ends it at once.

use crate::logs;
use nth_core::CancellationToken;
use std::io;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self {
            terminate,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) -> (&'static str, SignalKind) {
        tokio::select! {
            _ = self.terminate.recv() => ("SIGTERM", SignalKind::terminate()),
            _ = self.interrupt.recv() => ("SIGINT", SignalKind::interrupt()),
        }
    }

    pub async fn stop_then_exit(mut self, stop: CancellationToken) {
        let (signal, _) = self.next().await;
        tracing::info!(
            signal,
            "Stopping once running work is done; a second signal exits at once"
        );
        stop.cancel();
        let (signal, kind) = self.next().await;
        tracing::warn!(signal, "Exiting at once");
        logs::flush();
        std::process::exit(128 + kind.as_raw_value());
    }
}
