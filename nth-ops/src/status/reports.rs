//! The reports that the page shows: this process's, and those in the archive.

use crate::commands::report::Answer;
use nth_core::{Timestamp, error_chain};
use nth_k8s::report::{Archive, Report};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

const MOST_RECENT: usize = 2000;
const ARCHIVE_REFRESH: Duration = Duration::from_secs(60);

/// By when they were received, and their ids.
type ByAge = BTreeMap<(Timestamp, String), Arc<Report>>;
type Listed = Result<Vec<Arc<Report>>, String>;

/// Clones share them.
#[derive(Clone)]
pub(crate) struct RecentReports {
    own: Arc<Mutex<ByAge>>,
    archive: Option<Archive>,
    listed: Arc<tokio::sync::Mutex<Option<(Instant, Listed)>>>,
}

impl RecentReports {
    pub(super) fn new(archive: Option<Archive>) -> Self {
        Self {
            own: Arc::default(),
            archive,
            listed: Arc::default(),
        }
    }

    pub fn insert(&self, report: &Arc<Report>) {
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        own.insert((report.received, report.id.clone()), report.clone());
        if own.len() > MOST_RECENT {
            own.pop_first();
        }
    }

    pub(super) async fn since(&self, since: Timestamp) -> Answer {
        let (archived, warnings) = match self.archived().await {
            Ok(archived) => (archived, Vec::new()),
            Err(why) => (
                Vec::new(),
                vec![format!("Only this process's reports are shown: {why}")],
            ),
        };
        let own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all: Vec<_> = archived.into_iter().chain(own.values().cloned()).collect();
        all.sort_by_key(|report| report.updated);
        let by_id: BTreeMap<_, _> = all.into_iter().map(|it| (it.id.clone(), it)).collect();
        Answer::new(by_id.into_values(), since, warnings)
    }

    async fn archived(&self) -> Listed {
        let archive = self.archive.as_ref().ok_or("KEEP_REPORTS is off")?;
        let mut listed = self.listed.lock().await;
        if let Some((_, known)) = listed
            .as_ref()
            .filter(|it| it.0.elapsed() < ARCHIVE_REFRESH)
        {
            return known.clone();
        }
        let read = match archive.list().await {
            Ok((reports, _)) => Ok(reports.into_iter().map(Arc::new).collect()),
            Err(error) => Err(error_chain(&error)),
        };
        listed.insert((Instant::now(), read)).1.clone()
    }
}
