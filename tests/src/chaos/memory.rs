//! The replicas' resident memory over time.

use std::fmt;
use std::time::Duration;

use crate::bench::usage::resident_mib;

const ROWS: usize = 15;

struct Sample {
    at: Duration,
    events: usize,
    replicas: Vec<(String, f64)>,
}

#[derive(Default)]
pub struct Memory(Vec<Sample>);

impl Memory {
    pub fn sample(&mut self, at: Duration, events: usize, pids: Vec<(String, u32)>) {
        let replicas = pids
            .into_iter()
            .filter_map(|(name, pid)| Some((name, resident_mib(pid).ok()?)))
            .collect();
        self.0.push(Sample {
            at,
            events,
            replicas,
        });
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  Time  Events done  Resident memory")?;
        let spans = self.0.chunks(self.0.len().div_ceil(ROWS).max(1));
        for sample in spans.filter_map(<[Sample]>::last) {
            write!(f, "{:4} s  {:11}", sample.at.as_secs(), sample.events)?;
            for (name, mib) in &sample.replicas {
                write!(f, "  {name} {mib:.1} MiB")?;
            }
            writeln!(f)?;
        }
        writeln!(f, "A replica remembers each finished event for an hour.")
    }
}
