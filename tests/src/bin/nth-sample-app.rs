//! The application that real nodes run: it answers every HTTP request with its pod's name.
//!
//! `nth-sample-app graceful|abrupt PORT` serves. `nth-sample-app watch FILE` prints the time and
//! the file's text whenever that changes. With no arguments it only waits for SIGTERM,
//! which is all that a pod's sandbox container has to do.

use std::env;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::Router;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// How long a graceful stop goes on serving, for the removal of its endpoint to spread.
const LINGER: Duration = Duration::from_secs(2);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // A container's first process ignores a signal that it has no handler for.
    let mut terminate = signal(SignalKind::terminate())?;
    let args: Vec<_> = env::args().skip(1).collect();
    match &args[..] {
        [] => {
            terminate.recv().await;
        }
        [stop, port] if stop == "abrupt" => {
            let server = axum::serve(listen(port).await?, router()?);
            tokio::select! {
                ended = server => ended?,
                _ = terminate.recv() => {}
            }
        }
        [stop, port] if stop == "graceful" => {
            let stopping = async move {
                terminate.recv().await;
                tokio::time::sleep(LINGER).await;
            };
            let server = axum::serve(listen(port).await?, router()?);
            server.with_graceful_shutdown(stopping).await?;
        }
        [mode, file] if mode == "watch" => {
            tokio::select! {
                failed = watch(file) => failed?,
                _ = terminate.recv() => {}
            }
        }
        _ => bail!("usage: nth-sample-app [graceful|abrupt PORT | watch FILE]"),
    }
    Ok(())
}

async fn watch(file: &str) -> Result<()> {
    let mut last = None;
    loop {
        let text = std::fs::read_to_string(file)?;
        if last.as_ref() != Some(&text) {
            println!("{} {text}", jiff::Timestamp::now());
            last = Some(text);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn listen(port: &str) -> Result<TcpListener> {
    Ok(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port.parse()?)).await?)
}

fn router() -> Result<Router> {
    let pod = env::var("HOSTNAME")?;
    Ok(Router::new().fallback(async move || pod))
}
