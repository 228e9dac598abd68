{{- if and (include "nth.hasHandler" .) (eq (include "nth.mode" .) "queue") }}
{{- $values := .Values }}
{{- $replicas := include "nth.replicas" . | int }}
{{- $spread := $values.topologySpreadConstraints }}
{{- $budget := $values.podDisruptionBudget }}
{{- if include "nth.elects" . }}
  {{- $spread = $spread | default (include "nth.selector" . | fromYaml | include "nth.spread" | fromYamlArray) }}
  {{- $budget = $budget | default (dict "maxUnavailable" 1) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nth.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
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
      "topologySpreadConstraints" $spread)) | nindent 4 }}
{{- if and $budget (gt $replicas 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nth.metadata" . | nindent 2 }}
spec:
  {{- /* Or two unready pods would hold each other on nodes that are being drained. */}}
  {{- $default := dict "unhealthyPodEvictionPolicy" "AlwaysAllow" }}
  {{- if semverCompare "<1.26.0-0" .Capabilities.KubeVersion.Version }}{{ $default = dict }}{{ end }}
  {{- mergeOverwrite $default $budget | toYaml | nindent 2 }}
  selector:
    matchLabels: {{- include "nth.selector" . | nindent 6 }}
{{- end }}
{{- end }}
