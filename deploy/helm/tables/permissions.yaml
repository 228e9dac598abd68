# The ClusterRole. A rule is granted if all its conditions hold. A condition is `watch`
# (rbac.watch), or a variable of the container that is on (`NAME`) or off (`!NAME`).
rules:
  - {group: "", resource: nodes, verbs: [get, list, patch]}
  - {group: "", resource: nodes, verbs: [watch], when: [watch, ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: "", resource: pods, verbs: [list]}
  - {group: "", resource: pods, verbs: [watch], when: [watch, ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: "", resource: pods, verbs: [watch], when: [watch, "!ENABLE_SQS_TERMINATION_DRAINING", "!CORDON_ONLY"]}
  - {group: "", resource: pods/eviction, verbs: [create], when: ["!CORDON_ONLY"]}
  - {group: policy, resource: poddisruptionbudgets, verbs: [list, watch], when: [watch, "!CORDON_ONLY"]}
  - {group: "", resource: events, verbs: [create], when: [EMIT_KUBERNETES_EVENTS]}
