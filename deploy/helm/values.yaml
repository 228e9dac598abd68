# A value that is named like a variable in docs/configuration.md sets that variable;
# tables/variables.yaml has the list. Left empty, it keeps the program's default.

# false: a DaemonSet that watches instance metadata. true: a Deployment that reads a queue.
enableSqsTerminationDraining: false

image:
  repository: nth
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

## Names and access

# Empty: aws-node-termination-handler, so that a release of that chart upgrades in place.
nameOverride: ""
fullnameOverride: ""
# Added to every object but the pods.
customLabels: {}
serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true
  # Allow watches on pods, disruption budgets and, in queue mode, nodes. Without them nth polls.
  watch: true
  # Also grant what aws-node-termination-handler needs, so that its pods work until an upgrade has
  # replaced them. nth uses none of it.
  incumbent: true
  # Strategies to allow besides drainStrategy, for pods and namespaces that choose one by annotation.
  extraStrategies: []
  # Let nth write the deadline and the reason on pods that have the `notify` annotation.
  notifyPods: false
  # replace-first, notifyPods and the eviction guard may patch pods, `onDeadline: delete` their status, and
  # reserveCapacity may create Jobs. Policies confine them to what nth does, and need Kubernetes 1.30.
  admissionPolicy: true

## Draining

dryRun: false
cordonOnly: false
ignoreDaemonSets: true
deleteLocalData: true
podSelector: ""
podTerminationGracePeriod: -1
nodeTerminationGracePeriod: 120
# Keep it below terminationGracePeriodSeconds.
shutdownGracePeriod: ""
taintNode: false
# NoExecute deletes pods past their PodDisruptionBudgets, whatever the strategy.
taintEffect: ""
enableOutOfServiceTaint: false
excludeFromLoadBalancers: false
kubeApiQps: ""
kubeApiBurst: ""
useApiserverCache: false

## Strategies and policy: see docs/strategies.md

# evict, paced or replace-first.
drainStrategy: ""
drainDelay: ""
drainWaitTimeout: ""
# wait or delete.
onDeadline: ""
# The namespaces in which the annotation `on-deadline: delete` is obeyed, or "*".
allowDeleteNamespaces: []
finalWindow: ""
# How long replace-first keeps the old pod out of its Services before it is evicted: 0s to 8s.
endpointRemovalDelay: ""
drainCriticalPodsLast: false
drainDaemonSetsLast: false
waitForVolumeDetach: false
volumeDetachTimeout: ""
# Such as rebalance=cordon,maintenance=drain.
eventActions: ""
maintenanceLeadTime: ""
rebalanceTTL: ""
maxUnschedulablePods: ""

## Room on a full cluster: see docs/full-cluster.md

# Create a placeholder for each pod that cannot leave yet, so that an autoscaler adds its node.
reserveCapacity: false
# A PriorityClass with a value from -10 to -1. Empty: the chart creates one.
placeholderPriorityClass: ""
placeholderTimeout: ""
# For each process and, through a ResourceQuota, for the cluster. Empty: 500.
maxPlaceholders: ""
# With rebalance=prepare, for each instance type and zone.
maxPreparedNodes: ""

## Logs, metrics, Events and webhooks

logLevel: info
logFormatVersion: 1
jsonLogging: false
enablePrometheusServer: false
prometheusServerPort: 9092
# The alerts, for the Prometheus Operator. Needs enablePrometheusServer.
prometheusRule:
  create: false
  namespace: ""
  labels: {}
# The dashboard, as a ConfigMap with the label that Grafana's sidecar looks for.
grafanaDashboard:
  create: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
# For metrics and probes. The kubelet must be able to reach it.
serverBindAddress: ""
# A read-only page for `kubectl port-forward`. Without an address it listens on 127.0.0.1.
enableStatusPage: false
statusPagePort: 9093
statusPageAddress: ""
emitKubernetesEvents: false
kubernetesEventsExtraAnnotations: ""
webhookURL: ""
# A Secret with the key `webhookurl`. It beats webhookURL.
webhookURLSecretName: ""
webhookHeaders: ""
webhookProxy: ""
webhookTemplate: ""
# A ConfigMap and its key. Together they beat webhookTemplate.
webhookTemplateConfigMapName: ""
webhookTemplateConfigMapKey: ""
# A list, or names with commas between them.
webhookPhases: ""
# event or instance.
webhookPer: ""
# Keep a report of each interruption, as a ConfigMap in a namespace that holds nothing else.
keepReports: false
reportsNamespace: ""
# False if it exists, as when another release has made it.
createReportsNamespace: true
maxReports: ""
reportRetention: ""

## The pod

# An entry replaces a variable of the same name that the chart would set.
extraEnv: []
podLabels: {}
podAnnotations: {}
podSecurityContext:
  fsGroup: 1000
  seccompProfile:
    type: RuntimeDefault
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
terminationGracePeriodSeconds: null
# Empty: requests of 10m and 32Mi for the agent, and of 100m and 96Mi for the queue processor.
resources: {}
nodeSelector: {}
affinity: {}
tolerations: []
dnsConfig: {}
# The liveness probe. The program listens on its port and path.
probes:
  httpGet:
    port: 8080
    path: /healthz
  initialDelaySeconds: 5
  periodSeconds: 5
# The timing of the readiness probe, which asks /readyz on that port. null turns it off.
readinessProbe:
  periodSeconds: 10
  timeoutSeconds: 5

## Metadata mode

enableSpotInterruptionDraining: true
enableScheduledEventDraining: true
enableASGLifecycleDraining: true
enableRebalanceMonitoring: false
enableRebalanceDraining: false
instanceMetadataURL: ""
metadataTries: 3
spotPollInterval: ""
metadataPollInterval: ""
# Any file but /proc/uptime is mounted from the host.
procUptimeFile: ""
# Off, the instance's metadata hop limit must be 2 or more.
useHostNetwork: true
# Both probes. With host networking they take a port on every node. Queue mode always has them.
enableProbesServer: false
# Only linux is supported.
targetNodeOs: linux
daemonsetPriorityClassName: system-node-critical
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 25%
# dnsPolicy beats linuxDnsPolicy.
dnsPolicy: ""
linuxDnsPolicy: ClusterFirstWithHostNet
# Merged over podLabels and podAnnotations.
linuxPodLabels: {}
linuxPodAnnotations: {}
# For placement the first that is not empty counts: linux*, the plain value, daemonset*.
linuxNodeSelector: {}
linuxAffinity: {}
linuxTolerations: []
daemonsetNodeSelector: {}
daemonsetAffinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
daemonsetTolerations:
  - operator: Exists
# For the Prometheus Operator. Needs enablePrometheusServer.
podMonitor:
  create: false
  namespace: ""
  labels: {}
  interval: 30s
  sampleLimit: 5000

## Queue mode

queueURL: ""
awsRegion: ""
awsEndpoint: ""
# Readable in the pod's spec: prefer an IAM role for the service account.
awsAccessKeyID: ""
awsSecretAccessKey: ""
sqsMsgVisibilityTimeoutSec: 20
deleteSqsMsgIfNodeNotFound: false
checkTagBeforeDraining: true
managedTag: aws-node-termination-handler/managed
workers: 10
# none, taint or delete-node.
onInstanceStopped: ""
completeLifecycleActionDelaySeconds: -1
heartbeatInterval: -1
heartbeatUntil: -1
# The lifecycle hooks to complete, by name. Empty: all.
managedHooks: []
enableCapacityBlockDraining: false
# Wait for ALB and NLB targets: see docs/full-cluster.md.
waitForLoadBalancers: false
loadBalancerTimeout: ""
pollSpotRequests: false
pollLifecycleState: false
lifecycleHookName: ""
pollInstanceStatus: false
# One replica works, and the others stand by. This changes the defaults below.
leaderElect: false
# The release's full name by default.
leaderElectLeaseName: ""
# 1 by default, and 2 with leaderElect.
replicas: null
strategy: {}
# The spec of a budget for nth's own pods. Needs two replicas. With leaderElect, `maxUnavailable: 1`.
# Its unhealthyPodEvictionPolicy is AlwaysAllow unless you set it.
podDisruptionBudget: {}
# With leaderElect, replicas prefer different nodes and zones.
topologySpreadConstraints: []
priorityClassName: system-cluster-critical
# For the Prometheus Operator. Needs enablePrometheusServer.
serviceMonitor:
  create: false
  namespace: ""
  labels: {}
  interval: 30s
  sampleLimit: 5000

## The eviction guard: see docs/eviction-guard.md

# It also uses image, endpointRemovalDelay, logLevel, jsonLogging, priorityClassName, podMonitor
# and both security contexts.
evictionGuard:
  # Replace a pod first whoever evicts it, in namespaces that opt in.
  enabled: false
  # Install the guard alone, with no agent and no queue processor.
  standalone: false
  # The longest that a pod's evictions are refused, from 1s to 10m. Empty: 90s.
  holdTimeout: ""
  replicas: 2
  # Keeps one replica up during a drain. It blocks a drain only if no other node can take a replica.
  podDisruptionBudget: true
  # The control plane must be able to reach this port on the guard's pods.
  port: 9443
  # For probes and metrics.
  probesPort: 8080
  # For clusters whose control plane cannot reach pod addresses.
  hostNetwork: false
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  affinity: {}
  tolerations: []
