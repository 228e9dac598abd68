//! Keeps reports in the cluster, one ConfigMap each.

use super::{Report, format::VERSION};
use crate::{
    Cluster, Error,
    api::{Call, ListCall, Priority, delete_params},
    error::found,
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{
    api::{ListParams, PostParams},
    core::Request,
};
use nth_core::error_chain;
use serde::Deserialize;
use serde_json::json;
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

/// Its value is the format's version.
const LABEL: &str = "aws-node-termination-handler/report";
const KEY: &str = "report.json";
const WRITES_AT_ONCE: usize = 4;
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const LOAD_ATTEMPTS: usize = 3;
/// One clean-up serves a storm's saves.
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);
const IDLE_PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

/// Where reports are kept, and for how long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArchiveSettings {
    /// It must exist. Default: `nth-reports`.
    pub namespace: String,
    /// Beyond so many, the oldest are deleted. Default: 2,000.
    pub most: usize,
    /// Older ones are deleted. Default: 62 days.
    pub retention: Duration,
}

impl Default for ArchiveSettings {
    fn default() -> Self {
        Self {
            namespace: "nth-reports".into(),
            most: 2000,
            retention: Duration::from_secs(62 * 24 * 3600),
        }
    }
}

/// The reports in one namespace.
#[derive(Clone)]
pub struct Archive {
    cluster: Cluster,
    settings: ArchiveSettings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    creation_timestamp: Timestamp,
}

#[derive(Deserialize)]
struct Listing {
    items: Option<Vec<ConfigMap>>,
}

impl ConfigMap {
    fn report(&self) -> Option<Report> {
        let report: Report = serde_json::from_str(self.data.get(KEY)?).ok()?;
        (report.version == VERSION).then_some(report)
    }
}

/// A custom monitor's instance ids need not be valid names.
fn name_of(id: &str) -> String {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let id = &id[id.ceil_char_boundary(id.len().saturating_sub(200))..];
    format!("report-{}", id.chars().map(plain).collect::<String>())
}

impl Archive {
    /// It makes no request until it is used.
    pub fn new(cluster: &Cluster, settings: ArchiveSettings) -> Self {
        let cluster = cluster.clone();
        Self { cluster, settings }
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.settings.namespace)
    }

    /// Every report, newest first, and the names of the ConfigMaps that cannot be read.
    pub async fn list(&self) -> Result<(Vec<Report>, Vec<String>), Error> {
        let (mut reports, mut unreadable) = (Vec::new(), Vec::new());
        let sort = |stored: ConfigMap| match stored.report() {
            Some(report) => reports.push(report),
            None => unreadable.push(stored.metadata.name),
        };
        let list = ListCall::new("list configmaps", self.path()).labels(LABEL);
        (self.cluster.list_each(&list, Priority::Background, sort)).await?;
        reports.sort_by_key(|report: &Report| Reverse(report.received));
        Ok((reports, unreadable))
    }

    pub(super) async fn load(&self, id: &str) -> Option<Report> {
        let call = Call::get("get configmaps", &Request::new(self.path()), &name_of(id));
        for _ in 0..LOAD_ATTEMPTS {
            match found(
                self.cluster
                    .fetch::<ConfigMap>(&call, Priority::Background)
                    .await,
            ) {
                Err(error) if error.may_pass() => sleep(RETRY).await,
                answer => return answer.ok()??.report(),
            }
        }
        None
    }

    /// Saves the latest of each report until the sender has gone. An agent has few saves and little
    /// time for them, and leaves the cluster alone while it has none.
    pub(super) async fn keep(
        self,
        mut reports: mpsc::UnboundedReceiver<Arc<Report>>,
        is_agent: bool,
    ) {
        let priority = if is_agent {
            Priority::Mark
        } else {
            Priority::Background
        };
        let mut unsaved = BTreeMap::new();
        let (mut save_at, mut pause) = (Instant::now(), RETRY);
        let idle = || (!is_agent).then(|| Instant::now() + IDLE_PRUNE_INTERVAL);
        let (mut prune_at, mut may_prune_at) = (idle(), Instant::now());
        loop {
            let mut batch = Vec::new();
            let is_closed = tokio::select! {
                count = reports.recv_many(&mut batch, 1024) => count == 0,
                () = sleep_until(save_at), if !unsaved.is_empty() => false,
                () = sleep_until(prune_at.unwrap_or(save_at)), if prune_at.is_some() => false,
            };
            unsaved.extend(batch.into_iter().map(|report| (report.id.clone(), report)));
            while unsaved.len() > self.settings.most {
                unsaved.pop_first();
            }
            if !unsaved.is_empty() && (is_closed || save_at <= Instant::now()) {
                match self.save_all(&mut unsaved, priority).await {
                    Ok(()) => (prune_at, pause) = (Some(may_prune_at), RETRY),
                    Err(error) => {
                        if pause == RETRY {
                            let (namespace, error) =
                                (&self.settings.namespace, error_chain(&error));
                            tracing::warn!(namespace, error, "Cannot keep a report; retrying");
                        }
                        save_at = Instant::now() + pause;
                        pause = LONGEST_RETRY.min(pause * 2);
                    }
                }
            }
            if prune_at.is_some_and(|at| at <= Instant::now()) {
                if let Err(error) = self.prune().await {
                    tracing::warn!(error = error_chain(&error), "Cannot delete old reports");
                }
                (prune_at, may_prune_at) = (idle(), Instant::now() + PRUNE_INTERVAL);
            }
            if is_closed {
                return;
            }
        }
    }

    /// Leaves in `unsaved` those that could not be saved.
    async fn save_all(
        &self,
        unsaved: &mut BTreeMap<String, Arc<Report>>,
        priority: Priority,
    ) -> Result<(), Error> {
        let save = |report: Arc<Report>| async move {
            self.save(&report, priority).await.map(|()| report)
        };
        let all = Vec::from_iter(unsaved.values().cloned());
        let mut saves = stream::iter(all).map(save).buffer_unordered(WRITES_AT_ONCE);
        while let Some(saved) = saves.next().await {
            unsaved.remove(&saved?.id);
        }
        Ok(())
    }

    async fn save(&self, report: &Report, priority: Priority) -> Result<(), Error> {
        let (name, config_maps) = (name_of(&report.id), Request::new(self.path()));
        let stored = json!({
            "metadata": {"name": name, "labels": {LABEL: VERSION.to_string()}},
            "data": {KEY: json!(report).to_string()},
        });
        let replace = config_maps.replace(&name, &PostParams::default(), stored.to_string().into());
        let replace = Call::new("update configmaps", replace);
        if found(self.cluster.send(&replace, priority).await)?.is_none() {
            let create = Call::create("create configmaps", &config_maps, &stored);
            self.cluster.send(&create, priority).await?;
        }
        Ok(())
    }

    async fn prune(&self) -> Result<(), Error> {
        let config_maps = Request::new(self.path());
        let list = config_maps.list_metadata(&ListParams::default().labels(LABEL).at("0"));
        let list = Call::new("list configmaps", list);
        let listing: Listing = self.cluster.fetch(&list, Priority::Background).await?;
        let mut all: Vec<_> = (listing.items.into_iter().flatten())
            .map(|stored| stored.metadata)
            .collect();
        all.sort_by_key(|it| Reverse((it.creation_timestamp, it.name.clone())));
        let oldest = Timestamp::now().checked_sub(self.settings.retention);
        let oldest = oldest.unwrap_or(Timestamp::MIN);
        for (newer, stored) in all.iter().enumerate() {
            if newer >= self.settings.most || stored.creation_timestamp < oldest {
                let delete = config_maps.delete(&stored.name, &delete_params(&stored.uid, None));
                let delete = Call::new("delete configmaps", delete);
                found(self.cluster.send(&delete, Priority::Background).await)?;
            }
        }
        Ok(())
    }
}
