{{/* Not empty if the handler creates placeholders. What a `valueFrom` holds is unknown, so it may. */}}
{{- define "nth.reserves" -}}
{{- $on := include "nth.isOn" .Values.reserveCapacity }}
{{- range .Values.extraEnv }}
  {{- if eq .name "RESERVE_CAPACITY" }}{{ $on = or (hasKey . "valueFrom") (include "nth.isOn" .value) }}{{ end }}
{{- end }}
{{- if and $on (include "nth.hasHandler" .) }}yes{{ end }}
{{- end }}

{{/* The PriorityClass that the chart creates, unless another is named. */}}
{{- define "nth.placeholderClass" -}}
{{ include "nth.fullname" . }}-placeholder
{{- end }}
