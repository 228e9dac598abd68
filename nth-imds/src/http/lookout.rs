//! Repeats one request on a thread of its own, for as long as the answer is 404.
//!
//! A poll then costs two wake-ups and three system calls. On the runtime it costs a third
//! wake-up, for the timer wheel, and about twice the CPU. The lookout interprets nothing:
//! on any other outcome it ends, and the ordinary path asks again.

use super::{Http, Method, response::Response};
use crate::schedule::Grid;
use std::{
    io::{Read, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};
use tokio::{sync::oneshot, time::Instant};

/// A running lookout. Once this is dropped, the thread ends at its next tick.
pub(crate) struct Lookout {
    ended: oneshot::Receiver<()>,
    confirmed: Arc<AtomicBool>,
}

impl Lookout {
    /// Waits until the item may have appeared. It must not be called again after that.
    pub(crate) async fn ended(&mut self) {
        let _ = (&mut self.ended).await;
    }

    /// Whether a 404 has come since the last call.
    pub(crate) fn confirmed_absence(&self) -> bool {
        self.confirmed.swap(false, Ordering::Relaxed)
    }
}

impl Http {
    /// Starts asking at each tick. `None` if the system grants no thread.
    pub(crate) fn lookout(
        &self,
        path: &str,
        header: Option<(&str, &str)>,
        grid: Grid,
        interval: Duration,
    ) -> Option<Lookout> {
        let mut asker = Asker {
            address: self.endpoint.address.clone(),
            request: self.endpoint.request(Method::Get, path, header),
            timeout: self.timeout,
            stream: None,
        };
        let (running, ended) = oneshot::channel();
        let confirmed = Arc::new(AtomicBool::new(false));
        let lookout = Lookout {
            ended,
            confirmed: confirmed.clone(),
        };
        let watch = move || {
            loop {
                let now = Instant::now();
                thread::sleep(grid.next_tick(now, interval) - now);
                if running.is_closed() || asker.status() != Some(404) {
                    return;
                }
                confirmed.store(true, Ordering::Relaxed);
            }
        };
        let spawned = thread::Builder::new()
            .name("imds-lookout".into())
            .spawn(watch);
        spawned.is_ok().then_some(lookout)
    }
}

struct Asker {
    address: String,
    request: String,
    timeout: Duration,
    stream: Option<TcpStream>,
}

impl Asker {
    fn status(&mut self) -> Option<u16> {
        let mut stream = self.stream.take().or_else(|| self.connect())?;
        stream.write_all(self.request.as_bytes()).ok()?;
        let mut buffer = [0; 2048];
        let (mut filled, mut first_part_at) = (0, None);
        loop {
            // A full buffer reads as a closed connection; no 404 page is that long.
            let count = stream.read(&mut buffer[filled..]).ok()?;
            filled += count;
            if let Some(response) = Response::parse(&buffer[..filled], count == 0).ok()? {
                self.stream = response.reusable.then_some(stream);
                return Some(response.status);
            }
            if count == 0 || first_part_at.get_or_insert_with(Instant::now).elapsed() > self.timeout
            {
                return None;
            }
        }
    }

    fn connect(&self) -> Option<TcpStream> {
        let mut addresses = self.address.to_socket_addrs().ok()?;
        let stream = addresses
            .find_map(|address| TcpStream::connect_timeout(&address, self.timeout).ok())?;
        stream.set_read_timeout(Some(self.timeout)).ok()?;
        stream.set_write_timeout(Some(self.timeout)).ok()?;
        Some(stream)
    }
}
