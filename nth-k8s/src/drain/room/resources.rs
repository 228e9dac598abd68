//! Adds up a pod's requests as the scheduler does.

use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// In thousandths, by resource.
type Amounts = BTreeMap<String, u128>;

/// The `resources` of one container that takes as much room as the pod with this `spec`.
pub(super) fn of_pod(spec: &Value) -> Value {
    let requests = |owner: &Value| amounts(&owner["resources"]["requests"]);
    let list = |key: &str| spec[key].as_array().into_iter().flatten();
    // An init container runs beside the sidecars that were started before it, and nothing else.
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in list("initContainers") {
        let together = merged(running.clone(), requests(container), u128::saturating_add);
        if container["restartPolicy"] == "Always" {
            running = together.clone();
        }
        peak = merged(peak, together, u128::max);
    }
    for container in list("containers") {
        running = merged(running, requests(container), u128::saturating_add);
    }
    let mut total = merged(running, peak, u128::max);
    total.extend(requests(spec));
    let total = merged(total, amounts(&spec["overhead"]), u128::saturating_add);

    let quantities: Map<_, _> = (total.into_iter())
        .map(|(name, amount)| (name, json!(format!("{amount}m"))))
        .collect();
    // Devices need a limit, and a LimitRange's default one may be less than the request.
    json!({ "requests": quantities, "limits": quantities })
}

fn merged(mut all: Amounts, more: Amounts, merge: fn(u128, u128) -> u128) -> Amounts {
    for (name, amount) in more {
        let entry = all.entry(name).or_default();
        *entry = merge(*entry, amount);
    }
    all
}

fn amounts(quantities: &Value) -> Amounts {
    (quantities.as_object().into_iter().flatten())
        .filter_map(|(name, quantity)| Some((name.clone(), thousandths(quantity.as_str()?)?)))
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
        let all = json!({"cpu": "2110m", "memory": "10000m", "nvidia.com/gpu": "1000m"});
        assert_eq!(of_pod(&spec), json!({"requests": all, "limits": all}));

        spec["resources"] = json!({"requests": {"cpu": "3"}});
        assert_eq!(of_pod(&spec)["requests"]["cpu"], "3010m");
    }
}
