//! Polls one item for ever, and tells the sink what it says.

use crate::{Client, Error, Identity};
use nth_core::{BoxError, InterruptionEvent, Sink};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// The fastest pace while a source fails: metadata shares its packet allowance with DNS.
const INTERVAL_WHILE_FAILING: Duration = Duration::from_secs(2);
/// How often an unchanged answer is repeated to the engine.
const REPEAT_INTERVAL: Duration = Duration::from_secs(2);

/// What one poll found.
pub(super) enum Reading {
    /// These events stand, and no others.
    Complete(Vec<InterruptionEvent>),
    /// The answer was good, but says nothing of what stands.
    Inconclusive,
    /// Part of the answer was unreadable, so an event's absence proves nothing.
    Partial {
        standing: Vec<InterruptionEvent>,
        over: Vec<String>,
        error: Error,
    },
}

pub(super) trait Source: Sync {
    fn read(&self, identity: &Identity) -> impl Future<Output = Result<Reading, Error>> + Send;

    fn is_urgent(&self, _identity: &Identity) -> bool {
        false
    }
}

pub(super) async fn run(source: &impl Source, client: &Client, sink: Sink) -> Result<(), BoxError> {
    let settings = client.settings();
    let mut reporter = Reporter {
        client,
        sink,
        last_standing: None,
        last_over: Vec::new(),
    };
    loop {
        let mut interval = settings.poll_interval;
        let result = async {
            let identity = client.identity().await?;
            if source.is_urgent(&identity) {
                interval = settings.spot_interval;
            }
            reporter
                .report(&identity, source.read(&identity).await?)
                .await
        };
        match result.await {
            Ok(()) => reporter.sink.health().succeeded(),
            Err(error) => {
                reporter.sink.health().failed(&error);
                interval = interval.max(INTERVAL_WHILE_FAILING);
            }
        }
        sleep_until(client.grid().next_tick(Instant::now(), interval)).await;
    }
}

struct Reporter<'a> {
    client: &'a Client,
    sink: Sink,
    /// What the engine was last told, and when to tell it again.
    last_standing: Option<(Vec<InterruptionEvent>, Instant)>,
    last_over: Vec<String>,
}

impl Reporter<'_> {
    async fn report(&mut self, identity: &Identity, reading: Reading) -> Result<(), Error> {
        match reading {
            Reading::Complete(events) => {
                let now = Instant::now();
                if self
                    .last_standing
                    .as_ref()
                    .is_none_or(|(last, repeat)| *last != events || *repeat <= now)
                {
                    self.last_standing = Some((
                        events.clone(),
                        self.client.grid().next_tick(now, REPEAT_INTERVAL),
                    ));
                    self.sink.standing(events).await;
                }
                Ok(())
            }
            Reading::Inconclusive => Ok(()),
            Reading::Partial {
                standing,
                over,
                error,
            } => {
                self.last_standing = None;
                for event in standing {
                    self.sink.raise(event).await;
                }
                for id in over.iter().filter(|id| !self.last_over.contains(id)) {
                    self.sink.cancel(&identity.instance_id, id, None).await;
                }
                self.last_over = over;
                Err(error)
            }
        }
    }
}
