//! One test's corner of the shared control plane: a node, a namespace and an account.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt};
use nth_tests::cluster::{Account, ControlPlane, Request, Role};
use nth_tests::fixtures::{self, Namespace, PodSpec};
use nth_tests::imds::Imds;
use nth_tests::kubelet::{Kubelet, NodeSpec, STOP_ANNOTATION, Step, Timing};
use nth_tests::process::Process;
use nth_tests::{product, wait};
use serde_json::{Value, json};

pub const STATE: &str = "aws-node-termination-handler/state";
const CANCELLED: &str = "aws-node-termination-handler/cancelled";
pub const SPOT_TAINT: &str = "aws-node-termination-handler/spot-itn";
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Turns on every optional mark.
pub const ALL_MARKS: Env = &[
    ("TAINT_NODE", "true"),
    ("EXCLUDE_FROM_LOAD_BALANCERS", "true"),
];

/// How long to watch for something that must not happen: more than one poll of any source.
pub const QUIET: Duration = Duration::from_secs(3);

pub type Env<'a> = &'a [(&'a str, &'a str)];

/// All that a handler may write on a node, except its memory of cancellations, which outlasts them.
#[derive(Clone, Debug, PartialEq)]
pub struct Marks {
    pub cordoned: bool,
    /// Value and effect, by key.
    pub taints: BTreeMap<String, (String, String)>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

pub struct Scene {
    /// The name of the node, its pool, the namespace and the account.
    pub name: String,
    /// The node's instance.
    pub instance_id: String,
    pub plane: &'static ControlPlane,
    pub client: Client,
    pub kubelet: Kubelet,
    pub namespace: Namespace,
    pub account: Account,
    pub imds: Imds,
}

impl Scene {
    /// A scene under the incumbent's ClusterRole. `name` must be unique among the tests.
    pub async fn new(name: &str) -> Result<Self> {
        Self::with_role(name, Role::incumbent()).await
    }

    pub async fn with_role(name: &str, role: Role) -> Result<Self> {
        Self::on(ControlPlane::shared().await?, name, role).await
    }

    pub async fn on(plane: &'static ControlPlane, name: &str, role: Role) -> Result<Self> {
        let client = plane.client()?;
        let kubelet = Kubelet::start(client.clone(), Timing::default());
        let node = NodeSpec::new(name, name);
        kubelet.register(&node).await?;
        Ok(Self {
            name: name.into(),
            plane,
            kubelet,
            namespace: Namespace::create(client.clone(), name).await?,
            account: plane.account(name, role).await?,
            imds: Imds::start(&node.instance_id).await?,
            instance_id: node.instance_id,
            client,
        })
    }

    /// Adds a second node to the pool, and returns its name.
    pub async fn add_spare_node(&self) -> Result<String> {
        let spare = format!("{}-spare", self.name);
        self.kubelet
            .register(&NodeSpec::new(&spare, &self.name))
            .await?;
        Ok(spare)
    }

    /// Runs a pod on the node.
    pub async fn run(&self, pod: PodSpec) -> Result<()> {
        let pod = self.namespace.pod(pod.on(&self.name)).await?;
        self.namespace
            .wait_until_running(&pod.labels()["app"], 1)
            .await
            .map(drop)
    }

    /// Runs a pod whose budget refuses its eviction until [`Scene::release`].
    pub async fn run_guarded(&self, name: &str) -> Result<()> {
        self.run(PodSpec::new(name)).await?;
        self.namespace.budget(name, 1).await
    }

    pub async fn release(&self, name: &str) -> Result<()> {
        self.namespace.set_budget(name, 0).await
    }

    /// Lets a [`lingering`] pod stop.
    pub async fn let_stop(&self, name: &str) -> Result<()> {
        let change = json!({"metadata": {"annotations": {STOP_ANNOTATION: "0"}}});
        fixtures::patch(&self.namespace.api::<Pod>(), name, change)
            .await
            .map(drop)
    }

    pub fn agent_command(&self, env: Env<'_>) -> Result<Command> {
        let mut command = product::agent(&self.name, &self.account.kubeconfig, &self.imds.url())?;
        command.envs(env.iter().copied());
        Ok(command)
    }

    pub async fn agent(&self, env: Env<'_>) -> Result<Process> {
        start(self.agent_command(env)?).await
    }

    /// Runs a subcommand of the agent, and returns its exit code and what it printed.
    pub async fn command(&self, args: &[&str], env: Env<'_>) -> Result<(Option<i32>, String)> {
        let mut command = tokio::process::Command::from(self.agent_command(env)?);
        let output = command.args(args).output().await?;
        print!("{}", String::from_utf8_lossy(&output.stderr));
        Ok((output.status.code(), String::from_utf8(output.stdout)?))
    }

    /// Sets one of nth's annotations on the namespace.
    pub async fn annotate_namespace(&self, name: &str, value: &str) -> Result<()> {
        let namespaces = Api::<k8s_openapi::api::core::v1::Namespace>::all(self.client.clone());
        let change = json!({"metadata": {"annotations": {ours(name): value}}});
        fixtures::patch(&namespaces, &self.name, change)
            .await
            .map(drop)
    }

    pub async fn marks(&self) -> Result<Marks> {
        self.marks_of(&self.name).await
    }

    pub async fn marks_of(&self, node: &str) -> Result<Marks> {
        let Node { metadata, spec, .. } = Api::<Node>::all(self.client.clone()).get(node).await?;
        let spec = spec.unwrap_or_default();
        let taints = spec.taints.into_iter().flatten();
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.remove(CANCELLED);
        Ok(Marks {
            cordoned: spec.unschedulable == Some(true),
            taints: taints
                .map(|taint| (taint.key, (taint.value.unwrap_or_default(), taint.effect)))
                .collect(),
            labels: metadata.labels.unwrap_or_default(),
            annotations,
        })
    }

    /// Changes the node, as an operator would.
    pub async fn patch_node(&self, change: Value) -> Result<()> {
        fixtures::patch(&Api::<Node>::all(self.client.clone()), &self.name, change)
            .await
            .map(drop)
    }

    pub async fn wait_for_marks(
        &self,
        what: &str,
        check: impl Fn(&Marks) -> bool,
    ) -> Result<Marks> {
        match wait::until_some(what, async || Ok(Some(self.marks().await?).filter(&check))).await {
            Ok(marks) => Ok(marks),
            Err(error) => Err(error.context(format!("the node has {:#?}", self.marks().await?))),
        }
    }

    pub async fn wait_until_cordoned(&self) -> Result<Marks> {
        self.wait_for_marks("the cordon", |marks| marks.cordoned)
            .await
    }

    /// Waits until the node's record says that the work is finished.
    pub async fn wait_until_done(&self) -> Result<Marks> {
        let done = |marks: &Marks| {
            marks
                .annotations
                .get(STATE)
                .is_some_and(|state| state.contains(r#""done":true"#))
        };
        self.wait_for_marks("the end of the work", done).await
    }

    /// Checks that the node's marks stay exactly these for a while.
    pub async fn marks_stay(&self, expected: &Marks) -> Result<()> {
        wait::holds(QUIET, "the node is left alone", async || {
            let marks = self.marks().await?;
            ensure!(
                marks == *expected,
                "the node has {marks:#?}, not {expected:#?}"
            );
            Ok(true)
        })
        .await
    }

    /// What has happened to pods of this name on the node.
    fn steps(&self, pod: &str) -> impl Iterator<Item = Step> {
        let timeline = self.kubelet.timeline().into_iter();
        timeline
            .filter(move |event| event.name == pod && event.node == self.name)
            .map(|event| event.step)
    }

    /// The grace period that the pod was given, once it has been asked to stop.
    pub fn grace_given(&self, pod: &str) -> Option<Duration> {
        self.steps(pod).find_map(|step| match step {
            Step::AskedToStop { grace } => Some(grace),
            _ => None,
        })
    }

    pub async fn wait_until_evicted(&self, pod: &str) -> Result<Duration> {
        wait::until_some(&format!("the eviction of {pod}"), async || {
            Ok(self.grace_given(pod))
        })
        .await
    }

    pub async fn wait_until_gone(&self, pod: &str) -> Result<()> {
        wait::until(&format!("{pod} to go"), async || {
            Ok(self.steps(pod).any(|step| step == Step::Gone))
        })
        .await
    }

    /// Checks that for a while none of these pods is asked to stop.
    pub async fn pods_stay(&self, pods: &[&str]) -> Result<()> {
        wait::holds(QUIET, &format!("{pods:?} stay"), async || {
            Ok(pods
                .iter()
                .all(|pod| matches!(self.steps(pod).last(), Some(Step::Placed | Step::Ready))))
        })
        .await
    }

    /// The agent's requests to the API server.
    pub fn requests(&self) -> Result<Vec<Request>> {
        self.plane.requests(&self.account)
    }

    /// Waits until the API server has refused the pod's eviction.
    pub async fn wait_until_refused(&self, pod: &str) -> Result<()> {
        wait::until(&format!("a refused eviction of {pod}"), async || {
            Ok(self
                .requests()?
                .iter()
                .any(|request| request.name == pod && request.code == 429))
        })
        .await
    }
}

/// Starts a handler, and waits until it runs.
pub async fn start(command: Command) -> Result<Process> {
    let mut process = Process::spawn(command)?.print_log_on_drop();
    process.wait_for_log(product::STARTED).await?;
    Ok(process)
}

/// A pod that, once asked to stop, stays until [`Scene::let_stop`].
pub fn lingering(name: &str) -> PodSpec {
    PodSpec::new(name)
        .grace(600)
        .stops_in(Duration::from_secs(600))
}

/// The key of one of nth's annotations.
pub fn ours(name: &str) -> String {
    format!("aws-node-termination-handler/{name}")
}
