//! The status page, which shows the engine's snapshots.

mod interruption;
mod reports;
mod routes;
#[cfg(test)]
mod tests;

pub(crate) use reports::RecentReports;

use crate::{flags::Mode, server, settings::CommonFlags};
use nth_core::{BoxError, Health};
use nth_k8s::report::Archive;
use routes::StatusPage;

/// Serves the page, if it is turned on. It shows the reports that are put into the result.
pub(crate) fn serve(
    flags: &CommonFlags,
    mode: Mode,
    health: Health,
    own_node: Option<&str>,
    archive: Option<Archive>,
) -> Result<Option<RecentReports>, BoxError> {
    let servers = &flags.servers;
    if !servers.enable_status_page {
        return Ok(None);
    }
    let reports = RecentReports::new(archive);
    let page = StatusPage {
        reports: reports.clone(),
        health,
        mode,
        own_node: own_node.map(str::to_owned),
        dry_run: flags.drain.dry_run,
    };
    let (address, port) = (servers.status_page_address, servers.status_page_port);
    let routes = routes::routes(page, address.is_loopback());
    let settings = ("STATUS_PAGE_PORT", "STATUS_PAGE_ADDRESS");
    server::serve(Some(address), port, settings, routes)?;
    Ok(Some(reports))
}
