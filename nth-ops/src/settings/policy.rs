use crate::flags::duration;
use nth_core::{Action, Kind, Policy};
use std::{collections::BTreeMap, str::FromStr, time::Duration};

const KINDS: [(&str, Kind); 7] = [
    ("spot", Kind::Spot),
    ("rebalance", Kind::Rebalance),
    ("maintenance", Kind::Maintenance),
    ("scale-in", Kind::ScaleIn),
    ("state-change", Kind::StateChange),
    ("capacity-reservation", Kind::CapacityReservation),
    ("impaired", Kind::Impaired),
];
/// A prepared node costs money, so it is never prepared for good.
const PREPARED_FOR: Duration = Duration::from_secs(30 * 60);
const ACTIONS: [(&str, Action); 6] = [
    ("ignore", Action::Ignore),
    ("notify", Action::Notify),
    ("taint", Action::Taint),
    ("prepare", Action::Prepare),
    ("cordon", Action::Cordon),
    ("drain", Action::Drain),
];

/// What is done about each kind of event, and when.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Policy")]
#[non_exhaustive]
pub struct PolicyFlags {
    /// The action for each kind of event, as `rebalance=cordon,maintenance=drain`. Kinds: `spot`,
    /// `rebalance`, `maintenance`, `scale-in`, `state-change`, `capacity-reservation`, `impaired`.
    /// Actions: `ignore`, `notify`, `taint`, `cordon`, `drain` and, for `rebalance`, `prepare`. It
    /// beats the switches for single kinds, and `--cordon-only` caps it.
    #[arg(long, value_name = "PAIRS")]
    pub event_actions: Option<EventActions>,
    /// Act on maintenance this long before its window opens. Unset, as soon as it is announced.
    #[arg(long, value_parser = duration)]
    pub maintenance_lead_time: Option<Duration>,
    /// Undo the marks of a rebalance recommendation when no interruption has followed for this
    /// long. Unset, they stay, but for 30 minutes with `rebalance=prepare`.
    #[arg(long, value_parser = lifetime)]
    pub rebalance_ttl: Option<Duration>,
    /// Start no drain without a deadline while more pods than this have nowhere to go. Unset,
    /// there is no limit.
    #[arg(long)]
    pub max_unschedulable_pods: Option<usize>,
}

impl PolicyFlags {
    /// Whether `--event-actions` asks for anything to be done about this kind.
    pub fn acts_on(&self, kind: Kind) -> bool {
        let mut named = self.event_actions.iter().flat_map(|actions| &actions.0);
        named.any(|(&named, &action)| named == kind && action != Action::Ignore)
    }

    pub(super) fn prepares(&self) -> bool {
        let mut named = self.event_actions.iter().flat_map(|it| it.0.values());
        named.any(|action| *action == Action::Prepare)
    }

    pub(super) fn ttl(&self) -> Option<Duration> {
        (self.rebalance_ttl).or(self.prepares().then_some(PREPARED_FOR))
    }

    pub(super) fn apply(&self, policy: &mut Policy) {
        if let Some(actions) = &self.event_actions {
            policy.actions.extend(&actions.0);
        }
        policy.maintenance_lead_time = self.maintenance_lead_time;
        policy.rebalance_ttl = self.ttl();
    }
}

/// Zero would undo a mark as it is made, where the writer more likely meant "never".
fn lifetime(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|length| !length.is_zero())
        .ok_or_else(|| "expected more than zero; leave it unset to keep the marks".into())
}

/// Actions by kind of event, read from `kind=action,kind=action`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventActions(BTreeMap<Kind, Action>);

impl FromStr for EventActions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut actions = BTreeMap::new();
        for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (name, action) = pair
                .split_once('=')
                .ok_or("expected kind=action pairs with commas between them")?;
            let (kind, action) = (one_of(&KINDS, name)?, one_of(&ACTIONS, action)?);
            if action == Action::Prepare && kind != Kind::Rebalance {
                return Err("prepare is an action for rebalance alone".into());
            }
            if *actions.entry(kind).or_insert(action) != action {
                return Err(format!("{} has two actions", name.trim()));
            }
        }
        Ok(Self(actions))
    }
}

/// Value parser for a kind, by its name here or in logs.
pub(crate) fn kind(text: &str) -> Result<Kind, String> {
    let mut kinds = KINDS.iter().map(|(_, kind)| *kind);
    let logged = kinds.find(|kind| kind.as_str().eq_ignore_ascii_case(text.trim()));
    logged.map_or_else(|| one_of(&KINDS, text), Ok)
}

fn one_of<T: Copy>(choices: &[(&str, T)], text: &str) -> Result<T, String> {
    let name = text.trim().to_ascii_lowercase().replace('_', "-");
    let found = choices.iter().find(|(choice, _)| *choice == name);
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("{name:.40} is not one of {}", names.join(", "))
    })
}
