{{/* Names and selectors equal those of the aws-node-termination-handler chart: selectors cannot change in an upgrade. */}}

{{- define "nth.name" -}}
{{ .Values.nameOverride | default "aws-node-termination-handler" | include "nth.fitName" }}
{{- end }}

{{- define "nth.fullname" -}}
{{- $base := .Values.nameOverride | default "aws-node-termination-handler" }}
{{- $derived := contains $base .Release.Name | ternary .Release.Name (print .Release.Name "-" $base) }}
{{- .Values.fullnameOverride | default $derived | include "nth.fitName" }}
{{- end }}

{{- define "nth.fitName" -}}
{{ trunc 63 . | trimSuffix "-" }}
{{- end }}

{{- define "nth.serviceAccount" -}}
{{- $account := .Values.serviceAccount }}
{{- $account.name | default (empty $account.create | ternary "default" (include "nth.fullname" .)) }}
{{- end }}

{{- define "nth.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "nth.serviceAccount" . }}
{{- end }}

{{- define "nth.image" -}}
{{ .Values.image.repository }}:{{ include "nth.text" .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* "agent" or "queue". */}}
{{- define "nth.mode" -}}
{{ include "nth.isOn" .Values.enableSqsTerminationDraining | empty | ternary "agent" "queue" }}
{{- end }}

{{/* Not empty if the program would read the argument as true. */}}
{{- define "nth.isOn" -}}
{{ if has (toString . | trim | lower) (list "true" "t" "1") }}on{{ end }}
{{- end }}

{{- define "nth.selector" -}}
app.kubernetes.io/name: {{ include "nth.name" . | quote }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/component: {{ eq (include "nth.mode" .) "queue" | ternary "deployment" "daemonset" }}
{{- end }}

{{- define "nth.labels" -}}
{{- $labels := dict
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/part-of" .Release.Name
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (print .Chart.Name "-" .Chart.Version | replace "+" "_" | include "nth.fitName") }}
{{- mergeOverwrite $labels (.Values.customLabels | default dict) (include "nth.selector" . | fromYaml) | toYaml }}
{{- end }}

{{/* The metadata of a namespaced object that has the release's full name. */}}
{{- define "nth.metadata" -}}
name: {{ include "nth.fullname" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "nth.labels" . | nindent 2 }}
{{- end }}

{{/* The metadata of an object that a monitoring stack picks up: (list . ITS-VALUES NAME). */}}
{{- define "nth.monitoringMetadata" -}}
{{- $root := first . }}
{{- $values := index . 1 -}}
name: {{ last . | quote }}
namespace: {{ $values.namespace | default $root.Release.Namespace | quote }}
labels: {{- mergeOverwrite (include "nth.labels" $root | fromYaml) ($values.labels | default dict) | toYaml | nindent 2 }}
{{- end }}
