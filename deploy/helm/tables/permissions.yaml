# The ClusterRole. A rule is granted if all its conditions hold. A condition is `watch`, `incumbent`
# or `notifyPods` (in rbac), or a variable of the container that is on (`NAME`), is off (`!NAME`) or
# has one of some values (`NAME=a|b`). DRAIN_STRATEGY also has those of rbac.extraStrategies, and
# ON_DEADLINE is also `delete` if ALLOW_DELETE_NAMESPACES is set.
rules:
  - {group: "", resource: nodes, verbs: [get, list, patch]}
  - {group: "", resource: nodes, verbs: [watch], when: [watch, ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: "", resource: pods, verbs: [list]}
  - {group: "", resource: pods, verbs: [watch], when: [watch, ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: "", resource: pods, verbs: [watch], when: [watch, "!ENABLE_SQS_TERMINATION_DRAINING", "!CORDON_ONLY"]}
  - {group: "", resource: pods/eviction, verbs: [create], when: ["!CORDON_ONLY"]}
  - {group: policy, resource: poddisruptionbudgets, verbs: [list, watch], when: [watch, "!CORDON_ONLY"]}
  - {group: "", resource: namespaces, verbs: [list], when: ["!CORDON_ONLY"]}
  - {group: "", resource: pods, verbs: [patch], when: [notifyPods]}
  - {group: "", resource: events, verbs: [create], when: [EMIT_KUBERNETES_EVENTS]}
  - {group: apps, resource: deployments, verbs: [get], when: ["!CORDON_ONLY"]}
  - {group: apps, resource: replicasets, verbs: [get], when: ["!CORDON_ONLY"]}
  - {group: apps, resource: statefulsets, verbs: [get], when: ["!CORDON_ONLY"]}
  - {group: "", resource: pods, verbs: [patch], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY"]}
  - {group: "", resource: services, verbs: [list], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY"]}
  - {group: policy, resource: poddisruptionbudgets, verbs: [list], when: ["DRAIN_STRATEGY=paced|replace-first", "!CORDON_ONLY"]}
  - {group: networking.k8s.io, resource: networkpolicies, verbs: [list], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY"]}
  - {group: "", resource: persistentvolumeclaims, verbs: [get], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY"]}
  - {group: apps, resource: daemonsets, verbs: [list], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY"]}
  - {group: apps, resource: replicasets, verbs: [list], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY"]}
  - {group: "", resource: replicationcontrollers, verbs: [list], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY"]}
  - {group: "", resource: pods/status, verbs: [patch], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY", "!ENDPOINT_REMOVAL_DELAY=0|0s"]}
  - {group: discovery.k8s.io, resource: endpointslices, verbs: [list], when: ["DRAIN_STRATEGY=replace-first", "!CORDON_ONLY", "!ENDPOINT_REMOVAL_DELAY=0|0s"]}
  - {group: "", resource: pods, verbs: [delete], when: ["ON_DEADLINE=delete", "!CORDON_ONLY"]}
  - {group: "", resource: pods/status, verbs: [patch], when: ["ON_DEADLINE=delete", "!CORDON_ONLY"]}
  - {group: storage.k8s.io, resource: volumeattachments, verbs: [list, watch], when: [WAIT_FOR_VOLUME_DETACH, "!CORDON_ONLY"]}
  - {group: "", resource: persistentvolumeclaims, verbs: [get], when: [WAIT_FOR_VOLUME_DETACH, "!CORDON_ONLY"]}
  - {group: "", resource: persistentvolumeclaims, verbs: [get], when: [RESERVE_CAPACITY]}
  - {group: "", resource: persistentvolumes, verbs: [get], when: [RESERVE_CAPACITY]}
  - {group: apps, resource: deployments, verbs: [get], when: [RESERVE_CAPACITY]}
  - {group: apps, resource: replicasets, verbs: [get], when: [RESERVE_CAPACITY]}
  - {group: apps, resource: statefulsets, verbs: [get], when: [RESERVE_CAPACITY]}
  - {group: scheduling.k8s.io, resource: priorityclasses, verbs: [get], when: [RESERVE_CAPACITY]}
  - {group: "", resource: services, verbs: [list, watch], when: [WAIT_FOR_LOAD_BALANCERS, ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: elbv2.k8s.aws, resource: targetgroupbindings, verbs: [list, watch], when: [WAIT_FOR_LOAD_BALANCERS, ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: "", resource: nodes, verbs: [delete], when: ["ON_INSTANCE_STOPPED=delete-node", ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: storage.k8s.io, resource: volumeattachments, verbs: [list, watch], when: ["ON_INSTANCE_STOPPED=delete-node", ENABLE_SQS_TERMINATION_DRAINING]}
  - {group: "", resource: nodes, verbs: [update], when: [incumbent]}
  - {group: "", resource: pods, verbs: [get], when: [incumbent]}
  - {group: apps, resource: daemonsets, verbs: [get], when: [incumbent]}
  - {group: "", resource: events, verbs: [patch], when: [incumbent, EMIT_KUBERNETES_EVENTS]}
