//! Runs a pinned outside program, and fetches it first if it is missing.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nth_tests::assets;

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = env::args().skip(1).peekable();
    let only_finds = args.next_if_eq("--path").is_some();
    let name = args
        .next()
        .context("usage: cargo xtask tool [--path] PROGRAM [ARGS]")?;
    if only_finds {
        println!("{}", assets::tool(&name).await?.display());
        return Ok(());
    }
    let error = Command::new(assets::tool(&name).await?).args(args).exec();
    Err(error).with_context(|| format!("cannot run {name}"))
}
