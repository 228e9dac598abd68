//! Turns a notification into a request's body.

use super::notification::{Notification, Phase};
use crate::reports::harm;
use nth_template::{Fields, MAX_TEMPLATE_BYTES, Outcome, Template, TemplateError};
use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

pub(crate) enum Body {
    Standard {
        with_phase: bool,
    },
    Inline(Template),
    /// The path, and the last good template that it held.
    File(PathBuf, Mutex<Template>),
}

impl Body {
    pub fn inline(text: &str) -> Result<Self, String> {
        let template = Template::parse("message", text).map_err(|error| error.to_string())?;
        Ok(Self::Inline(template))
    }

    pub fn from_file(path: &Path) -> Result<Self, String> {
        Ok(Self::File(path.into(), Mutex::new(load(path)?)))
    }

    /// The template's output for a made-up event. `None` without a template, or if that fails.
    pub(super) fn sample(&self) -> Option<String> {
        match self {
            Self::Standard { .. } => None,
            Self::Inline(template) => template.render_sample().ok(),
            Self::File(_, template) => template.lock().ok()?.render_sample().ok(),
        }
    }

    /// It may read a file. If the template fails, the standard body is better than silence.
    pub(super) fn render(&self, notification: &Notification) -> String {
        let rendered = match self {
            Self::Standard { with_phase } => return standard(notification, *with_phase),
            Self::Inline(template) => fill(template, notification),
            Self::File(path, last_good) => {
                let mut template = last_good.lock().unwrap_or_else(PoisonError::into_inner);
                match load(path) {
                    Ok(current) => *template = current,
                    Err(error) => tracing::warn!(error, "Using the webhook's last good template"),
                }
                fill(&template, notification)
            }
        };
        rendered.unwrap_or_else(|error| {
            tracing::error!(
                event_id = notification.event.id,
                error = error.to_string(),
                "Webhook Error: the template failed, so the default body is sent"
            );
            standard(notification, true)
        })
    }
}

fn load(path: &Path) -> Result<Template, String> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| {
            file.take(MAX_TEMPLATE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() > MAX_TEMPLATE_BYTES {
        return Err(format!("{name} is longer than {MAX_TEMPLATE_BYTES} bytes"));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| format!("{name} is not UTF-8 text: save it as UTF-8"))?;
    // A file that is being rewritten is empty for a moment.
    if text.trim().is_empty() {
        return Err(format!("{name} is empty"));
    }
    Template::parse(&name, &text).map_err(|error| error.to_string())
}

fn standard(notification: &Notification, with_phase: bool) -> String {
    let event = &notification.event;
    let mut text = format!(
        "[NTH][Instance Interruption] EventID: {} - Kind: {} - Instance: {} - Node: {} - Description: {} - Start Time: {}",
        event.id,
        event.kind,
        event.instance_id,
        notification.node.name,
        event.description,
        notification
            .start_time()
            .strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC"),
    );
    let problem = notification.problem.as_deref();
    match notification.phase {
        Phase::Failed => {
            text += &format!(" - DRAIN FAILED: {}", problem.unwrap_or("it is overdue"))
        }
        Phase::Blocked => text += &format!(" - Blocked: {}", problem.unwrap_or_default()),
        _ => {}
    }
    if let Some(report) = notification
        .report
        .as_ref()
        .filter(|_| notification.tells_cost)
    {
        text += &format!(" - Outcome: {}", report.outcome);
        text.extend(harm(report).map(|harm| format!(": {harm}")));
    }
    if with_phase {
        text += " - Phase: ";
        text += notification.phase.as_str();
    }
    serde_json::json!({ "text": text }).to_string()
}

fn fill(template: &Template, notification: &Notification) -> Result<String, TemplateError> {
    let mut outcome = Outcome::default();
    outcome.problem = notification.problem.clone().unwrap_or_default();
    outcome.report = (notification.report.as_ref()).map_or(String::new(), crate::logs::json);
    template.render_with(&fields(notification), &outcome)
}

fn fields(notification: &Notification) -> Fields {
    let (event, instance) = (&notification.event, &notification.event.instance);
    let names = |pods: &[Arc<str>]| pods.iter().map(ToString::to_string).collect();
    let hook_group = event.hook.as_ref().map(|hook| &hook.group);
    Fields {
        event_id: event.id.clone(),
        kind: event.kind.to_string(),
        monitor: event.monitor.clone(),
        description: event.description.clone(),
        state: event.state.clone(),
        auto_scaling_group_name: hook_group.unwrap_or(&instance.auto_scaling_group).clone(),
        node_name: notification.node.name.clone(),
        node_labels: notification.node.labels.clone(),
        pods: names(&notification.pods),
        instance_id: event.instance_id.clone(),
        provider_id: notification.node.provider_id.clone(),
        instance_type: instance.instance_type.clone(),
        is_managed: instance.managed,
        start_time: Some(notification.start_time()),
        end_time: event.end_time,
        // aws-node-termination-handler sends its notification before it sets this.
        node_processed: false,
        in_progress: !matches!(notification.phase, Phase::Received | Phase::Cancelled),
        account_id: instance.account_id.clone(),
        instance_life_cycle: instance.life_cycle.clone(),
        public_hostname: instance.public_hostname.clone(),
        public_ip: instance.public_ip.clone(),
        local_hostname: instance.local_hostname.clone(),
        local_ip: instance.local_ip.clone(),
        availability_zone: instance.availability_zone.clone(),
        region: instance.region.clone(),
        phase: notification.phase.as_str().to_owned(),
        pods_left: names(&notification.pods_left),
        deadline: event.effective_deadline(),
    }
}
