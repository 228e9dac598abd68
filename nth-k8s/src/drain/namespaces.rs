//! Reads what the namespaces of a drain's pods have chosen for them.

use crate::{
    Cluster,
    api::{Priority, RetryForbidden, list_namespaces},
    model::Namespace,
    weak_map::WeakMap,
};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(500);
/// Evictions wait for the read. Once it has failed for this long, they go by the settings.
const PATIENCE: Duration = Duration::from_secs(3);

/// Every drain in the process shares a namespace's watch.
#[derive(Default)]
pub(crate) struct NamespaceWatches(WeakMap<NamespaceWatch>);

pub(crate) struct NamespaceWatch {
    /// `None` until it has been read. One that cannot be read has chosen nothing.
    pub state: watch::Receiver<Option<Arc<Namespace>>>,
    _task: AbortOnDropHandle<()>,
}

impl NamespaceWatches {
    pub fn of(&self, cluster: &Cluster, name: &Arc<str>) -> Arc<NamespaceWatch> {
        self.0.get_or_start(name, || {
            let (sender, state) = watch::channel(None);
            let task = tokio::spawn(run(cluster.clone(), name.clone(), sender));
            Arc::new(NamespaceWatch {
                state,
                _task: AbortOnDropHandle::new(task),
            })
        })
    }
}

impl NamespaceWatch {
    pub async fn read(&self) -> Arc<Namespace> {
        let mut state = self.state.clone();
        let read = state.wait_for(Option::is_some).await;
        read.ok().and_then(|it| it.clone()).unwrap_or_default()
    }
}

async fn run(cluster: Cluster, name: Arc<str>, state: watch::Sender<Option<Arc<Namespace>>>) {
    // By a list, which `plan` needs anyway, so that one permission serves both.
    let list = list_namespaces().fields(&format!("metadata.name={name}"));
    let ask = || cluster.list_cached::<Namespace>(&list, Priority::Mark);
    let consequence = "ignoring the annotations of namespaces";
    let began = Instant::now();
    loop {
        let read = cluster.if_permitted(RetryForbidden::Once, consequence, ask);
        let (read, pause) = match read.await {
            Ok(listed) => (listed.and_then(|mut it| it.items.pop()), REFRESH),
            Err(error) => {
                cluster.note_failure(&error);
                (None, RETRY)
            }
        };
        let gives_up = pause == REFRESH || began.elapsed() >= PATIENCE;
        if read.is_some() || (gives_up && state.borrow().is_none()) {
            state.send_replace(Some(read.unwrap_or_default()));
        }
        sleep(pause).await;
    }
}
