//! Finds the outside programs that tests run, and fetches those that are missing.

mod conda;
pub mod helm;
mod pins;

use std::env::{self, consts};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig};
use sha2::{Digest, Sha256};

use pins::{PINS, Pin};

const DOWNLOAD_TRIES: u32 = 3;

/// The path of a program such as `etcd`, `kube-apiserver` or `helm`.
///
/// Looks in the folder `KUBEBUILDER_ASSETS`, then in the cache (`nth-testbed` under
/// `XDG_CACHE_HOME` or `~/.cache`), then fetches the pinned package into the cache.
pub async fn tool(program: &str) -> Result<PathBuf> {
    if let Some(path) = folder_from_env("KUBEBUILDER_ASSETS").map(|dir| dir.join(program))
        && path.is_file()
    {
        return Ok(path);
    }
    let platform = (consts::OS, consts::ARCH);
    let pin = PINS
        .iter()
        .find(|pin| pin.platform == platform && pin.programs.contains(&program))
        .with_context(|| {
            format!(
                "no {program} is pinned for {}/{}: set KUBEBUILDER_ASSETS to a folder that holds it",
                consts::OS,
                consts::ARCH
            )
        })?;
    let cache = cache_folder()?;
    let package = cache.join(&pin.sha256[..16]);
    if !package.is_dir() {
        fetch(pin, &cache, &package).await.with_context(|| {
            format!(
                "cannot fetch {}; to work offline, set KUBEBUILDER_ASSETS to a folder that holds {program}",
                pin.file
            )
        })?;
    }
    Ok(package.join("bin").join(program))
}

fn folder_from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

pub(crate) fn cache_folder() -> Result<PathBuf> {
    let base = folder_from_env("XDG_CACHE_HOME")
        .or_else(|| Some(folder_from_env("HOME")?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set, so there is no place for the cache")?;
    Ok(base.join("nth-testbed"))
}

async fn fetch(pin: &'static Pin, cache: &Path, package: &Path) -> Result<()> {
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(package.with_extension("lock"))?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if package.is_dir() {
        return Ok(());
    }

    // Written past the test harness's capture: a first run should say why it is slow.
    writeln!(
        std::io::stderr(),
        "Fetching {} into {} (once)",
        pin.file,
        cache.display()
    )?;
    let channel = Channel::from_name(
        "conda-forge",
        &ChannelConfig::default_with_root_dir(cache.into()),
    );
    let url = format!(
        "{}/{}/{}",
        channel.base_url.as_str().trim_end_matches('/'),
        pin.subdir,
        pin.file
    );
    let mut tries = 1;
    let archive = loop {
        match download(&url).await {
            Ok(archive) => break archive,
            Err(error) if tries == DOWNLOAD_TRIES => return Err(error),
            Err(_) => tokio::time::sleep(Duration::from_secs(tries.into())).await,
        }
        tries += 1;
    };
    let package = package.to_owned();
    tokio::task::spawn_blocking(move || unpack(pin, &archive, &package)).await?
}

async fn download(url: &str) -> Result<Vec<u8>> {
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(120))
        .build()?;
    Ok(client
        .get(url)
        .send()
        .await?
        .error_for_status()?
        .bytes()
        .await?
        .into())
}

/// Unpacks beside `package` and renames, so an interrupted run leaves no half package.
fn unpack(pin: &Pin, archive: &[u8], package: &Path) -> Result<()> {
    let sha256 = hex::encode(Sha256::digest(archive));
    ensure!(
        sha256 == pin.sha256,
        "its checksum is {sha256}, not the pinned {}",
        pin.sha256
    );

    let staging = package.with_extension("partial");
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    conda::unpack(pin.file, archive, &staging)?;
    Ok(fs::rename(staging, package)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_with_another_checksum_is_not_unpacked() {
        let cache = tempfile::tempdir().unwrap();
        let error = unpack(&PINS[0], b"something else", &cache.path().join("package")).unwrap_err();
        assert!(error.to_string().contains("not the pinned"), "{error}");
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn an_unknown_program_says_how_to_supply_it() {
        let error = tool("no-such-program").await.unwrap_err();
        assert!(error.to_string().contains("KUBEBUILDER_ASSETS"), "{error}");
    }
}
