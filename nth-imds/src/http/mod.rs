//! Plain HTTP/1.1 on kept-alive connections, run on the caller's own task.
//!
//! Polling is all that an idle agent does, so this path sets its CPU use. A general
//! client's connection tasks and layers cost too much: see `docs/performance.md`.

mod endpoint;
pub(crate) mod lookout;
pub(crate) mod response;

use crate::{Error, parse::Unreadable};
use endpoint::Endpoint;
use response::Response;
use std::{
    io::{self, ErrorKind},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// One for each monitor.
const MOST_IDLE_CONNECTIONS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Method {
    Get,
    Put,
}

enum Failure {
    Io(io::Error),
    Unreadable(Unreadable),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub(crate) struct Http {
    endpoint: Endpoint,
    timeout: Duration,
    idle: Mutex<Vec<TcpStream>>,
}

impl Http {
    pub(crate) fn new(url: &str, timeout: Duration) -> Result<Self, Error> {
        let endpoint = Endpoint::parse(url).map_err(|reason| Error::Setting {
            setting: "metadata URL",
            reason,
        })?;
        Ok(Self {
            endpoint,
            timeout,
            idle: Mutex::default(),
        })
    }

    /// Makes one request, with no body and at most one header of the caller's.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &'static str,
        header: Option<(&str, &str)>,
    ) -> Result<Response, Error> {
        let request = self.endpoint.request(method, path, header);
        match tokio::time::timeout(
            self.timeout,
            self.send_on_any_connection(request.as_bytes()),
        )
        .await
        {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(Failure::Unreadable(reason))) => Err(Error::unreadable(path, reason)),
            Ok(Err(Failure::Io(error))) => Err(Error::Connection {
                address: self.endpoint.address.clone(),
                source: error.into(),
            }),
            Err(_) => {
                // If the network has forgotten one connection, it has forgotten the others too.
                self.idle().clear();
                Err(Error::Timeout {
                    path,
                    after: self.timeout,
                })
            }
        }
    }

    async fn send_on_any_connection(&self, request: &[u8]) -> Result<Response, Failure> {
        if let Some(stream) = self.take_idle() {
            match self.exchange(stream, request).await {
                // The service may close an idle connection just as we reuse it.
                Err(Failure::Io(_)) => {}
                result => return result,
            }
        }
        let stream = TcpStream::connect(&self.endpoint.address).await?;
        self.exchange(stream, request).await
    }

    async fn exchange(&self, mut stream: TcpStream, request: &[u8]) -> Result<Response, Failure> {
        stream.write_all(request).await?;
        let mut received = Vec::with_capacity(1024);
        loop {
            let closed = stream.read_buf(&mut received).await? == 0;
            match Response::parse(&received, closed).map_err(Failure::Unreadable)? {
                Some(response) => {
                    let mut idle = self.idle();
                    if response.reusable && idle.len() < MOST_IDLE_CONNECTIONS {
                        idle.push(stream);
                    }
                    return Ok(response);
                }
                None if closed => {
                    let reason = "the connection closed before the answer was whole";
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, reason).into());
                }
                None => {}
            }
        }
    }

    /// A connection that has neither closed nor sent anything since its last answer.
    fn take_idle(&self) -> Option<TcpStream> {
        let mut idle = self.idle();
        std::iter::from_fn(|| idle.pop()).find(|stream| {
            stream
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<TcpStream>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
