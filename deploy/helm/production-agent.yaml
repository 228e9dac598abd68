# Recommended values for metadata mode. They need Kubernetes 1.30.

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

# The agent shares its node's network, so these ports must be free there. 8080 often is not.
prometheusServerPort: 9092
enableProbesServer: true
probes:
  httpGet:
    port: 9094

# With the Prometheus Operator and Grafana, set these to true.
podMonitor:
  create: false
prometheusRule:
  create: false
grafanaDashboard:
  create: false
