//! Reads one watch request's stream of changes.

use super::{Call, Cluster, Status};
use crate::{Error, model::Version};
use bytes::{Buf, BytesMut};
use http_body_util::BodyExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// The server ends each watch after this, which bounds how long a dead connection can pass for a quiet one.
const LIFETIME: Duration = Duration::from_secs(60);
const LATE_END: Duration = Duration::from_secs(10);
/// Well past etcd's limit on one object.
const LONGEST_LINE: usize = 16 << 20;

pub(super) enum Change<T> {
    Put(T),
    Delete(T),
    Bookmark(u64),
}

pub(super) struct Watch {
    call: Call,
    body: kube::client::Body,
    buffer: BytesMut,
    ends: Instant,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    change: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Bookmark {
    metadata: BookmarkMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BookmarkMeta {
    resource_version: Version,
}

impl Watch {
    /// Watches what `list` lists, from `version`.
    pub async fn open(cluster: &Cluster, list: Call, version: u64) -> Result<Self, Error> {
        let call = list
            .query("watch", true)
            .query("allowWatchBookmarks", true)
            .query("timeoutSeconds", LIFETIME.as_secs())
            .query("resourceVersion", version);
        let body = cluster.observed(&call, cluster.open(&call)).await?;
        Ok(Self {
            call,
            body,
            buffer: BytesMut::new(),
            ends: Instant::now() + LIFETIME + LATE_END,
        })
    }

    /// The next change, or `None` when the server has ended the watch.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Change<T>>, Error> {
        let mut searched = 0;
        loop {
            if let Some(found) = self.buffer[searched..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                let change = self.parse(&self.buffer[..searched + found]);
                self.buffer.advance(searched + found + 1);
                return change.map(Some);
            }
            searched = self.buffer.len();
            if searched > LONGEST_LINE {
                return Err(self.call.unreachable("a watched object is over 16 MiB"));
            }
            let frame = timeout_at(self.ends, self.body.frame()).await;
            let Some(frame) = frame.map_err(|_| self.call.unreachable("the watch went silent"))?
            else {
                return Ok(None);
            };
            if let Some(data) = frame
                .map_err(|error| self.call.unreachable(error))?
                .data_ref()
            {
                self.buffer.extend_from_slice(data);
            }
        }
    }

    fn parse<T: DeserializeOwned>(&self, line: &[u8]) -> Result<Change<T>, Error> {
        let unreadable = |error| self.call.unreachable(error);
        let line: Line = serde_json::from_slice(line).map_err(unreadable)?;
        let object = line.object.get();
        match line.change {
            "ERROR" => {
                return Err(serde_json::from_str::<Status>(object)
                    .map_err(unreadable)?
                    .into_error(self.call.name));
            }
            "BOOKMARK" => serde_json::from_str(object)
                .map(|mark: Bookmark| Change::Bookmark(mark.metadata.resource_version.0)),
            "DELETED" => serde_json::from_str(object).map(Change::Delete),
            _ => serde_json::from_str(object).map(Change::Put),
        }
        .map_err(unreadable)
    }
}
