//! A one-layer image, as an archive in the OCI image layout.

use anyhow::Result;
use serde_json::{Value, json};

use crate::root::{CA_BUNDLE, USER};
use crate::tree::{Tree, gzip, sha256};
use crate::{ENTRY_POINT, VERSION};

pub fn archive(layer: Vec<u8>, architecture: &str, compress: bool) -> Result<Vec<u8>> {
    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "config": {
            // Numeric, so that a kubelet can check `runAsNonRoot`.
            "User": format!("{USER}:{USER}"),
            "Entrypoint": [format!("/{ENTRY_POINT}")],
            "Env": [format!("SSL_CERT_FILE=/{CA_BUNDLE}")],
            "WorkingDir": "/",
            "Labels": {
                "org.opencontainers.image.title": "nth",
                "org.opencontainers.image.version": VERSION,
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
    });

    let mut layout = Tree::default();
    let (config_path, config) = add_blob(&mut layout, "config.v1+json", config.to_string().into());
    let (layer_path, layer) = if compress {
        add_blob(&mut layout, "layer.v1.tar+gzip", gzip(&layer)?)
    } else {
        add_blob(&mut layout, "layer.v1.tar", layer)
    };
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let (_, mut manifest) = add_blob(&mut layout, "manifest.v1+json", manifest.to_string().into());
    manifest["platform"] = json!({"os": "linux", "architecture": architecture});
    manifest["annotations"] =
        json!({"org.opencontainers.image.ref.name": format!("nth:{VERSION}")});
    let index = json!({
        "schemaVersion": 2,
        "mediaType": media_type("index.v1+json"),
        "manifests": [manifest],
    });
    layout.file("index.json", index.to_string());
    layout.file(
        "oci-layout",
        json!({"imageLayoutVersion": "1.0.0"}).to_string(),
    );
    // Docker's classic image store reads this in place of the index.
    let docker = json!([{
        "Config": config_path,
        "RepoTags": [format!("nth:{VERSION}")],
        "Layers": [layer_path],
    }]);
    layout.file("manifest.json", docker.to_string());
    layout.into_tar()
}

/// Returns the blob's path and its descriptor.
fn add_blob(layout: &mut Tree, kind: &str, contents: Vec<u8>) -> (String, Value) {
    let digest = sha256(&contents);
    let descriptor = json!({
        "mediaType": media_type(kind),
        "digest": format!("sha256:{digest}"),
        "size": contents.len(),
    });
    let path = format!("blobs/sha256/{digest}");
    layout.file(&path, contents);
    (path, descriptor)
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}
