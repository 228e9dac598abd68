//! A scene that raises events through either mode's source.

use std::ops::Deref;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nth_tests::aws::messages;
use nth_tests::cluster::Role;
use nth_tests::imds::Maintenance;
use nth_tests::kubelet::Step;
use nth_tests::process::Process;
use nth_tests::wait;

use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Env, Marks, QUIET, STATE, Scene};

/// The agent does not watch for rebalance recommendations unless it is told to.
pub const DRAIN_ON_REBALANCE: (&str, &str) = ("EVENT_ACTIONS", "rebalance=drain");

const SPOT_WARNING: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Agent,
    Queue,
}

pub enum Rig {
    Agent(Box<Scene>),
    Queue(Box<QueueScene>),
}

impl Deref for Rig {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        match self {
            Self::Agent(scene) => scene,
            Self::Queue(scene) => scene,
        }
    }
}

impl Rig {
    /// A rig under the incumbent's ClusterRole. `name` must be unique among these tests.
    pub async fn new(mode: Mode, name: &str) -> Result<Self> {
        Self::with_role(mode, name, Role::incumbent()).await
    }

    pub async fn with_role(mode: Mode, name: &str, role: Role) -> Result<Self> {
        Ok(match mode {
            Mode::Agent => {
                let name = format!("policy-{name}");
                Self::Agent(Box::new(Scene::with_role(&name, role).await?))
            }
            Mode::Queue => Self::Queue(Box::new(queue_scene(name, role).await?)),
        })
    }

    pub async fn start(&self, env: Env<'_>) -> Result<Process> {
        match self {
            Self::Agent(scene) => scene.agent(env).await,
            Self::Queue(scene) => scene.processor(env).await,
        }
    }

    /// Raises a spot notice that ends in about so many seconds, and returns that moment.
    pub fn spot_in(&self, seconds: i64) -> Result<Instant> {
        let (steady, now) = (Instant::now(), Timestamp::now());
        let deadline = Timestamp::from_second(now.as_second() + seconds)?;
        match self {
            Self::Agent(scene) => scene.imds.set_spot("terminate", deadline),
            Self::Queue(scene) => {
                let warning = messages::spot(&scene.instance_id);
                scene
                    .aws
                    .send(messages::dated(warning, deadline - SPOT_WARNING));
            }
        }
        Ok(steady + Duration::try_from(deadline.duration_since(now))?)
    }

    pub fn rebalance(&self) {
        match self {
            Self::Agent(scene) => scene.imds.set_rebalance(Timestamp::now()),
            Self::Queue(scene) => {
                scene.aws.send(messages::rebalance(&scene.instance_id));
            }
        }
    }

    pub fn maintenance(&self, window: Timestamp) {
        match self {
            Self::Agent(scene) => {
                let event = Maintenance::new("instance-event-1", "system-reboot", window);
                scene.imds.set_maintenance(&[event]);
            }
            Self::Queue(scene) => {
                let change = messages::health("reboot", &[&scene.instance_id], "upcoming", window);
                scene.aws.send(change);
            }
        }
    }

    pub fn scale_in(&self) {
        match self {
            Self::Agent(scene) => scene.imds.set_lifecycle("Terminated"),
            Self::Queue(scene) => {
                scene.aws.scale_in(&scene.instance_id);
            }
        }
    }

    /// Waits until every message is deleted. Metadata needs no acknowledgement.
    pub async fn wait_until_acknowledged(&self) -> Result<()> {
        match self {
            Self::Agent(_) => Ok(()),
            Self::Queue(scene) => scene.wait_until_queue_is_empty().await,
        }
    }

    /// Waits until the pod is asked to stop, and returns when that was.
    pub async fn asked_to_stop(&self, pod: &str) -> Result<Instant> {
        wait::until_some(&format!("{pod} to be asked to stop"), async || {
            let mut timeline = self.kubelet.timeline().into_iter();
            Ok(timeline
                .find(|event| event.name == pod && matches!(event.step, Step::AskedToStop { .. }))
                .map(|event| event.at))
        })
        .await
    }

    /// The node's marks without the record, which may outlast the others.
    pub async fn visible_marks(&self) -> Result<Marks> {
        let mut marks = self.marks().await?;
        marks.annotations.remove(STATE);
        Ok(marks)
    }

    pub async fn visible_marks_stay(&self, expected: &Marks) -> Result<()> {
        wait::holds(QUIET, "the node is left alone", async || {
            assert_eq!(self.visible_marks().await?, *expected);
            Ok(true)
        })
        .await
    }
}

pub async fn queue_scene(name: &str, role: Role) -> Result<QueueScene> {
    let setup = Setup {
        role,
        ..Setup::full()
    };
    QueueScene::with(&format!("q-policy-{name}"), setup).await
}

/// Checks a lower bound in time, which a busy machine cannot break.
#[track_caller]
pub fn assert_not_before(happened: Instant, earliest: Instant) {
    // The handler and the test each convert between the wall clock and a steady one.
    const CLOCK_SLACK: Duration = Duration::from_millis(200);
    let early = earliest.saturating_duration_since(happened);
    assert!(early <= CLOCK_SLACK, "{early:?} too early");
}
