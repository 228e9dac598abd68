{{/* Not empty if the replicas may elect a leader. extraEnv counts, and a `valueFrom` may hold anything. */}}
{{- define "nth.elects" -}}
{{- $on := include "nth.isOn" .Values.leaderElect }}
{{- range .Values.extraEnv }}
  {{- if eq .name "LEADER_ELECT" }}{{ $on = or .valueFrom (include "nth.isOn" .value) }}{{ end }}
{{- end }}
{{- if and $on (eq (include "nth.mode" .) "queue") }}yes{{ end }}
{{- end }}

{{- define "nth.replicas" -}}
{{ include "nth.text" .Values.replicas | default (include "nth.elects" . | empty | ternary "1" "2") }}
{{- end }}

{{/* Takes a selector. A preference only: in a mass reclaim, a successor must fit on whatever node is left. */}}
{{- define "nth.spread" -}}
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
- topologyKey: {{ . }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- toYaml $ | nindent 6 }}
{{- end }}
{{- end }}
