//! Whether a move can satisfy the budget that refuses an eviction.

use crate::{
    Cluster, Error,
    api::{ListCall, Priority},
};
use serde_json::Value;

/// Whether the budget will allow the eviction once one more pod is Ready.
pub(super) async fn opens_for_replacement(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<bool, Error> {
    let path = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
    let list =
        ListCall::new("list poddisruptionbudgets", path).fields(&format!("metadata.name={name}"));
    let budgets = cluster.list::<Value>(&list, Priority::Mark).await?;
    Ok(budgets.items.iter().any(|budget| opens(budget)))
}

fn opens(budget: &Value) -> bool {
    let (spec, status) = (&budget["spec"], &budget["status"]);
    // These mean "never evict" at any scale, though an extra pod would make the numbers add up.
    let forbids_all = spec["maxUnavailable"] == 0
        || spec["maxUnavailable"] == "0%"
        || spec["minAvailable"] == "100%";
    !forbids_all && status["currentHealthy"].as_i64() >= status["desiredHealthy"].as_i64()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_replacement_opens_a_budget_that_is_just_met_unless_it_forbids_every_eviction() {
        for (spec, healthy, expected) in [
            (json!({"minAvailable": 2}), 2, true),
            (json!({"minAvailable": "90%"}), 2, true),
            (json!({"minAvailable": 2}), 1, false),
            (json!({"minAvailable": "100%"}), 2, false),
            (json!({"maxUnavailable": 0}), 2, false),
            (json!({"maxUnavailable": "0%"}), 2, false),
        ] {
            let budget =
                json!({"spec": spec, "status": {"currentHealthy": healthy, "desiredHealthy": 2}});
            assert_eq!(super::opens(&budget), expected, "{budget}");
        }
    }
}
