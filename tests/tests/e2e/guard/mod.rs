//! The eviction guard, under the chart's role and policies, judged by what the kubelet saw.

mod budgets;
mod chart;
mod deadlines;
mod ends;
mod moves;
mod passes;
mod replicas;
mod server;

use std::ops::Deref;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use kube::ResourceExt;
use kube::api::ListParams;
use nth_tests::cluster::{ControlPlane, Options, Role};
use nth_tests::guard::{self, Answer, Installation, Replica};
use nth_tests::kubelet::Step;
use nth_tests::{fixtures, wait};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::scene::Scene;
use crate::strategies::{app::App, plane};

const HELD: &str = "aws-node-termination-handler/held";
/// That of the shared guard: long enough for a move on a busy machine.
const HOLD: Duration = Duration::from_secs(30);

/// One guard serves most tests, since it acts on every held pod of its cluster.
async fn shared() -> Result<&'static (Installation<'static>, Replica)> {
    static SHARED: OnceCell<Result<(Installation, Replica)>> = OnceCell::const_new();
    let start = async || {
        let installation = Installation::new(plane::shared().await?).await?;
        let replica = installation
            .start(&[("HOLD_TIMEOUT", &HOLD.as_secs().to_string())])
            .await?;
        Ok((installation, replica))
    };
    (SHARED.get_or_init(start).await.as_ref())
        .map_err(|error| anyhow!("cannot start the guard: {error:#}"))
}

/// For a test that stops the guard, or changes its objects.
async fn own_plane() -> Result<&'static ControlPlane> {
    let options = Options {
        controllers: true,
        audit: true,
        ..Options::default()
    };
    Ok(Box::leak(Box::new(ControlPlane::start(options).await?)))
}

/// The webhook's URL, and a client that trusts what the API server does.
async fn direct_client(installation: &Installation<'_>) -> Result<(String, reqwest::Client)> {
    let (url, bundle) = installation.client_config().await?;
    let trusted = reqwest::Certificate::from_pem_bundle(&bundle)?;
    Ok((
        url,
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(trusted)
            .build()?,
    ))
}

/// A scene whose namespace has opted in.
struct Guarded(Scene);

impl Deref for Guarded {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

impl Guarded {
    async fn new(name: &str) -> Result<Self> {
        shared().await?;
        Self::on(plane::shared().await?, name).await
    }

    async fn on(plane: &'static ControlPlane, name: &str) -> Result<Self> {
        let scene = Scene::on(plane, &format!("guard-{name}"), Role::strategies()).await?;
        guard::protect(&scene.client, &scene.namespace).await?;
        Ok(Self(scene))
    }

    async fn cordon(&self) -> Result<()> {
        self.patch_node(json!({"spec": {"unschedulable": true}}))
            .await
    }

    async fn serve(&self, app: &App<'_>) -> Result<()> {
        let spec = json!({"selector": {"app": app.name}, "ports": [{"port": 80}]});
        let service = json!({"metadata": {"name": app.name}, "spec": spec});
        fixtures::create::<Service>(&self.namespace.api(), service)
            .await
            .map(drop)
    }

    /// Asks for the eviction until the guard has made up its mind.
    async fn evict_with(&self, pod: &Pod, options: Value) -> Result<Answer> {
        // The guard's watch may be a moment behind ours, and it holds no unready pod.
        let mut timeline = self.kubelet.timeline().into_iter();
        if let Some(ready) = timeline.find(|it| it.step == Step::Ready && it.name == pod.name_any())
        {
            tokio::time::sleep_until((ready.at + Duration::from_millis(500)).into()).await;
        }
        wait::until_some("the guard's verdict", async || {
            let answer =
                guard::evict(&self.client, &self.name, &pod.name_any(), options.clone()).await?;
            Ok(Some(answer).filter(|it| !it.message.contains("is checking")))
        })
        .await
    }

    async fn evict(&self, pod: &Pod) -> Result<Answer> {
        self.evict_with(pod, json!({})).await
    }

    /// Asks for the eviction of each of its original pods, and checks that the guard holds them.
    async fn hold(&self, app: &App<'_>) -> Result<()> {
        for pod in &app.originals {
            let answer = self.evict(pod).await?;
            ensure!(answer.is_held(), "{}: {answer:?}", pod.name_any());
        }
        Ok(())
    }

    /// Asks until the answer passes the check.
    async fn evict_until(
        &self,
        pod: &Pod,
        what: &str,
        check: impl Fn(&Answer) -> bool,
    ) -> Result<()> {
        let mut last = None;
        wait::until(what, async || {
            Ok(check(last.insert(self.evict(pod).await?)))
        })
        .await
        .with_context(|| format!("the last answer was {last:?}"))
    }

    async fn is_marked(&self, pod: &Pod) -> Result<bool> {
        let pod = self.namespace.api::<Pod>().get(&pod.name_any()).await?;
        Ok(pod.annotations().contains_key(HELD))
    }

    /// Waits for the pod's Event with this reason, and returns its message.
    async fn event(&self, pod: &Pod, reason: &str) -> Result<String> {
        let fields = format!("involvedObject.name={},reason={reason}", pod.name_any());
        wait::until_some(&format!("the Event {fields}"), async || {
            let events = self
                .namespace
                .api::<Event>()
                .list(&ListParams::default().fields(&fields))
                .await?;
            Ok(events.into_iter().find_map(|event| event.message))
        })
        .await
    }
}

/// Waits until the application is whole again with its original pods, which may keep the guard's mark.
async fn wait_until_given_back(app: &App<'_>) -> Result<()> {
    wait::until("the pods to be given back", async || {
        let pods = app.pods().await?;
        let is_back = |pod: &Pod| {
            app.is_original(&pod.uid().unwrap_or_default())
                && !pod.owner_references().is_empty()
                && pod.labels() == app.originals[0].labels()
        };
        Ok(pods.len() == app.replicas && pods.iter().all(is_back))
    })
    .await?;
    assert_eq!((app.stops(), app.fewest_ready()), (vec![], app.replicas));
    Ok(())
}
