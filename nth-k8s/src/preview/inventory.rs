//! Reads every node and pod, since any of them can be in a replacement's way.

use super::scheduler::{Group, Host, HostId, Presence, Shape};
use crate::{
    Cluster, Error,
    api::{Priority, list_nodes, list_pods},
    model::{Amounts, Node, Pod, amounts},
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::value::RawValue;
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

/// A pod that has a node.
pub(super) struct Placed {
    pub pod: Arc<Pod>,
    pub shape: Arc<Shape>,
}

#[derive(Default)]
pub(super) struct Inventory {
    pub hosts: Vec<Host>,
    /// By host.
    pub pods: Vec<Vec<Placed>>,
    pub groups: Vec<Group>,
    /// By workload, with those that have no node.
    pub replicas: HashMap<Arc<str>, Vec<Arc<Pod>>>,
}

struct ListedNode(Node, Amounts);
struct ListedPod(Pod, Shape);

impl<'de> Deserialize<'de> for ListedNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Whole {
            #[serde(default)]
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            allocatable: BTreeMap<String, String>,
        }
        let read = |json: &str| {
            let Whole { status } = serde_json::from_str(json)?;
            Ok(Self(
                serde_json::from_str(json)?,
                amounts(&status.allocatable),
            ))
        };
        from_json(deserializer, read)
    }
}

impl<'de> Deserialize<'de> for ListedPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Whole<'a> {
            #[serde(borrow)]
            spec: &'a RawValue,
        }
        let read = |json: &str| {
            let (pod, Whole { spec }) = (serde_json::from_str(json)?, serde_json::from_str(json)?);
            let shape = Shape::of(&pod, spec.get())?;
            Ok(Self(pod, shape))
        };
        from_json(deserializer, read)
    }
}

/// The models that a running handler keeps leave out what only a plan needs, so this reads twice.
fn from_json<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    read: impl FnOnce(&str) -> serde_json::Result<T>,
) -> Result<T, D::Error> {
    read(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
}

impl Inventory {
    pub async fn read(cluster: &Cluster) -> Result<Self, Error> {
        let mut this = Self::default();
        let mut ids = HashMap::new();
        let add = |ListedNode(node, allocatable)| {
            ids.insert(node.name.clone(), this.hosts.len());
            this.pods.push(Vec::new());
            this.hosts.push(Host {
                labels: node.labels.parse(),
                node: Arc::new(node),
                allocatable,
            });
        };
        (cluster.list_each(&list_nodes(), Priority::Routine, add)).await?;
        let mut by_owner = HashMap::<_, Vec<usize>>::new();
        let add = |ListedPod(pod, shape)| {
            let pod = Arc::new(pod);
            if !pod.workload.is_empty() {
                let replicas = this.replicas.entry(pod.workload.clone());
                replicas.or_default().push(pod.clone());
            }
            if let Some(&host) = ids.get(&pod.node) {
                let owner = (pod.namespace.clone(), pod.owner_name.clone());
                this.place(pod, shape, host, by_owner.entry(owner).or_default());
            }
        };
        (cluster.list_each(&list_pods(), Priority::Routine, add)).await?;
        Ok(this)
    }

    /// `known` has the groups of the pod's siblings.
    fn place(&mut self, pod: Arc<Pod>, shape: Shape, host: HostId, known: &mut Vec<usize>) {
        // Pods with no owner are many and seldom alike, so only the latest shapes are compared.
        let mut latest = known.iter().rev().take(16).copied();
        let found = latest.find(|group| *self.groups[*group].shape == shape);
        let group = found.unwrap_or_else(|| {
            known.push(self.groups.len());
            self.groups.push(Group {
                shape: Arc::new(shape),
                pods: Vec::new(),
            });
            self.groups.len() - 1
        });
        let Group { shape, pods } = &mut self.groups[group];
        if !pod.is_finished() {
            pods.push(Presence {
                host,
                present: 1,
                active: pod.is_active().into(),
            });
        }
        let shape = shape.clone();
        self.pods[host].push(Placed { pod, shape });
    }
}
