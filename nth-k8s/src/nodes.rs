//! Finds an instance's node.

mod claims;
mod count;
mod directory;

pub(crate) use claims::NodeClaims;

use crate::{
    Cluster, Error,
    api::{Call, Priority, Reflector, Watchable, delete_params, list_nodes},
    error::found,
    lock,
    model::Node,
    record::Record,
};
use kube::{
    api::{Patch, PatchParams},
    core::Request,
};
use nth_core::InterruptionEvent;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

const READY_POLL: Duration = Duration::from_millis(500);
/// How long a look-up waits for the index at start, before it lists the nodes itself.
const FIRST_SYNC: Duration = Duration::from_secs(10);

/// The nodes that a handler acts on. Clones share one index.
#[derive(Clone)]
pub struct Nodes {
    pub(crate) cluster: Cluster,
    scope: Scope,
}

#[derive(Clone)]
enum Scope {
    Named(Arc<str>),
    Indexed(Arc<Index>),
}

struct Index {
    reflector: Arc<Reflector<Node>>,
    /// The latest full list. It stands in for the reflector where nodes may not be watched.
    listing: Mutex<Option<Arc<Listing>>>,
    listing_turn: tokio::sync::Mutex<()>,
    /// Callers that expect no node wait here, so that they hold up nobody who expects one.
    absence_turn: tokio::sync::Mutex<()>,
}

struct Listing {
    began: Instant,
    took: Duration,
    by_group: HashMap<Arc<str>, Vec<Arc<Node>>>,
}

/// `None` if there is none of that name.
pub(crate) async fn get_node(
    cluster: &Cluster,
    name: &str,
    priority: Priority,
) -> Result<Option<Arc<Node>>, Error> {
    let call = Call::get("get nodes", &node_requests(), name);
    found(cluster.fetch(&call, priority).await)
}

fn node_requests() -> Request {
    Request::new("/api/v1/nodes")
}

impl Nodes {
    /// One node, by its name or hostname label, whatever instance an event names. It
    /// makes no request until there is work.
    pub fn named(cluster: &Cluster, name: impl Into<String>) -> Self {
        Self {
            cluster: cluster.clone(),
            scope: Scope::Named(name.into().into()),
        }
    }

    /// Every node, by instance id, from an index that a watch keeps current.
    /// Call it inside a tokio runtime.
    pub fn indexed(cluster: &Cluster) -> Self {
        let reflector = Reflector::start(cluster, list_nodes());
        let index = Index {
            reflector,
            listing: Mutex::default(),
            listing_turn: tokio::sync::Mutex::default(),
            absence_turn: tokio::sync::Mutex::default(),
        };
        Self {
            cluster: cluster.clone(),
            scope: Scope::Indexed(Arc::new(index)),
        }
    }

    pub(crate) fn is_named(&self) -> bool {
        matches!(self.scope, Scope::Named(_))
    }

    pub(crate) async fn get(
        &self,
        name: &str,
        priority: Priority,
    ) -> Result<Option<Arc<Node>>, Error> {
        get_node(&self.cluster, name, priority).await
    }

    /// Sends a merge patch. `None` if the node has gone.
    pub(crate) async fn patch(
        &self,
        node: &Node,
        patch: &serde_json::Value,
        priority: Priority,
    ) -> Result<Option<Arc<Node>>, Error> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let call = Call::new(
            "patch nodes",
            node_requests().patch(&node.name, &params, &patch),
        );
        found(self.cluster.fetch(&call, priority).await)
    }

    /// The Node of that name and machine, if a watch that is in sync shows one.
    pub(crate) fn watched(&self, node: &Node) -> Option<Arc<Node>> {
        let mut watched = self.reflector()?.group(node.machine())?.items.into_iter();
        watched.find(|other| other.name == node.name)
    }

    /// The index's Node of that name, however far behind the watch is.
    pub(crate) fn last_seen(&self, name: &Arc<str>) -> Option<Arc<Node>> {
        self.reflector()?.get(&(Arc::default(), name.clone()))
    }

    /// The index's Node of a machine, without a request.
    pub(crate) fn indexed_as(&self, machine: &str) -> Option<Arc<Node>> {
        match &self.scope {
            Scope::Named(_) => None,
            Scope::Indexed(index) => newest(index.members(machine)?),
        }
    }

    /// Whether work for the event would act on this node, and on no other.
    pub(crate) fn is_node_of(&self, node: &Node, event: &InterruptionEvent) -> bool {
        let has_other_node = || {
            node.instance_id.is_empty()
                && (self.indexed_as(&event.instance_id))
                    .is_some_and(|other| other.name != node.name)
        };
        self.is_named() || (node.may_be_of(event) && !has_other_node())
    }

    pub(crate) async fn delete(&self, node: &Node) -> Result<(), Error> {
        let mut params = delete_params(&node.uid, None);
        (params.preconditions.iter_mut())
            .for_each(|it| it.resource_version = Some(node.version.to_string()));
        let call = Call::new("delete nodes", node_requests().delete(&node.name, &params));
        found(self.cluster.send(&call, Priority::Mark).await).map(drop)
    }

    /// The index's copy of the node, if that is the later one.
    pub(crate) fn latest(&self, node: Arc<Node>) -> Arc<Node> {
        let Scope::Indexed(index) = &self.scope else {
            return node;
        };
        let mut indexed = index.members(&node.instance_id).into_iter().flatten();
        indexed
            .find(|other| other.uid == node.uid && other.version > node.version)
            .unwrap_or(node)
    }

    /// The instance's node, perhaps from the index. `None` only once a fresh list has none either.
    pub(crate) async fn find(
        &self,
        instance_id: &str,
        dns_name: &str,
    ) -> Result<Option<Arc<Node>>, Error> {
        let index = match &self.scope {
            Scope::Named(name) => return self.by_name(name).await.map(Some),
            Scope::Indexed(index) => index,
        };
        let asked = Instant::now();
        let _ = timeout(FIRST_SYNC, index.reflector.settled()).await;
        if let Some(node) = index.members(instance_id).and_then(newest) {
            return Ok(Some(node));
        }
        // A node that the watch lacks is nearly always another cluster's, and the read is wasted.
        if index.reflector.group("").is_none()
            && let Some(node) = self.by_dns_name(instance_id, dns_name).await?
        {
            return Ok(Some(node));
        }
        let listing = self.listing_since(index, asked).await?;
        Ok(listing.find(instance_id, dns_name))
    }

    /// As [`Nodes::find`], and also a node with no instance id that was marked for the instance.
    pub(crate) async fn find_marked(&self, instance_id: &str) -> Result<Option<Arc<Node>>, Error> {
        let found = self.find(instance_id, "").await?;
        let Scope::Indexed(index) = &self.scope else {
            return Ok(found);
        };
        let was_marked = |node: &Arc<Node>| {
            node.instance_id.is_empty()
                && Record::of(node)
                    .events
                    .iter()
                    .any(|entry| entry.event.instance_id == instance_id)
        };
        Ok(found.or_else(|| index.members(Node::RECORDED)?.into_iter().find(was_marked)))
    }

    /// After a node vanished under a patch: fails, so that the work is tried again, unless
    /// a fresh list has no node for the instance.
    pub(crate) async fn confirm_absent(&self, event: &InterruptionEvent) -> Result<(), Error> {
        let replaced = match &self.scope {
            Scope::Named(_) => true,
            Scope::Indexed(index) => self
                .listing_since(index, Instant::now())
                .await?
                .by_group
                .contains_key(&*event.instance_id),
        };
        if replaced {
            Err(Error::NodeReplaced(event.instance_id.clone()))
        } else {
            Ok(())
        }
    }

    /// Waits until the instance has a node whose Ready condition is True.
    pub(crate) async fn ready(
        &self,
        instance_id: &str,
        dns_name: &str,
    ) -> Result<Arc<Node>, Error> {
        let mut changes = self.changes(instance_id);
        let mut name = None::<Arc<str>>;
        loop {
            let watched = self
                .reflector()
                .and_then(|reflector| reflector.group(instance_id));
            let wait = if watched.is_some() {
                Duration::MAX
            } else {
                READY_POLL
            };
            let node = match (watched, &name) {
                (Some(watched), _) => newest(watched.items),
                (None, Some(name)) => self.get(name, Priority::Routine).await?,
                (None, None) => match self.find_unhurried(instance_id, dns_name).await? {
                    Some(node) => self.get(&node.name, Priority::Routine).await?,
                    None => None,
                },
            };
            let node = node.filter(|node| self.is_named() || *node.instance_id == *instance_id);
            name = node.as_ref().map(|node| node.name.clone());
            if let Some(node) = node.filter(|node| node.ready_since.is_some()) {
                return Ok(node);
            }
            wait_for_change(&mut changes, wait).await;
        }
    }

    /// The nodes that may carry a record. With `fresh`, a watch that may lag is not trusted.
    pub(crate) async fn recorded(&self, fresh: bool) -> Result<Vec<Arc<Node>>, Error> {
        let index = match &self.scope {
            Scope::Named(name) => return Ok(vec![self.by_name(name).await?]),
            Scope::Indexed(index) => index,
        };
        let asked = Instant::now();
        // A reflector that has yet to sync is about to list.
        let may_lag = fresh && index.reflector.group("").is_some();
        index.reflector.settled().await;
        if let Some(watched) = index.reflector.group(Node::RECORDED).filter(|_| !may_lag) {
            lock(&index.listing)
                .take_if(|listing| listing.began.elapsed() > Duration::from_secs(30));
            return Ok(watched.items);
        }
        let listing = self.listing_since(index, asked).await?;
        Ok(listing
            .by_group
            .get(Node::RECORDED)
            .cloned()
            .unwrap_or_default())
    }

    /// How soon to ask for them again if nothing signals a change. Without a watch that costs a list.
    pub(crate) fn next_look(&self, soon: bool) -> Duration {
        let listing = match &self.scope {
            Scope::Indexed(index) if index.reflector.group("").is_none() => {
                lock(&index.listing).clone()
            }
            _ => return Duration::from_secs(if soon { 1 } else { 60 }),
        };
        let took = listing.map_or(Duration::ZERO, |listing| listing.took);
        (took * 50).clamp(Duration::from_secs(5), Duration::from_secs(60))
    }

    pub(crate) fn changes(&self, group: &str) -> Option<tokio::sync::watch::Receiver<()>> {
        self.reflector().map(|reflector| reflector.changes(group))
    }

    fn reflector(&self) -> Option<&Reflector<Node>> {
        match &self.scope {
            Scope::Named(_) => None,
            Scope::Indexed(index) => Some(&index.reflector),
        }
    }

    async fn by_name(&self, name: &str) -> Result<Arc<Node>, Error> {
        if let Some(node) = self.get(name, Priority::Mark).await? {
            return Ok(node);
        }
        for hostname in [name, short(name)]
            .into_iter()
            .filter(|hostname| hostname.len() <= 63)
        {
            let call = list_nodes().labels(&format!("kubernetes.io/hostname={hostname}"));
            let mut nodes = self.cluster.list::<Node>(&call, Priority::Mark).await?;
            nodes.items.retain(|node| !node.is_off_ec2);
            if let [node] = &nodes.items[..] {
                return Ok(Arc::clone(node));
            }
        }
        Err(Error::NoSuchNode(name.to_owned()))
    }

    /// One small read that usually spares a list. The name counts only if the instance id agrees.
    async fn by_dns_name(
        &self,
        instance_id: &str,
        dns_name: &str,
    ) -> Result<Option<Arc<Node>>, Error> {
        if dns_name.is_empty() {
            return Ok(None);
        }
        Ok(self
            .get(dns_name, Priority::Mark)
            .await?
            .filter(|node| *node.instance_id == *instance_id))
    }

    /// A full list that began at `asked` or later. Callers share one, and lists are
    /// spaced by their own cost, so that a big cluster is not listed without pause.
    async fn listing_since(&self, index: &Index, asked: Instant) -> Result<Arc<Listing>, Error> {
        let _turn = index.listing_turn.lock().await;
        let previous = lock(&index.listing).clone();
        if let Some(previous) = previous {
            if previous.began >= asked {
                return Ok(previous);
            }
            let pause =
                (previous.took * 4).clamp(Duration::from_millis(250), Duration::from_secs(10));
            sleep_until(previous.began + pause).await;
        }
        let began = Instant::now();
        let mut by_group = HashMap::<_, Vec<_>>::new();
        let add = |node: Node| {
            let node = Arc::new(node);
            node.groups().for_each(|group| {
                by_group
                    .entry(group.clone())
                    .or_default()
                    .push(node.clone())
            });
        };
        self.cluster
            .list_each(&list_nodes(), Priority::Mark, add)
            .await?;
        let listing = Arc::new(Listing {
            began,
            took: began.elapsed(),
            by_group,
        });
        *lock(&index.listing) = Some(listing.clone());
        Ok(listing)
    }
}

impl Index {
    fn members(&self, group: &str) -> Option<Vec<Arc<Node>>> {
        let listed = || lock(&self.listing).as_ref()?.by_group.get(group).cloned();
        self.reflector
            .group(group)
            .map(|watched| watched.items)
            .or_else(listed)
    }
}

impl Listing {
    /// By instance id. Only a node that names no instance is matched by its name.
    fn find(&self, instance_id: &str, dns_name: &str) -> Option<Arc<Node>> {
        let by_name = || {
            let mut nodes = self.by_group.get(Node::MATCHED_BY_NAME)?.iter();
            nodes.find(|node| node.has_hostname(dns_name)).cloned()
        };
        let by_id = self.by_group.get(instance_id).cloned().and_then(newest);
        by_id.or_else(by_name)
    }
}

/// An instance that registered again under another name leaves a dead Node behind.
fn newest(nodes: Vec<Arc<Node>>) -> Option<Arc<Node>> {
    nodes
        .into_iter()
        .max_by_key(|node| (node.ready_since, node.version))
}

fn short(hostname: &str) -> &str {
    hostname.split('.').next().unwrap_or(hostname)
}

pub(crate) async fn wait_for_change(
    changes: &mut Option<tokio::sync::watch::Receiver<()>>,
    at_most: Duration,
) {
    match changes {
        Some(changes) => drop(timeout(at_most, changes.changed()).await),
        None => sleep(at_most).await,
    }
}
