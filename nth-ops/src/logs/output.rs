//! Writes lines from a thread of their own, so that a full pipe never holds up a drain.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

/// Beyond this many unwritten bytes, lines are dropped and counted.
const BACKLOG: usize = 4 << 20;
/// Waking for each line costs more than writing it. So after this many in a row, each within
/// `LINGER` of the last, the thread lets lines gather for that long.
const FLOOD: u32 = 200;
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

enum Message {
    Line(Stream, Vec<u8>),
    Flush(mpsc::Sender<()>),
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    dropped_lines: AtomicUsize,
}

pub(super) struct Output {
    messages: mpsc::Sender<Message>,
    backlog: Arc<Backlog>,
}

impl Output {
    pub fn start() -> io::Result<Self> {
        Self::start_with(|stream, line| {
            // There is nowhere to report that the log cannot be written.
            let _ = match stream {
                Stream::Stdout => io::stdout().write_all(line),
                Stream::Stderr => io::stderr().write_all(line),
            };
        })
    }

    fn start_with(write: impl Fn(Stream, &[u8]) + Send + 'static) -> io::Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let backlog = Arc::<Backlog>::default();
        let output = Self {
            messages,
            backlog: backlog.clone(),
        };
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || {
                let (mut last_line, mut in_a_row) = (Instant::now(), 0_u32);
                for message in inbox {
                    match message {
                        Message::Flush(done) => drop(done),
                        Message::Line(stream, line) => {
                            write(stream, &line);
                            let caught_up =
                                backlog.bytes.fetch_sub(line.len(), Relaxed) == line.len();
                            if caught_up && let lines @ 1.. = backlog.dropped_lines.swap(0, Relaxed)
                            {
                                tracing::warn!(
                                    lines,
                                    "Dropped log lines while the output was blocked"
                                );
                            }
                            let follows = last_line.elapsed() < LINGER;
                            in_a_row = if follows {
                                in_a_row.saturating_add(1)
                            } else {
                                0
                            };
                            if caught_up && in_a_row > FLOOD {
                                std::thread::sleep(LINGER);
                            }
                            last_line = Instant::now();
                        }
                    }
                }
            })?;
        Ok(output)
    }

    fn write(&self, stream: Stream, line: Vec<u8>) {
        if self.backlog.bytes.load(Relaxed) > BACKLOG {
            self.backlog.dropped_lines.fetch_add(1, Relaxed);
            return;
        }
        self.backlog.bytes.fetch_add(line.len(), Relaxed);
        let _ = self.messages.send(Message::Line(stream, line));
    }

    pub fn flush(&self, limit: Duration) {
        let (done, wait) = mpsc::channel();
        let _ = self.messages.send(Message::Flush(done));
        let _ = wait.recv_timeout(limit);
    }
}

/// One stream of an [`Output`]. Each write is a whole line.
pub(super) struct Writer(pub &'static Output, pub Stream);

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(self.1, line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_stream_costs_lines_and_holds_nobody_up() {
        let (pipe, reader) = mpsc::sync_channel(0);
        let output = Output::start_with(move |_, line| pipe.send(line.len()).unwrap()).unwrap();
        for _ in 0..8 {
            output.write(Stream::Stdout, vec![0; BACKLOG / 4]);
        }
        output.flush(Duration::from_millis(1));
        assert_eq!(output.backlog.dropped_lines.load(Relaxed), 3);
        drop(output);
        assert_eq!(reader.iter().count(), 5);
    }
}
