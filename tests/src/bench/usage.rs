//! What a process uses, as Linux accounts for it.

use anyhow::{Context, Result};
use std::{collections::BTreeMap, ffi::OsString, fs, time::Duration};

/// The time that each thread has spent on a CPU. The scheduler counts nanoseconds,
/// where `/proc/PID/stat` would round an idle minute to a few ticks.
pub struct CpuTime(BTreeMap<OsString, u64>);

impl CpuTime {
    pub fn of(pid: u32) -> Result<Self> {
        let mut by_thread = BTreeMap::new();
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let thread = thread?;
            let text = fs::read_to_string(thread.path().join("schedstat"))
                .context("cannot read schedstat")?;
            by_thread.insert(
                thread.file_name(),
                text.split(' ').next().unwrap_or_default().parse()?,
            );
        }
        Ok(Self(by_thread))
    }

    /// `None` if a thread has ended meanwhile, and taken its count with it.
    pub fn since(&self, earlier: &Self) -> Option<Duration> {
        let total = |time: &Self| time.0.values().sum::<u64>();
        let comparable = earlier.0.keys().all(|thread| self.0.contains_key(thread));
        comparable.then(|| Duration::from_nanos(total(self) - total(earlier)))
    }
}

/// Resident memory, shared pages included.
pub fn resident_mib(pid: u32) -> Result<f64> {
    let kib: f64 = field(&format!("/proc/{pid}/smaps_rollup"), "Rss")?
        .trim_end_matches(" kB")
        .parse()?;
    Ok(kib / 1024.0)
}

/// The most resident memory that the process has had.
pub fn peak_mib(pid: u32) -> Result<f64> {
    let kib: f64 = field(&format!("/proc/{pid}/status"), "VmHWM")?
        .trim_end_matches(" kB")
        .parse()?;
    Ok(kib / 1024.0)
}

/// User and system time, in whole clock ticks. Unlike [`CpuTime`], it counts ended threads.
pub fn total_cpu(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("cannot read stat")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let ticks: u64 = user_and_system
        .map(str::parse::<u64>)
        .sum::<Result<_, _>>()?;
    Ok(Duration::from_millis(
        ticks * 1000 / rustix::param::clock_ticks_per_second(),
    ))
}

/// The hardware and its load, to print beside the figures.
pub fn machine() -> Result<String> {
    let cpu =
        field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!(
        "{cores} cores of {cpu}, Linux {}, load average {load}",
        kernel.trim()
    ))
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let found = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name);
    Ok(found
        .with_context(|| format!("{file} has no {name}"))?
        .1
        .trim()
        .into())
}
