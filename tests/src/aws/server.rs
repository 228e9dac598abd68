//! Takes requests, applies faults and the policy, and hands them to their service.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::response::Response;
use axum::serve::ListenerExt;
use axum::{Router, extract};
use http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;

use super::wire::{Form, Refusal, Service};
use super::{Call, Fault, Shared, State, autoscaling, ec2, load_balancing, sqs};

const EC2_VERSION: &str = "2016-11-15";
const LOAD_BALANCING_VERSION: &str = "2015-12-01";

pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let stopped = shared.stopped.clone().cancelled_owned();
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = Router::new().fallback(handle).with_state(shared);
    let _ = axum::serve(listener, router)
        .with_graceful_shutdown(stopped)
        .await;
}

async fn handle(
    extract::State(shared): extract::State<Arc<Shared>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let answer = respond(&shared, &headers, &body);
    let answer = shared.stopped.run_until_cancelled(answer).await;
    answer.flatten().unwrap_or_else(cut_connection)
}

async fn respond(shared: &Shared, headers: &HeaderMap, body: &str) -> Option<Response> {
    let form = Form::parse(body);
    let (service, operation) = route(headers, &form);
    let permission = operation.strip_suffix("Batch").unwrap_or(operation);
    let action = format!("{}:{permission}", service.prefix());
    let index = {
        let calls = &mut shared.state().calls;
        calls.push(Call {
            at: Instant::now(),
            action: action.clone(),
            operation: operation.into(),
            body: body.into(),
            error: None,
        });
        calls.len() - 1
    };
    let record = |error| shared.state().calls[index].error = Some(error);
    let allowed = shared.state().policy.allows(&action);

    // A fault also reaches a long poll that is already waiting.
    let result = tokio::select! {
        biased;
        fault = when(shared, |state| state.fault(&action)) => match fault {
            Fault::Throttle => Err(service.throttled()),
            Fault::ServerError => Err(Refusal::new("InternalError", "An internal error occurred")
                .status(StatusCode::INTERNAL_SERVER_ERROR)),
            Fault::Hang => {
                record("Hang");
                when(shared, |state| (state.fault(&action) != Some(fault)).then_some(())).await;
                return None;
            }
            Fault::Down => {
                record("Down");
                return None;
            }
        },
        result = async {
            match service {
                _ if !allowed => Err(service.denied()),
                _ if form.get("NextToken").is_some() && shared.state().throttles_page() => Err(service.throttled()),
                Service::Sqs => sqs::call(shared, operation, body).await,
                Service::Ec2 => ec2::call(&mut shared.state(), operation, &form),
                Service::AutoScaling => autoscaling::call(&mut shared.state(), operation, &form),
                Service::LoadBalancing => load_balancing::call(&mut shared.state().target_groups, operation, &form),
            }
        } => result,
    };
    Some(match result {
        Ok(content) => service.answer(operation, content),
        Err(refusal) => {
            record(refusal.code);
            service.refuse(&refusal)
        }
    })
}

fn route<'a>(headers: &'a HeaderMap, form: &'a Form) -> (Service, &'a str) {
    let target = headers.get("x-amz-target");
    let sqs = target.and_then(|target| target.to_str().ok()?.strip_prefix("AmazonSQS."));
    let action = form.get("Action").unwrap_or_default();
    match (sqs, form.get("Version")) {
        (Some(operation), _) => (Service::Sqs, operation),
        (None, Some(EC2_VERSION)) => (Service::Ec2, action),
        (None, Some(LOAD_BALANCING_VERSION)) => (Service::LoadBalancing, action),
        (None, _) => (Service::AutoScaling, action),
    }
}

impl State {
    fn throttles_page(&mut self) -> bool {
        let left = self.pages_to_throttle.checked_sub(1);
        self.pages_to_throttle = left.unwrap_or_default();
        left.is_some()
    }

    fn fault(&self, action: &str) -> Option<Fault> {
        let service = action.split(':').next()?;
        self.faults
            .get(action)
            .or(self.faults.get(service))
            .copied()
    }
}

/// Waits until `check`, which is run whenever the faults change, has a value.
async fn when<T>(shared: &Shared, check: impl Fn(&State) -> Option<T>) -> T {
    loop {
        let changed = shared.faults_changed.notified();
        if let Some(value) = check(&shared.state()) {
            return value;
        }
        changed.await;
    }
}

/// A body that fails makes the server drop the connection.
fn cut_connection() -> Response {
    let failure = Err::<Vec<u8>, _>(io::Error::from(io::ErrorKind::ConnectionReset));
    Response::new(Body::from_stream(futures::stream::iter([failure])))
}
