//! A stand-in for an ALB or NLB and the controller that fills its target group.
//!
//! It really forwards connections and checks health, and the emulated AWS reports its targets' states.

mod controller;
mod target;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::apps::App;
use crate::aws::Aws;
use crate::fixtures::Namespace;
use crate::{bindings, wait};
use controller::Controller;
use target::Target;

/// How often the controller looks at the cluster.
const RECONCILE: Duration = Duration::from_millis(250);

/// By the id in the target group.
type Targets = Arc<Mutex<BTreeMap<String, Target>>>;

fn lock(targets: &Targets) -> MutexGuard<'_, BTreeMap<String, Target>> {
    targets.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It stops when dropped.
pub struct LoadBalancer {
    targets: Targets,
    _tasks: JoinSet<Result<()>>,
}

impl LoadBalancer {
    /// Puts one in front of `app`, whose clients then go through it. A `Local` Service gets instance
    /// targets, and any other IP targets. Returns once it serves.
    pub async fn start(aws: &Arc<Aws>, namespace: &Namespace, app: &mut App) -> Result<Self> {
        let controller = Controller::new(namespace, &app.name).await?;
        let arn = aws.add_target_group(&app.name);
        let (client, kind) = (&controller.client, controller.target_type());
        bindings::bind(client, namespace.name(), &app.name, &arn, kind).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        app.service = listener.local_addr()?;
        let expected = if kind == "ip" { app.replicas } else { 1 };

        let (targets, mut tasks) = (Targets::default(), JoinSet::new());
        tasks.spawn(forward(listener, targets.clone()));
        tasks.spawn(reconcile(controller, targets.clone(), aws.clone(), arn));
        let balancer = Self {
            targets,
            _tasks: tasks,
        };
        wait::until(
            &format!("the targets of {} to be healthy", app.name),
            async || Ok(balancer.count("healthy") == expected),
        )
        .await?;
        Ok(balancer)
    }

    /// How many targets are in this state.
    pub fn count(&self, state: &str) -> usize {
        let targets = lock(&self.targets);
        targets.values().filter(|it| it.state() == state).count()
    }

    pub fn has(&self, id: &str) -> bool {
        lock(&self.targets).contains_key(id)
    }
}

async fn reconcile(
    controller: Controller,
    targets: Targets,
    aws: Arc<Aws>,
    arn: String,
) -> Result<()> {
    loop {
        // As with the real controller, the targets stay as they are while the cluster cannot be read.
        if let Ok(mut wanted) = controller.wanted().await {
            let mut targets = lock(&targets);
            for (id, target) in targets.iter_mut() {
                match wanted.contains_key(id) {
                    true if target.state() != "draining" => drop(wanted.remove(id)),
                    true => {}
                    false => target.deregister(),
                }
            }
            targets.extend(
                wanted
                    .into_iter()
                    .map(|(id, it)| (id, Target::register(it))),
            );
        }
        lock(&targets).retain(|id, target| {
            let state = target.state();
            aws.set_target(&arn, id, target.address.port(), state);
            state != "unused"
        });
        tokio::time::sleep(RECONCILE).await;
    }
}

async fn forward(listener: TcpListener, targets: Targets) -> Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        // With nowhere to go, the connection is closed.
        if let Some(address) = choose(&targets) {
            tokio::spawn(async move {
                let mut target = TcpStream::connect(address).await?;
                tokio::io::copy_bidirectional(&mut client, &mut target).await
            });
        }
    }
}

/// With no healthy target, AWS's load balancers try the unhealthy ones.
fn choose(targets: &Targets) -> Option<SocketAddr> {
    let targets = lock(targets);
    let any = |is_so: fn(&&Target) -> bool| {
        fastrand::choice(Vec::from_iter(targets.values().filter(is_so))).map(|it| it.address)
    };
    any(|it| it.gets_requests()).or_else(|| any(|it| it.state() == "unhealthy"))
}
