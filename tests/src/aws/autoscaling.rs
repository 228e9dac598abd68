//! Lifecycle actions, and the Auto Scaling calls.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::wire::{Form, Refusal, element, text};
use super::{GROUP, LAUNCH_HOOK, State, TERMINATE_HOOK, random_uuid};

const PAGE_LIMIT: usize = 50;

/// One instance's wait on one hook.
#[derive(Clone, Debug)]
pub struct LifecycleAction {
    /// The instance.
    pub instance_id: String,
    /// Its Auto Scaling group.
    pub group: String,
    /// The hook's name.
    pub hook: String,
    /// The action's token.
    pub token: String,
    /// Whether the hook is a launch hook.
    pub launching: bool,
    /// `EC2`, `AutoScalingGroup` or `WarmPool`.
    pub origin: &'static str,
    /// As `origin`.
    pub destination: &'static str,
    /// The hook's heartbeat timeout. Unlike on AWS, it can be below 30 seconds.
    pub timeout: Duration,
}

impl LifecycleAction {
    /// An action on the default terminate hook, which waits for an hour.
    pub fn terminate(instance_id: &str) -> Self {
        Self {
            instance_id: instance_id.into(),
            group: GROUP.into(),
            hook: TERMINATE_HOOK.into(),
            token: random_uuid(),
            launching: false,
            origin: "AutoScalingGroup",
            destination: "EC2",
            timeout: Duration::from_secs(3600),
        }
    }

    /// An action on the default launch hook, which waits for an hour.
    pub fn launch(instance_id: &str) -> Self {
        Self {
            hook: LAUNCH_HOOK.into(),
            launching: true,
            origin: "EC2",
            destination: "AutoScalingGroup",
            ..Self::terminate(instance_id)
        }
    }

    /// The same, as part of an instance refresh that replaces the root volume.
    #[must_use]
    pub fn replacing_root_volume(self) -> Self {
        Self {
            origin: "AutoScalingGroup",
            destination: "AutoScalingGroup",
            ..self
        }
    }

    pub(super) fn replaces_root_volume(&self) -> bool {
        self.origin == self.destination
    }

    pub(super) fn transition(&self) -> &'static str {
        if self.launching {
            "autoscaling:EC2_INSTANCE_LAUNCHING"
        } else {
            "autoscaling:EC2_INSTANCE_TERMINATING"
        }
    }
}

/// A successful `CompleteLifecycleAction`.
#[derive(Clone, Debug)]
pub struct Completion {
    /// When it arrived.
    pub at: Instant,
    /// The instance.
    pub instance_id: String,
    /// The hook's name.
    pub hook: String,
    /// `CONTINUE` or `ABANDON`.
    pub result: String,
}

/// What has happened to an action.
#[derive(Clone, Debug, Default)]
pub struct ActionStatus {
    /// When each heartbeat arrived.
    pub heartbeats: Vec<Instant>,
    /// Its completion.
    pub completed: Option<Completion>,
    /// Whether its hook timed out first.
    pub expired: bool,
}

struct Opened {
    action: LifecycleAction,
    expires: Instant,
    status: ActionStatus,
    deleted: Option<Deleted>,
}

#[derive(Clone, Copy, PartialEq)]
enum Deleted {
    Hook,
    Group,
}

impl Opened {
    fn is_waiting(&self) -> bool {
        self.status.completed.is_none() && Instant::now() < self.expires
    }
}

/// Every action that was opened, oldest first.
#[derive(Default)]
pub(super) struct Actions(Vec<Opened>);

impl Actions {
    pub fn open(&mut self, action: LifecycleAction) {
        self.0.push(Opened {
            expires: Instant::now() + action.timeout,
            status: ActionStatus::default(),
            deleted: None,
            action,
        });
    }

    pub fn expire(&mut self, action: &LifecycleAction) {
        if let Some(opened) = self.find(action) {
            opened.expires = Instant::now();
        }
    }

    pub fn delete(&mut self, group: &str, hook: Option<&str>) {
        for opened in &mut self.0 {
            if opened.action.group == group && hook.is_none_or(|hook| hook == opened.action.hook) {
                opened.expires = Instant::now();
                opened.deleted = Some(hook.map_or(Deleted::Group, |_| Deleted::Hook));
            }
        }
    }

    /// AWS does not document these messages. They are the ones that its users report.
    fn check_exists(&self, group: &str, hook: Option<&str>) -> Result<(), Refusal> {
        for Opened {
            action, deleted, ..
        } in self.0.iter().filter(|it| it.action.group == group)
        {
            match deleted {
                Some(Deleted::Group) => return Err(invalid(format!("Group {group} not found"))),
                Some(Deleted::Hook) if hook == Some(&action.hook) => {
                    let hook = &action.hook;
                    return Err(invalid(format!(
                        "No Lifecycle Hook found with name '{hook}' for group '{group}'"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn status(&mut self, action: &LifecycleAction) -> Option<ActionStatus> {
        self.find(action).map(|opened| ActionStatus {
            expired: opened.status.completed.is_none() && !opened.is_waiting(),
            ..opened.status.clone()
        })
    }

    pub fn completions(&self) -> Vec<Completion> {
        let all = self.0.iter();
        let mut done: Vec<_> = all.filter_map(|one| one.status.completed.clone()).collect();
        done.sort_by_key(|completion| completion.at);
        done
    }

    fn find(&mut self, action: &LifecycleAction) -> Option<&mut Opened> {
        (self.0.iter_mut()).find(|opened| opened.action.token == action.token)
    }

    /// The waiting action that a request names.
    fn waiting(&mut self, form: &Form) -> Result<&mut Opened, Refusal> {
        let group = form.required("AutoScalingGroupName")?;
        let hook = form.required("LifecycleHookName")?;
        self.check_exists(group, Some(hook))?;
        let (token, instance) = (form.get("LifecycleActionToken"), form.get("InstanceId"));
        let name = token.map_or_else(|| form.required("InstanceId"), Ok)?;
        let found = self.0.iter_mut().find(|opened| {
            let action = &opened.action;
            token.is_none_or(|token| token == action.token)
                && instance.is_none_or(|instance| instance == action.instance_id)
                && (group, hook) == (&action.group, &action.hook)
                && opened.is_waiting()
        });
        found.ok_or_else(|| invalid(format!("No active Lifecycle Action found with {name}")))
    }

    fn lifecycle_state(&self, instance_id: &str) -> &'static str {
        let own = || (self.0.iter()).filter(|opened| opened.action.instance_id == instance_id);
        let Some(opened) = own()
            .rfind(|opened| opened.is_waiting())
            .or(own().next_back())
        else {
            return "InService";
        };
        let action = &opened.action;
        match (action.destination, action.launching, opened.is_waiting()) {
            ("WarmPool", _, true) => "Warmed:Pending:Wait",
            ("WarmPool", _, false) => "Warmed:Stopped",
            (_, true, true) => "Pending:Wait",
            (_, true, false) => "InService",
            ("AutoScalingGroup", false, true) => "ReplacingRootVolume:Wait",
            ("AutoScalingGroup", false, false) => "ReplacingRootVolume:Proceed",
            (_, false, true) if action.origin == "WarmPool" => "Warmed:Terminating:Wait",
            (_, false, true) => "Terminating:Wait",
            (_, false, false) => "Terminating:Proceed",
        }
    }
}

pub(super) fn call(state: &mut State, operation: &str, form: &Form) -> Result<String, Refusal> {
    let at = Instant::now();
    match operation {
        "DescribeAutoScalingInstances" => return describe_instances(state, form),
        "DescribeAutoScalingGroups" => return super::load_balancing::describe_groups(state, form),
        "DescribeLifecycleHooks" => return describe_hooks(&state.actions, form),
        "RecordLifecycleActionHeartbeat" => {
            let opened = state.actions.waiting(form)?;
            opened.status.heartbeats.push(at);
            opened.expires = at + opened.action.timeout;
        }
        "CompleteLifecycleAction" => {
            let result = form.required("LifecycleActionResult")?;
            if !matches!(result, "CONTINUE" | "ABANDON") {
                return Err(invalid(format!("{result} is not a result")));
            }
            let opened = state.actions.waiting(form)?;
            opened.status.completed = Some(Completion {
                at,
                instance_id: opened.action.instance_id.clone(),
                hook: opened.action.hook.clone(),
                result: result.into(),
            });
        }
        _ => return Err(Refusal::not_emulated(operation)),
    }
    Ok(String::new())
}

fn describe_instances(state: &State, form: &Form) -> Result<String, Refusal> {
    let ids = form.list("InstanceIds.member");
    let size = form.number("MaxRecords")?.unwrap_or(PAGE_LIMIT);
    if ids.len() > PAGE_LIMIT || !(1..=PAGE_LIMIT).contains(&size) {
        return Err(invalid(format!("At most {PAGE_LIMIT} ids or records")));
    }
    let found: Vec<_> = (state.instances.values())
        .filter(|instance| ids.is_empty() || ids.contains(&instance.id.as_str()))
        .filter_map(|instance| Some((instance, instance.group()?)))
        .collect();
    let size = size.min(state.page_size.unwrap_or(size));
    let (page, next) = form.page(&found, size, "NextToken")?;
    let members = page.iter().map(|(instance, group)| {
        let lifecycle_state = (instance.lifecycle_state.as_deref())
            .unwrap_or_else(|| state.actions.lifecycle_state(&instance.id));
        let fields = [
            text("InstanceId", &instance.id),
            text("AutoScalingGroupName", group),
            text("AvailabilityZone", &instance.zone),
            text("InstanceType", "m5.large"),
            text("LifecycleState", lifecycle_state),
            text("HealthStatus", "HEALTHY"),
            text("ProtectedFromScaleIn", false),
        ];
        element("member", fields.concat())
    });
    Ok(element("AutoScalingInstances", members.collect::<String>()) + &next)
}

/// A group's hooks are those that its actions have named.
fn describe_hooks(actions: &Actions, form: &Form) -> Result<String, Refusal> {
    let group = form.required("AutoScalingGroupName")?;
    let names = form.list("LifecycleHookNames.member");
    actions.check_exists(group, None)?;
    let hooks: BTreeMap<_, _> = (actions.0.iter())
        .filter(|opened| opened.deleted.is_none())
        .map(|opened| (opened.action.hook.as_str(), &opened.action))
        .filter(|(name, action)| {
            action.group == group && (names.is_empty() || names.contains(name))
        })
        .collect();
    let members = hooks.into_iter().map(|(name, action)| {
        let timeout = action.timeout.as_secs();
        let fields = [
            text("LifecycleHookName", name),
            text("AutoScalingGroupName", group),
            text("LifecycleTransition", action.transition()),
            text("HeartbeatTimeout", timeout),
            text("GlobalTimeout", (100 * timeout).min(48 * 3600)),
            text("DefaultResult", "ABANDON"),
        ];
        element("member", fields.concat())
    });
    Ok(element("LifecycleHooks", members.collect::<String>()))
}

fn invalid(message: String) -> Refusal {
    Refusal::new("ValidationError", message)
}
