# The values that are not in variables.yaml. The release notes warn of any that is in neither.
[
  image, nameOverride, fullnameOverride, customLabels, serviceAccount, rbac, webhookURLSecretName,
  webhookTemplateConfigMapName, webhookTemplateConfigMapKey, extraEnv, podLabels, podAnnotations,
  podSecurityContext, securityContext, terminationGracePeriodSeconds, resources, nodeSelector,
  affinity, tolerations, dnsConfig, probes, readinessProbe, useHostNetwork, enableProbesServer,
  targetNodeOs, daemonsetPriorityClassName, updateStrategy, dnsPolicy, linuxDnsPolicy,
  linuxPodLabels, linuxPodAnnotations, linuxNodeSelector, linuxAffinity, linuxTolerations,
  daemonsetNodeSelector, daemonsetAffinity, daemonsetTolerations, podMonitor, replicas, strategy,
  podDisruptionBudget, topologySpreadConstraints, priorityClassName, serviceMonitor,
  windowsPodLabels, windowsPodAnnotations, windowsDnsPolicy, windowsNodeSelector, windowsAffinity,
  windowsTolerations, evictionGuard, createReportsNamespace, prometheusRule, grafanaDashboard,
  global, enabled
]
