//! The container image: unpacked, checked, and run from inside its own root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use nth_tests::aws::messages;
use nth_tests::fixtures::PodSpec;
use nth_tests::process::{self, Process};
use nth_tests::product;
use serde_json::Value;

use crate::queue::scene::QueueScene;
use crate::scene::{self, Scene};

const PROGRAMS: [&str; 4] = [
    "node-termination-handler",
    "nth-agent",
    "nth-eviction-guard",
    "nth-queue-processor",
];

struct Image {
    root: PathBuf,
    /// The `config` object of its configuration.
    settings: Value,
}

/// Runs a program in `folder`, and returns what it printed.
fn run(folder: &Path, program: &str, args: &[&str]) -> Result<String> {
    let output = Command::new(program)
        .current_dir(folder)
        .args(args)
        .output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} {args:?}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

fn text(value: &Value) -> Result<&str> {
    value
        .as_str()
        .with_context(|| format!("{value} is not text"))
}

/// The path of a descriptor's blob, once its size and digest are checked.
fn blob(layout: &Path, descriptor: &Value) -> Result<String> {
    let digest = text(&descriptor["digest"])?;
    let path = format!("blobs/{}", digest.replace(':', "/"));
    assert_eq!(descriptor["size"], fs::metadata(layout.join(&path))?.len());
    assert_eq!(
        digest,
        format!("sha256:{}", &run(layout, "sha256sum", &[&path])?[..64])
    );
    Ok(path)
}

impl Image {
    /// Packs the development binaries, and reads the result with tools that are not ours.
    fn build() -> Result<Self> {
        let folder = process::scratch_dir("image")?;
        let packer = product::binary("nth-dist")?;
        let binaries = packer.parent().context("no folder")?.to_string_lossy();
        let args = ["--binaries", &binaries, "--out", ".", "--uncompressed"];
        let listing = run(&folder, &packer.to_string_lossy(), &args)?;
        let file = |ending| {
            listing
                .lines()
                .find(|line| line.ends_with(ending))
                .context(ending)
        };
        let checked = run(
            &folder,
            "sha256sum",
            &["--check", "--strict", file(".sha256")?],
        )?;
        assert_eq!(checked.lines().count(), 2);

        run(&folder, "tar", &["-xf", file(".oci.tar")?])?;
        let json = |path: &str| -> Result<Value> {
            Ok(serde_json::from_slice(&fs::read(folder.join(path))?)?)
        };
        assert_eq!(json("oci-layout")?["imageLayoutVersion"], "1.0.0");
        let manifest = json(&blob(&folder, &json("index.json")?["manifests"][0])?)?;
        let config = json(&blob(&folder, &manifest["config"])?)?;
        let layer = blob(&folder, &manifest["layers"][0])?;
        assert_eq!(
            config["rootfs"]["diff_ids"][0],
            manifest["layers"][0]["digest"]
        );

        let root = folder.join("root");
        fs::create_dir(&root)?;
        run(&folder, "tar", &["-xf", &layer, "-C", "root"])?;
        let executables = run(
            &root,
            "find",
            &[".", "-type", "f", "-perm", "/111", "-printf", "%P\n"],
        )?;
        let mut programs: Vec<_> = executables
            .lines()
            .filter(|path| !path.contains(".so."))
            .collect();
        programs.sort_unstable();
        assert_eq!(programs, PROGRAMS, "no shell, nor any other program");
        let authorities = fs::read_to_string(root.join("etc/ssl/certs/ca-certificates.crt"))?;
        assert!(authorities.contains("BEGIN CERTIFICATE"));
        Ok(Self {
            root,
            settings: config["config"].clone(),
        })
    }

    /// Starts the entry point as a kubelet would: no kubeconfig, but a mounted service account.
    async fn start(&self, scene: &Scene, env: &[(&str, String)]) -> Result<Process> {
        let kubeconfig = Kubeconfig::read_from(&scene.account.kubeconfig)?;
        let cluster =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        let authority = BASE64_STANDARD.encode(&cluster.root_cert.context("no authority")?[0]);
        let secrets = self
            .root
            .join("var/run/secrets/kubernetes.io/serviceaccount");
        fs::create_dir_all(&secrets)?;
        fs::write(secrets.join("token"), &scene.account.token)?;
        fs::write(secrets.join("namespace"), "kube-system")?;
        fs::write(
            secrets.join("ca.crt"),
            format!("-----BEGIN CERTIFICATE-----\n{authority}\n-----END CERTIFICATE-----\n"),
        )?;
        fs::write(self.root.join("etc/hosts"), "127.0.0.1 localhost\n")?;

        let (user, group) = text(&self.settings["User"])?
            .split_once(':')
            .context("no group")?;
        assert_eq!((user, group), ("1000", "1000"));
        let mut command = product::command(Path::new("unshare"))?;
        for variable in self.settings["Env"].as_array().context("no Env")? {
            command.envs(text(variable)?.split_once('='));
        }
        let port = cluster.cluster_url.port().context("no port")?;
        command
            .args(["--map-user", user, "--map-group", group, "--root"])
            .arg(&self.root)
            .arg(text(&self.settings["Entrypoint"][0])?)
            .env_remove("KUBECONFIG")
            .env("HOME", "/")
            // A name, so that the image's resolver has work to do.
            .env("KUBERNETES_SERVICE_HOST", "localhost")
            .env("KUBERNETES_SERVICE_PORT", port.as_str())
            .envs(env.iter().cloned());
        scene::start(command)
            .await
            .context("this test needs unprivileged user namespaces")
    }

    /// Checks that the process has become `program` of this image, and holds no capability.
    fn assert_runs(&self, process: &Process, program: &str) -> Result<()> {
        let proc = PathBuf::from(format!("/proc/{}", process.pid()));
        assert_eq!(
            fs::read_link(proc.join("exe"))?,
            self.root.canonicalize()?.join(program)
        );
        assert!(fs::read_to_string(proc.join("status"))?.contains("CapEff:\t0000000000000000"));
        Ok(())
    }
}

#[tokio::test]
async fn the_image_drains_a_node_in_both_modes() -> Result<()> {
    let image = Image::build()?;

    let scene = Scene::new("image-agent").await?;
    scene.run(PodSpec::new("app")).await?;
    let env = [
        ("NODE_NAME", scene.name.clone()),
        ("INSTANCE_METADATA_URL", scene.imds.url()),
    ];
    let agent = image.start(&scene, &env).await?;
    image.assert_runs(&agent, "nth-agent")?;
    scene.imds.raise_spot();
    scene.wait_until_cordoned().await?;
    scene.wait_until_gone("app").await?;
    drop(agent);

    let scene = QueueScene::new("image-queue").await?;
    scene.run(PodSpec::new("app")).await?;
    let processor = image.start(&scene, &product::queue_env(&scene.aws)).await?;
    image.assert_runs(&processor, "nth-queue-processor")?;
    let message = scene.aws.send(messages::spot(&scene.instance_id));
    scene.wait_until_cordoned().await?;
    scene.wait_until_gone("app").await?;
    scene.wait_until_deleted(message).await?;
    Ok(())
}
