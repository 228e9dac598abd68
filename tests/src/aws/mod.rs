//! An emulator of SQS, EC2, Auto Scaling and target health, on one loopback endpoint.
//!
//! It has one queue. Requests are checked against a [`Policy`], but signatures are not.

mod autoscaling;
mod calls;
mod ec2;
mod load_balancing;
pub mod messages;
mod queue;
mod server;
mod sqs;
mod status;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use autoscaling::{ActionStatus, Completion, LifecycleAction};
pub use calls::{Call, Fault, Policy};
pub use ec2::Instance;
pub use load_balancing::Group;
pub use queue::{MessageId, MessageStatus, QueueOptions};
pub use status::Status;

/// The region of everything here.
pub const REGION: &str = "us-east-1";
/// The account of everything here.
pub const ACCOUNT: &str = "123456789012";
/// The default Auto Scaling group.
pub const GROUP: &str = "workers";
/// The default terminate hook.
pub const TERMINATE_HOOK: &str = "drain";
/// The default launch hook.
pub const LAUNCH_HOOK: &str = "join";
/// The tag that handlers look for by default.
pub const MANAGED_TAG: &str = "aws-node-termination-handler/managed";

#[derive(Default)]
struct State {
    queue: queue::Queue,
    instances: BTreeMap<String, Instance>,
    actions: autoscaling::Actions,
    groups: BTreeMap<String, Group>,
    target_groups: load_balancing::TargetGroups,
    policy: Policy,
    faults: HashMap<String, Fault>,
    page_size: Option<usize>,
    disrupted_zone: Option<String>,
    pages_to_throttle: usize,
    calls: Vec<Call>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    queue_changed: Notify,
    faults_changed: Notify,
    stopped: CancellationToken,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The running emulator. It stops when dropped.
pub struct Aws {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop: DropGuard,
}

impl Aws {
    /// Starts with a standard queue, no instances, and [`Policy::incumbent`].
    pub async fn start() -> Result<Self> {
        Self::with_queue(QueueOptions::default()).await
    }

    /// As [`Aws::start`], with another kind of queue.
    pub async fn with_queue(options: QueueOptions) -> Result<Self> {
        Self::start_on(Ipv4Addr::LOCALHOST, options).await
    }

    /// As [`Aws::with_queue`], on an address that the pods of real nodes can reach.
    pub(crate) async fn start_on(ip: Ipv4Addr, options: QueueOptions) -> Result<Self> {
        let listener = TcpListener::bind((ip, 0)).await?;
        let address = listener.local_addr()?;
        let shared = Arc::<Shared>::default();
        shared.state().queue.options = options;
        tokio::spawn(server::serve(listener, shared.clone()));
        Ok(Self {
            address,
            _stop: shared.stopped.clone().drop_guard(),
            shared,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The endpoint of every service.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The queue's URL.
    pub fn queue_url(&self) -> String {
        let name = self.shared.state().queue.name();
        format!("{}/{ACCOUNT}/{name}", self.url())
    }

    /// Sends a message. On a FIFO queue all of these share one group, as from one rule.
    pub fn send(&self, body: impl ToString) -> MessageId {
        self.send_with(body, "events", Timestamp::now())
    }

    /// Sends a message with this FIFO group and `SentTimestamp`.
    pub fn send_with(&self, body: impl ToString, group: &str, sent: Timestamp) -> MessageId {
        let id = self
            .shared
            .state()
            .queue
            .send(body.to_string(), group, sent);
        self.shared.queue_changed.notify_waiters();
        id
    }

    /// Makes a message visible at once, even a deleted one, as a standard queue may.
    pub fn redeliver(&self, id: MessageId) {
        self.shared.state().queue.redeliver(id);
        self.shared.queue_changed.notify_waiters();
    }

    /// What has happened to a message.
    pub fn message(&self, id: MessageId) -> MessageStatus {
        self.shared.state().queue.status(id)
    }

    /// How many messages are in the queue, visible or not.
    pub fn queue_len(&self) -> usize {
        let (visible, in_flight) = self.shared.state().queue.counts();
        visible + in_flight
    }

    /// Fails the next `count` entries of batch calls, inside answers that succeed.
    pub fn fail_batch_entries(&self, count: usize) {
        self.shared.state().queue.entries_to_fail = count;
    }

    /// Adds an instance, or replaces the one with its id.
    pub fn add_instance(&self, instance: Instance) {
        let id = instance.id.clone();
        self.shared.state().instances.insert(id, instance);
    }

    /// Changes an instance. Panics if there is none with this id.
    pub fn update_instance(&self, id: &str, change: impl FnOnce(&mut Instance)) {
        let mut state = self.shared.state();
        change(state.instances.get_mut(id).expect("a known instance"));
    }

    /// Makes EC2 and Auto Scaling forget an instance.
    pub fn remove_instance(&self, id: &str) {
        self.shared.state().instances.remove(id);
    }

    /// Makes the instance wait on a hook. No message is sent.
    pub fn open(&self, action: &LifecycleAction) {
        self.shared.state().actions.open(action.clone());
    }

    /// Opens a terminate action on the default hook, and sends its EventBridge event.
    pub fn scale_in(&self, instance_id: &str) -> (LifecycleAction, MessageId) {
        self.announce(LifecycleAction::terminate(instance_id))
    }

    /// Opens an action, and sends its EventBridge event.
    pub fn announce(&self, action: LifecycleAction) -> (LifecycleAction, MessageId) {
        self.open(&action);
        let message = self.send(messages::lifecycle(&action));
        (action, message)
    }

    /// Lets an action's hook time out now.
    pub fn expire(&self, action: &LifecycleAction) {
        self.shared.state().actions.expire(action);
    }

    /// Deletes the action's hook, which ends every action on it.
    pub fn delete_hook(&self, action: &LifecycleAction) {
        let actions = &mut self.shared.state().actions;
        actions.delete(&action.group, Some(&action.hook));
    }

    /// Deletes the action's group, and its hooks with it.
    pub fn delete_group(&self, action: &LifecycleAction) {
        self.shared.state().actions.delete(&action.group, None);
    }

    /// What has happened to an action. Panics if it was never opened.
    pub fn action(&self, action: &LifecycleAction) -> ActionStatus {
        let status = self.shared.state().actions.status(action);
        status.expect("an action that was opened")
    }

    /// Every action that was completed, oldest first.
    pub fn completions(&self) -> Vec<Completion> {
        self.shared.state().actions.completions()
    }

    /// Replaces the caller's permissions.
    pub fn set_policy(&self, policy: Policy) {
        self.shared.state().policy = policy;
    }

    /// Caps the pages of every listing at `size` records.
    pub fn set_page_size(&self, size: usize) {
        self.shared.state().page_size = Some(size.max(1));
    }

    /// Breaks a service (`sqs`, `ec2`, `autoscaling`, `elasticloadbalancing`) or one action (`sqs:ReceiveMessage`).
    ///
    /// Actions have their IAM names, so `sqs:DeleteMessage` covers the batch call too.
    pub fn fail(&self, target: &str, fault: Fault) {
        self.shared.state().faults.insert(target.into(), fault);
        self.shared.faults_changed.notify_waiters();
        self.shared.queue_changed.notify_waiters();
    }

    /// Fails each description of instances, unless it names only instances of other zones.
    pub fn disrupt_zone(&self, zone: &str) {
        self.shared.state().disrupted_zone = Some(zone.into());
    }

    /// Throttles the next `count` requests for a page other than a listing's first.
    pub fn throttle_later_pages(&self, count: usize) {
        self.shared.state().pages_to_throttle = count;
    }

    /// Ends every fault. Calls that hang lose their connections, and have no effect.
    pub fn heal(&self) {
        self.shared.state().faults.clear();
        self.shared.state().disrupted_zone = None;
        self.shared.faults_changed.notify_waiters();
    }

    /// The calls to a service or an action, named as for [`Aws::fail`], oldest first.
    pub fn calls(&self, target: &str) -> Vec<Call> {
        let state = self.shared.state();
        let calls = state.calls.iter().filter(|call| call.is(target));
        calls.cloned().collect()
    }

    /// Every call, oldest first.
    pub fn all_calls(&self) -> Vec<Call> {
        self.shared.state().calls.clone()
    }

    /// When each deleted message was deleted, in the order of sending.
    pub fn deletes(&self) -> Vec<(MessageId, Instant)> {
        self.shared.state().queue.deletes()
    }
}

fn random_uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}
