# Recommended values for queue mode. They need Kubernetes 1.30. Add queueURL, and an IAM role.

enableSqsTerminationDraining: true

# Two replicas, so that one goes on when the other's node is taken.
leaderElect: true

# One notification for a reclaim, once you set webhookURL.
webhookPer: instance

# Start each pod's replacement before the pod is evicted. Where that cannot work, nth evicts one
# replica at a time.
drainStrategy: replace-first

# Leave a trail: Events on nodes and pods, metrics, and a report of each interruption.
emitKubernetesEvents: true
enablePrometheusServer: true
keepReports: true
jsonLogging: true

rbac:
  # Set this to true while you upgrade a release of aws-node-termination-handler.
  incumbent: false
  # Pods may ask to be told their deadline.
  notifyPods: true

# With the Prometheus Operator and Grafana, set these to true.
serviceMonitor:
  create: false
prometheusRule:
  create: false
grafanaDashboard:
  create: false
