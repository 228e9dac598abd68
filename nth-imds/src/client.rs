//! Reads metadata items, with tokens and retries.

use crate::{
    Error, Identity, Settings,
    http::{Http, Method, lookout::Lookout},
    identity::IdentityCache,
    parse::Unreadable,
    schedule::Grid,
    token::{self, Tokens},
};
use nth_core::Backoff;
use std::{fmt, sync::Arc, time::Duration};
use tokio::time::Instant;

/// The instance metadata service. Clones share one token and one set of connections.
///
/// It uses IMDSv2. If no token can be had it uses IMDSv1, and keeps to that for up to
/// an hour, or until the service demands a token. An answer may be 64 KiB at most.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    settings: Settings,
    grid: Grid,
    http: Http,
    tokens: Tokens,
    identity: IdentityCache,
}

impl Client {
    /// Checks the settings. It makes no request.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        settings.check_durations()?;
        Ok(Self(Arc::new(Shared {
            http: Http::new(&settings.url, settings.timeout)?,
            grid: Grid::starting_now(),
            tokens: Tokens::default(),
            identity: IdentityCache::default(),
            settings,
        })))
    }

    /// Which instance this is. It is read on first use and then remembered.
    pub async fn identity(&self) -> Result<Arc<Identity>, Error> {
        self.0.identity.get(self).await
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn grid(&self) -> Grid {
        self.0.grid
    }

    /// Watches at the spot interval for an item that is absent now.
    pub(crate) async fn lookout(&self, path: &str) -> Option<Lookout> {
        let Shared {
            http,
            tokens,
            grid,
            settings,
            ..
        } = &*self.0;
        let token = tokens.current(http).await;
        let header = token.as_deref().map(|token| (token::HEADER, token));
        http.lookout(path, header, *grid, settings.spot_interval)
    }

    /// The item at a path, or `None` if there is none.
    pub(crate) async fn read<T>(
        &self,
        path: &'static str,
        parse: Parser<T>,
    ) -> Result<Option<T>, Error> {
        let mut backoff = None;
        for _ in 1..self.settings().tries {
            match self.read_once(path, parse).await {
                Err(error) if error.is_transient() => {
                    tracing::debug!(
                        error = nth_core::error_chain(&error),
                        "Metadata request failed; trying again"
                    );
                    let backoff = backoff.get_or_insert_with(|| {
                        Backoff::new(Duration::from_millis(100), Duration::from_secs(2))
                    });
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                result => return result,
            }
        }
        self.read_once(path, parse).await
    }

    pub(crate) async fn read_once<T>(
        &self,
        path: &'static str,
        parse: Parser<T>,
    ) -> Result<Option<T>, Error> {
        let Shared { http, tokens, .. } = &*self.0;
        let began = Instant::now();
        let token = tokens.current(http).await;
        let mut response = http
            .send(
                Method::Get,
                path,
                token.as_deref().map(|token| (token::HEADER, token)),
            )
            .await?;
        if response.status == 401 {
            let token = tokens.replace(http, token, began).await?;
            response = http
                .send(Method::Get, path, Some((token::HEADER, &token)))
                .await?;
        }
        match response.status {
            200 => parse(&response.body)
                .map(Some)
                .map_err(|reason| Error::unreadable(path, reason)),
            404 => Ok(None),
            status => Err(Error::Status { path, status }),
        }
    }
}

type Parser<T> = fn(&[u8]) -> Result<T, Unreadable>;

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("settings", self.settings())
            .finish_non_exhaustive()
    }
}
