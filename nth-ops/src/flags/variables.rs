//! Precedence: flag, variable, deprecated name, default.

use super::{
    incumbent::{self, MODE_SWITCH, Mode},
    setting::{self, Effect, Given, Setting, Values, label},
    values::{Origin, trim},
};
use std::ffi::OsString;

/// Leaves in `values` the winning value of each declared setting that was given. Returns the
/// warnings.
pub(super) fn resolve(
    settings: &[Setting],
    mode: Option<Mode>,
    values: &mut Values,
    environment: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<String>, String> {
    let read = |setting: &Setting, variable: &str| {
        let raw = environment(variable).unwrap_or_default().into_string();
        let raw = raw.map_err(|_| format!("{variable} is not valid UTF-8"))?;
        let is_set = !trim(&raw).is_empty();
        is_set
            .then(|| setting.read(&raw, Origin::Variable))
            .transpose()
    };
    let mut warnings = Vec::new();
    // Declared settings come first, so a successor is settled before its deprecated name.
    for setting in settings {
        let variable = read(setting, &incumbent::variable(&setting.name))?;
        if let Some(given) = values.remove(&setting.name).or(variable) {
            warnings.extend(apply(given, mode, values));
        }
    }
    // An empty flag has overridden its variable by now, and means "unset" too.
    values.retain(|_, given| !given.value.is_empty());

    // In a pod, the host name is the pod's name unless the pod is on the host's network.
    if values.contains_key("kubernetes-service-host")
        && let Some(setting) = setting::find(settings, "pod-name")
        && setting.effect == Effect::Declared
        && !values.contains_key(&setting.name)
        && let Some(given) = read(setting, "HOSTNAME")?
    {
        values.insert(setting.name.clone(), given);
    }
    Ok(warnings)
}

/// Keeps a value, passes it on to its successor, or drops it. Returns the warning.
fn apply(given: Given, mode: Option<Mode>, values: &mut Values) -> Option<String> {
    let name = label(&given.setting.name, given.origin);
    match given.setting.effect {
        Effect::Declared => {
            values.insert(given.setting.name.clone(), given);
            None
        }
        Effect::StandsFor(successor) => Some(match values.get(successor) {
            Some(winner) => {
                let winner = label(successor, winner.origin);
                format!("{name} is deprecated, and has no effect because {winner} is set")
            }
            None => {
                let instead = label(successor, given.origin);
                values.insert(successor.to_owned(), given);
                format!("{name} is deprecated: use {instead}")
            }
        }),
        Effect::None(reason) => {
            let names_this_mode = given.setting.name == MODE_SWITCH
                && (given.value == "true") == (mode == Some(Mode::Queue));
            (!names_this_mode).then(|| format!("{name} has no effect: {reason}"))
        }
    }
}
