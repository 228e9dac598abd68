//! The agent, the queue processor or the eviction guard, by the name that it is run under.
//!
//! The three share most of their code, so an image with three files would be twice the size.

use std::{env, path::PathBuf, process::ExitCode};

fn main() -> ExitCode {
    let path = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.contains("queue-processor") {
        nth_queue_processor::main()
    } else if name.contains("eviction-guard") {
        nth_ops::guard::main()
    } else if name.contains("agent") {
        nth_agent::main()
    } else {
        eprintln!(
            "error: this file holds three programs, and its name {name:?} chooses none. \
             Name it nth-agent, nth-queue-processor or nth-eviction-guard."
        );
        ExitCode::from(2)
    }
}
