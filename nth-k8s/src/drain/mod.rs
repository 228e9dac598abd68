//! Moves pods off a node: a pure planner, and an executor that carries its plan out.

mod arrivals;
mod budget_queue;
mod departures;
mod drainer;
mod draining;
pub(crate) mod eviction;
mod executor;
pub(crate) mod held_pods;
pub(crate) mod hold;
pub(crate) mod holdups;
mod line;
mod load_balancers;
mod namespaces;
pub(crate) mod neighbours;
mod notices;
mod overdue;
pub(crate) mod owner;
pub(crate) mod planner;
mod pod_watches;
pub(crate) mod release;
mod request;
mod room;
mod settings;
#[cfg(test)]
mod simulation;
mod surroundings;
pub(crate) mod volumes;
mod withdrawal;
pub(crate) mod workload;
pub(crate) mod workload_watch;

pub(crate) use drainer::Drainer;
pub(crate) use executor::Drain;
pub(crate) use load_balancers::LoadBalancers;
pub(crate) use notices::notify_pods;
pub(crate) use overdue::until;
pub use room::PlaceholderSettings;
pub(crate) use room::Reservations;
pub use settings::DrainSettings;
