//! Who the guard answers, and the certificate that it shows.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use nth_tests::cluster::{ControlPlane, Options};
use nth_tests::guard::{self, Installation};
use nth_tests::{fixtures, wait};
use serde_json::json;

use super::{Guarded, direct_client, shared};
use crate::scene::QUIET;
use crate::strategies::app::App;

#[tokio::test]
async fn only_a_well_formed_review_on_the_secret_path_starts_a_move() -> Result<()> {
    let scene = Guarded::new("callers").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let pod = &app.originals[0];
    let (installation, replica) = shared().await?;
    let (url, client) = direct_client(installation).await?;
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}, "subResource": "eviction",
        "namespace": scene.name, "name": pod.name_any(), "userInfo": {"username": "someone"}, "object": {},
    }})
    .to_string();
    let post = async |url: &str, body: String| {
        let request = client
            .post(url)
            .header("content-type", "application/json")
            .body(body);
        anyhow::Ok(request.send().await?.status().as_u16())
    };

    let (origin, token) = url.split_once("/evictions/").unwrap();
    for path in ["/", "/evictions/", &format!("/evictions/{}", &token[1..])] {
        assert_eq!(
            post(&format!("{origin}{path}"), review.clone()).await?,
            404,
            "{path}"
        );
    }
    assert_eq!(client.get(&url).send().await?.status(), 405);
    assert_eq!(
        post(&url, review[..review.len() - 1].to_owned()).await?,
        400
    );
    assert_eq!(post(&url, review.replace("CREATE", "DELETE")).await?, 422);
    let oversized = post(&url, review.clone() + &" ".repeat(256 * 1024)).await;
    assert!(matches!(oversized, Ok(413) | Err(_)), "{oversized:?}");
    wait::holds(QUIET, "the pod is not held", async || {
        Ok(!scene.is_marked(pod).await?)
    })
    .await?;

    assert_eq!(post(&url, review).await?, 200);
    wait::until("the pod to be held", async || scene.is_marked(pod).await).await?;
    let strangers = r#"nth_guard_reviews_total{result="rejected",reason="unknown-caller"}"#;
    assert_eq!(replica.metric(strangers).await?, 3.0);
    assert!(!replica.process.log().contains(token) && !replica.process.log().contains("PRIVATE"));
    Ok(())
}

#[tokio::test]
async fn the_certificate_renews_itself_with_no_gap_and_a_spoilt_one_is_replaced() -> Result<()> {
    let plane = ControlPlane::start(Options::default()).await?;
    let (client, installation) = (plane.client()?, Installation::new(&plane).await?);
    let short = [("CERTIFICATE_LIFETIME", "40s")];
    let _other = installation.start(&short).await?;
    let _replica = installation.start(&short).await?;
    let (first_url, first_bundle) = installation.client_config().await?;
    let first = String::from_utf8(first_bundle)?
        .lines()
        .nth(2)
        .unwrap()
        .to_owned();

    let mut urls = BTreeSet::from([first_url]);
    wait::until("the first certificate to expire", async || {
        assert!(
            guard::answers(&client, "default").await?,
            "a review was lost"
        );
        let (url, bundle) = installation.client_config().await?;
        urls.insert(url);
        Ok(!String::from_utf8(bundle)?.contains(&first))
    })
    .await?;
    assert_eq!(urls.len(), 2, "the path changes with the certificate");

    let secrets = Api::<Secret>::namespaced(client.clone(), "kube-system");
    fixtures::patch(
        &secrets,
        guard::NAME,
        json!({"stringData": {"certificates.json": "{"}}),
    )
    .await?;
    wait::until("new credentials", async || {
        let is_new = !urls.contains(&installation.client_config().await?.0);
        Ok(is_new && guard::answers(&client, "default").await?)
    })
    .await
}
