{{/* Not empty if the release has the eviction guard. `helm upgrade --reuse-values` may bring no such value. */}}
{{- define "nth.hasGuard" -}}
{{ include "nth.isOn" (.Values.evictionGuard).enabled }}
{{- end }}

{{/* Not empty if the release has the agent or the queue processor. */}}
{{- define "nth.hasHandler" -}}
{{- if not (include "nth.isOn" (.Values.evictionGuard).standalone) }}yes
{{- else if not (include "nth.hasGuard" .) }}
{{- fail "evictionGuard.standalone needs evictionGuard.enabled, or nothing would be installed." }}
{{- end }}
{{- end }}

{{- define "nth.guard.name" -}}
{{ include "nth.fullname" . | trunc 57 | trimSuffix "-" }}-guard
{{- end }}

{{- define "nth.guard.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "nth.guard.name" . }}
{{- end }}

{{- define "nth.guard.selector" -}}
{{ set (include "nth.selector" . | fromYaml) "app.kubernetes.io/component" "eviction-guard" | toYaml }}
{{- end }}

{{/* The metadata of an object that has no namespace. */}}
{{- define "nth.guard.clusterMetadata" -}}
name: {{ include "nth.guard.name" . | quote }}
labels: {{- set (include "nth.labels" . | fromYaml) "app.kubernetes.io/component" "eviction-guard" | toYaml | nindent 2 }}
{{- end }}

{{- define "nth.guard.metadata" -}}
namespace: {{ quote .Release.Namespace }}
{{ include "nth.guard.clusterMetadata" . }}
{{- end }}
