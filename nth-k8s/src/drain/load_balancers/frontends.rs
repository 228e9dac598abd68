//! Which Services are behind which target groups, kept current ahead of any drain.

use crate::{
    Cluster,
    api::{ListCall, Reflector, Watchable},
    model::{EVERY, Pod, Service, TargetGroupBinding},
};
use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

const BATCH_PAUSE: Duration = Duration::from_millis(500);

/// A Service whose pods a load balancer may tell apart: by their addresses, or by their nodes.
pub(super) struct Frontend {
    pub service: Arc<Service>,
    pub bindings: Vec<Arc<TargetGroupBinding>>,
}

#[derive(Default)]
pub(super) struct Frontends {
    by_namespace: HashMap<Arc<str>, Vec<Frontend>>,
    /// The bound groups whose targets are instances. Any node may be in any of them.
    pub instance_groups: BTreeSet<Arc<str>>,
    /// Those of them in which a node forwards requests to pods on any node.
    pub forwarding_groups: BTreeSet<Arc<str>>,
    /// The bound groups whose targets are pods.
    pub pod_groups: BTreeSet<Arc<str>>,
    pub knows_services: bool,
}

impl Frontends {
    fn new(services: Option<&[Arc<Service>]>, bindings: &[Arc<TargetGroupBinding>]) -> Self {
        let mut frontends = Self {
            knows_services: services.is_some(),
            ..Self::default()
        };
        let mut by_service = HashMap::<_, Vec<_>>::new();
        for binding in bindings.iter().filter(|it| !it.group.is_empty()) {
            match binding.has_ip_targets {
                true => frontends.pod_groups.insert(binding.group.clone()),
                false => frontends.instance_groups.insert(binding.group.clone()),
            };
            (by_service.entry(&binding.service).or_default()).push(binding.clone());
        }
        for service in services.into_iter().flatten() {
            let bindings = by_service.remove(&service.key()).unwrap_or_default();
            let forwards = bindings
                .iter()
                .filter(|it| !it.has_ip_targets && !service.is_local);
            (frontends.forwarding_groups).extend(forwards.map(|it| it.group.clone()));
            if service.is_local || bindings.iter().any(|it| it.has_ip_targets) {
                let (namespace, service) = (service.key().0, service.clone());
                let neighbours = frontends.by_namespace.entry(namespace).or_default();
                neighbours.push(Frontend { service, bindings });
            }
        }
        frontends
    }

    /// Those that select the pod.
    pub fn of(&self, pod: &Pod) -> Vec<&Frontend> {
        let Some(neighbours) = self.by_namespace.get(&pod.namespace) else {
            return Vec::new();
        };
        let labels = pod.labels.parse();
        let selects =
            |it: &&Frontend| (it.service.selector.as_ref()).is_some_and(|it| it.matches(&labels));
        neighbours.iter().filter(selects).collect()
    }
}

impl Frontend {
    pub fn groups(&self, has_ip_targets: bool) -> impl Iterator<Item = &Arc<str>> {
        (self.bindings.iter())
            .filter(move |binding| binding.has_ip_targets == has_ip_targets)
            .map(|binding| &binding.group)
    }

    /// Whether a request reaches one of its pods only through that pod's node.
    pub fn goes_through_node(&self) -> bool {
        self.service.is_local && (self.bindings.is_empty() || self.groups(false).next().is_some())
    }
}

pub(super) struct FrontendWatch {
    /// `None` until both lists have been read, or have failed.
    pub current: watch::Receiver<Option<Arc<Frontends>>>,
    _task: AbortOnDropHandle<()>,
}

impl FrontendWatch {
    pub fn start(cluster: &Cluster) -> Self {
        let (sender, current) = watch::channel(None);
        let task = tokio::spawn(follow(cluster.clone(), sender));
        Self {
            current,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn follow(cluster: Cluster, current: watch::Sender<Option<Arc<Frontends>>>) {
    const BINDINGS: &str = "/apis/elbv2.k8s.aws/v1beta1/targetgroupbindings";
    let services = Reflector::start(&cluster, ListCall::new("list services", "/api/v1/services"));
    let bindings = Reflector::start(
        &cluster,
        ListCall::new("list targetgroupbindings", BINDINGS),
    );
    tokio::join!(services.settled(), bindings.settled());
    let mut changes = (services.changes(&EVERY), bindings.changes(&EVERY));
    // While a watch is down, what it last showed still serves.
    let (mut last_services, mut last_bindings) = (None, None);
    loop {
        last_services = services.group(&EVERY).map(|it| it.items).or(last_services);
        last_bindings = bindings.group(&EVERY).map(|it| it.items).or(last_bindings);
        let bound = last_bindings.as_deref().unwrap_or_default();
        current.send_replace(Some(Frontends::new(last_services.as_deref(), bound).into()));
        sleep(BATCH_PAUSE).await;
        tokio::select! { _ = changes.0.changed() => {}, _ = changes.1.changed() => {} }
    }
}
