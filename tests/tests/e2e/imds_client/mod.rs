//! `nth-imds` in a real engine, against the emulated metadata service.

mod monitors;
mod protocol;

use anyhow::Result;
use nth_core::{
    BoxError, CancellationToken, Engine, Handler, Health, InterruptionEvent, Job, Monitor, Outcome,
    Policy, Progress, async_trait,
};
use nth_imds::{Client, Settings};
use nth_tests::{imds::Imds, wait};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio_util::task::AbortOnDropHandle;

const INSTANCE: &str = "i-0123456789abcdef0";

fn settings(imds: &Imds) -> Settings {
    let mut settings = Settings::default();
    settings.url = imds.url();
    settings.spot_interval = Duration::from_millis(20);
    settings.poll_interval = Duration::from_millis(40);
    settings
}

fn client(imds: &Imds) -> Result<Client> {
    Ok(Client::new(settings(imds))?)
}

/// For tests that count requests, which a timeout on a busy machine would add to.
fn patient_client(imds: &Imds) -> Result<Client> {
    let mut settings = settings(imds);
    settings.timeout = wait::TIMEOUT;
    Ok(Client::new(settings)?)
}

/// Waits until a path has been asked for a few more times.
async fn polls(imds: &Imds, path: &str, count: u64) -> Result<()> {
    let target = imds.requests(path) + count;
    wait::until("more polls", async || Ok(imds.requests(path) >= target)).await
}

struct InstantHandler;

#[async_trait]
impl Handler for InstantHandler {
    async fn handle(&self, mut job: Job) -> Result<Outcome, BoxError> {
        job.work();
        Ok(Outcome::Done)
    }
}

#[derive(Clone, Default)]
struct Heard {
    received: Vec<Arc<InterruptionEvent>>,
    moved: Vec<Arc<InterruptionEvent>>,
    withdrawn: Vec<String>,
}

/// A running engine, and what it has heard from its monitors.
struct Listener {
    heard: Arc<Mutex<Heard>>,
    health: Health,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    fn to(monitor: impl Monitor + 'static) -> Self {
        Self::to_all(vec![Arc::new(monitor)])
    }

    fn to_all(monitors: Vec<Arc<dyn Monitor>>) -> Self {
        let health = Health::default();
        let engine =
            Engine::new(Policy::default(), Arc::new(InstantHandler)).health(health.clone());
        let engine = monitors.into_iter().fold(engine, Engine::monitor);
        let mut progress = engine.subscribe();
        let heard = Arc::new(Mutex::new(Heard::default()));
        let notes = heard.clone();
        let take_notes = async move {
            while let Some(item) = progress.next().await {
                let mut notes = notes.lock().unwrap();
                match &item.1 {
                    Progress::Received { event, .. } => notes.received.push(event.clone()),
                    Progress::Rescheduled(event) => notes.moved.push(event.clone()),
                    Progress::Cancelled(event) => notes.withdrawn.push(event.id.clone()),
                    _ => {}
                }
            }
        };
        let task = tokio::spawn(async {
            tokio::join!(engine.run(CancellationToken::new()), take_notes);
        });
        Self {
            heard,
            health,
            _task: AbortOnDropHandle::new(task),
        }
    }

    fn heard(&self) -> Heard {
        self.heard.lock().unwrap().clone()
    }

    /// Waits for the event at this place in the order of arrival.
    async fn event(&self, index: usize) -> Result<Arc<InterruptionEvent>> {
        wait::until_some("an event", async || {
            Ok(self.heard().received.get(index).cloned())
        })
        .await
    }

    async fn withdrawal(&self, id: &str) -> Result<()> {
        wait::until("a withdrawal", async || {
            Ok(self.heard().withdrawn.iter().any(|gone| gone == id))
        })
        .await
    }

    /// Waits until a monitor is failing with an error that holds `cause`.
    async fn failure(&self, monitor: &str, cause: &str) -> Result<()> {
        wait::until(&format!("{monitor} to report {cause:?}"), async || {
            let status = self.health.source(monitor).status();
            Ok(status.healthy == Some(false)
                && status.last_error.is_some_and(|error| error.contains(cause)))
        })
        .await
    }

    async fn healthy(&self, monitor: &str) -> Result<()> {
        wait::until("a good poll", async || {
            Ok(self.health.source(monitor).status().healthy == Some(true))
        })
        .await
    }
}
