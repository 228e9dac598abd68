{{- if eq (include "nth.mode" .) "queue" }}
{{- $values := .Values }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nth.metadata" . | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- include "nth.fields" (dict "strategy" $values.strategy) | nindent 2 }}
  selector:
    matchLabels: {{- include "nth.selector" . | nindent 6 }}
  template: {{- include "nth.pod" (dict
    "root" .
    "labels" ($values.podLabels | default dict)
    "annotations" $values.podAnnotations
    "spec" (dict
      "priorityClassName" $values.priorityClassName
      "nodeSelector" (mergeOverwrite dict ($values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux"))
      "affinity" $values.affinity
      "tolerations" $values.tolerations
      "topologySpreadConstraints" $values.topologySpreadConstraints)) | nindent 4 }}
{{- if and $values.podDisruptionBudget (gt (int $values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nth.metadata" . | nindent 2 }}
spec:
  {{- toYaml $values.podDisruptionBudget | nindent 2 }}
  selector:
    matchLabels: {{- include "nth.selector" . | nindent 6 }}
{{- end }}
{{- end }}
