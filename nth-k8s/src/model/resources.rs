//! Adds up a pod's requests as the scheduler does.

use serde::Deserialize;
use std::collections::BTreeMap;

/// In thousandths, by resource.
pub(crate) type Amounts = BTreeMap<String, u128>;
type Quantities = BTreeMap<String, String>;

/// The fields of a pod's `spec` that say how much room it takes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodResources {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    resources: Resources,
    overhead: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: String,
    resources: Resources,
    restart_policy: String,
    ports: Vec<HostPort>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Quantities,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HostPort {
    host_port: u16,
    protocol: String,
}

impl PodResources {
    pub fn requests(&self) -> Amounts {
        let requests = |container: &Container| amounts(&container.resources.requests);
        // An init container runs beside the sidecars that were started before it, and nothing else.
        let (mut running, mut peak) = (Amounts::new(), Amounts::new());
        for container in &self.init_containers {
            let together = merged(running.clone(), requests(container), u128::saturating_add);
            if container.restart_policy == "Always" {
                running = together.clone();
            }
            peak = merged(peak, together, u128::max);
        }
        for container in &self.containers {
            running = merged(running, requests(container), u128::saturating_add);
        }
        let mut total = merged(running, peak, u128::max);
        total.extend(amounts(&self.resources.requests));
        merged(total, amounts(&self.overhead), u128::saturating_add)
    }

    /// Whether it runs nothing but Kubernetes' `pause` program, as pods for overprovisioning do.
    pub fn only_pauses(&self) -> bool {
        let pauses = |container: &Container| {
            let name = container.image.rsplit('/').next().unwrap_or_default();
            let name = name.split([':', '@']).next().unwrap_or_default();
            ["pause", "pause-amd64", "pause-arm64"].contains(&name)
        };
        self.containers.iter().all(pauses)
    }

    pub fn host_ports(&self) -> Vec<HostPort> {
        let containers = self.init_containers.iter().chain(&self.containers);
        let ports = containers.flat_map(|container| &container.ports);
        ports.filter(|port| port.host_port != 0).cloned().collect()
    }
}

fn merged(mut all: Amounts, more: Amounts, merge: fn(u128, u128) -> u128) -> Amounts {
    for (name, amount) in more {
        let entry = all.entry(name).or_default();
        *entry = merge(*entry, amount);
    }
    all
}

pub(crate) fn amounts(quantities: &Quantities) -> Amounts {
    (quantities.iter())
        .filter_map(|(name, quantity)| Some((name.clone(), thousandths(quantity)?)))
        .collect()
}

/// Reads a quantity as the API server stores one, rounded up.
fn thousandths(quantity: &str) -> Option<u128> {
    let quantity = quantity.trim_start_matches('+');
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let (number, suffix) =
        quantity.split_at(quantity.find(|c| !is_digit(c)).unwrap_or(quantity.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let step = |prefixes: &[&str]| prefixes.iter().position(|it| *it == suffix);
    let (twos, tens) = if let Some(step) = step(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (step + 1), 0)
    } else if let Some(step) = step(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * step as i64 - 9)
    } else {
        (
            0,
            suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        )
    };
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scaled = digits.checked_mul(1 << twos)?;
    let tens = tens + 3 - i64::try_from(fraction.len()).ok()?;
    let power = 10u128.checked_pow(tens.unsigned_abs().try_into().ok()?)?;
    match tens {
        0.. => scaled.checked_mul(power),
        _ => Some(scaled.div_ceil(power)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn every_form_of_quantity_is_read() {
        let cases = [
            ("250m", Some(250)),
            ("2", Some(2000)),
            ("1.5", Some(1500)),
            ("100n", Some(1)),
            ("1Ki", Some(1_024_000)),
            ("1.5Gi", Some(1_610_612_736_000)),
            ("2M", Some(2_000_000_000)),
            ("1E", Some(10u128.pow(21))),
            ("12e2", Some(1_200_000)),
            ("1e999", None),
            ("lots", None),
        ];
        for (quantity, expected) in cases {
            assert_eq!(thousandths(quantity), expected, "{quantity}");
        }
    }

    #[test]
    fn sidecars_add_up_and_init_containers_count_at_their_peak() {
        let asks = |requests: Value| json!({"resources": {"requests": requests}});
        let mut sidecar = asks(json!({"cpu": "100m", "memory": "1"}));
        sidecar["restartPolicy"] = json!("Always");
        let mut spec = json!({
            "initContainers": [sidecar, asks(json!({"cpu": "2", "memory": "1"}))],
            "containers": [
                asks(json!({"cpu": "500m", "memory": "4"})),
                asks(json!({"memory": "5", "nvidia.com/gpu": "1"})),
            ],
            "overhead": {"cpu": "10m"},
        });
        let requests = |spec: &Value| PodResources::deserialize(spec).unwrap().requests();
        let all = json!({"cpu": 2110, "memory": 10_000, "nvidia.com/gpu": 1000});
        assert_eq!(json!(requests(&spec)), all);

        spec["resources"] = json!({"requests": {"cpu": "3"}});
        assert_eq!(requests(&spec)["cpu"], 3010);
    }
}
