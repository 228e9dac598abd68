{{- if and (include "nth.hasHandler" .) (eq (include "nth.mode" .) "agent") }}
{{- $values := .Values }}
{{- $os := $values.targetNodeOs | default "linux" | lower }}
{{- if or (contains "windows" $os) (not (contains "linux" $os)) }}
{{- fail (printf "targetNodeOs is %q, but nth runs on Linux only. Set targetNodeOs=linux, or drain Windows nodes from a Linux node with enableSqsTerminationDraining=true." $values.targetNodeOs) }}
{{- end }}
{{- $linux := dict "kubernetes.io/os" "linux" }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "nth.metadata" . | nindent 2 }}
spec:
  {{- include "nth.fields" (dict "updateStrategy" $values.updateStrategy) | nindent 2 }}
  selector:
    matchLabels: {{- merge (include "nth.selector" . | fromYaml) $linux | toYaml | nindent 6 }}
  template: {{- include "nth.pod" (dict
    "root" .
    "labels" (mergeOverwrite dict ($values.podLabels | default dict) ($values.linuxPodLabels | default dict) $linux)
    "annotations" (mergeOverwrite dict ($values.podAnnotations | default dict) ($values.linuxPodAnnotations | default dict))
    "spec" (dict
      "hostNetwork" (include "nth.isOn" $values.useHostNetwork | empty | not)
      "dnsPolicy" (coalesce $values.dnsPolicy $values.linuxDnsPolicy)
      "priorityClassName" $values.daemonsetPriorityClassName
      "nodeSelector" (mergeOverwrite dict (coalesce $values.linuxNodeSelector $values.nodeSelector $values.daemonsetNodeSelector | default dict) $linux)
      "affinity" (coalesce $values.linuxAffinity $values.affinity $values.daemonsetAffinity)
      "tolerations" (coalesce $values.linuxTolerations $values.tolerations $values.daemonsetTolerations))) | nindent 4 }}
{{- end }}
