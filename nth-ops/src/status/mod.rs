//! The status page: an observer of progress, and the routes that show what it has seen.

mod board;
mod interruption;
mod routes;

use crate::{flags::Mode, server, settings::CommonFlags};
use board::Board;
use nth_core::{BoxError, Health, Subscription};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone)]
pub(crate) struct StatusPage {
    board: Arc<Mutex<Board>>,
    health: Health,
    mode: Mode,
    own_node: Option<String>,
    dry_run: bool,
}

impl StatusPage {
    /// Serves the page, if it is turned on.
    pub(crate) fn start(
        flags: &CommonFlags,
        mode: Mode,
        health: Health,
        own_node: Option<&str>,
    ) -> Result<Option<Self>, BoxError> {
        let servers = &flags.servers;
        if !servers.enable_status_page {
            return Ok(None);
        }
        let page = Self {
            board: Arc::default(),
            health,
            mode,
            own_node: own_node.map(str::to_owned),
            dry_run: flags.drain.dry_run,
        };
        let (address, port) = (servers.status_page_address, servers.status_page_port);
        let routes = routes::routes(page.clone(), address.is_loopback());
        let settings = ("STATUS_PAGE_PORT", "STATUS_PAGE_ADDRESS");
        server::serve(Some(address), port, settings, routes)?;
        Ok(Some(page))
    }

    pub(crate) async fn observe(self, mut progress: Subscription) {
        while let Some(item) = progress.next().await {
            self.board().apply(item.0, &item.1);
        }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
