{{/* The container's variables but for extraEnv, as JSON: each name with its `value` or `valueFrom`. */}}
{{- define "nth.variables" -}}
{{- $table := .Files.Get "tables/variables.yaml" | fromYaml }}
{{- $variables := dict }}
{{- range $key, $name := merge dict $table.both (get $table (include "nth.mode" .)) }}
  {{- with index $.Values $key | include "nth.text" }}
    {{- $_ := set $variables $name (dict "value" .) }}
  {{- end }}
{{- end }}
{{- range $name, $path := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "NAMESPACE" "metadata.namespace" }}
  {{- $_ := set $variables $name (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" $path))) }}
{{- end }}
{{- if include "nth.elects" . }}
  {{- $_ := set $variables "LEADER_ELECT_LEASE_NAME" (dict "value" (.Values.leaderElectLeaseName | default (include "nth.fullname" .))) }}
{{- end }}
{{- if include "nth.reserves" . }}
  {{- $_ := set $variables "PLACEHOLDER_IMAGE" (dict "value" (include "nth.image" .)) }}
  {{- $_ = set $variables "PLACEHOLDER_PRIORITY_CLASS" (dict "value" (.Values.placeholderPriorityClass | default (include "nth.placeholderClass" .))) }}
  {{- $secrets := list }}
  {{- range .Values.image.pullSecrets }}{{ $secrets = append $secrets .name }}{{ end }}
  {{- with $secrets }}{{ $_ = set $variables "PLACEHOLDER_PULL_SECRETS" (dict "value" (join "," .)) }}{{ end }}
{{- end }}
{{- if include "nth.hasProbes" . }}
  {{- $_ := set $variables "ENABLE_PROBES_SERVER" (dict "value" "true") }}
  {{- $_ = set $variables "PROBES_SERVER_PORT" (dict "value" (include "nth.text" .Values.probes.httpGet.port)) }}
  {{- $_ = set $variables "PROBES_SERVER_ENDPOINT" (dict "value" .Values.probes.httpGet.path) }}
{{- end }}
{{- with .Values.webhookURLSecretName }}
  {{- $_ := set $variables "WEBHOOK_URL" (dict "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "webhookurl"))) }}
{{- end }}
{{- if include "nth.hasTemplateFile" . }}
  {{- $_ := unset $variables "WEBHOOK_TEMPLATE" }}
  {{- $_ = set $variables "WEBHOOK_TEMPLATE_FILE" (dict "value" (print "/config/" .Values.webhookTemplateConfigMapKey)) }}
{{- end }}
{{- toJson $variables }}
{{- end }}

{{/* A value as a variable's text. JSON keeps a large number from turning into 1e+06. */}}
{{- define "nth.text" -}}
{{- if kindIs "string" . }}{{ . }}
{{- else if kindIs "slice" . }}{{ join "," . }}
{{- else if not (kindIs "invalid" .) }}{{ toRawJson . }}
{{- end }}
{{- end }}

{{/* The container's `env`. No name is repeated, because server-side apply refuses that. */}}
{{- define "nth.env" -}}
{{- $variables := include "nth.variables" . | fromJson }}
{{- range .Values.extraEnv }}{{ $_ := unset $variables .name }}{{ end }}
{{- $env := list }}
{{- range $name, $source := $variables }}{{ $env = append $env (set $source "name" $name) }}{{ end }}
{{- concat $env (.Values.extraEnv | default list) | toYaml }}
{{- end }}

{{/* The plain value of each of those variables, as JSON. That of a `valueFrom` is empty. */}}
{{- define "nth.envValues" -}}
{{- $values := dict }}
{{- range include "nth.env" . | fromYamlArray }}{{ $_ := set $values .name (.value | default "" | toString | trim) }}{{ end }}
{{- toJson $values }}
{{- end }}

{{- define "nth.hasProbes" -}}
{{ if or (eq (include "nth.mode" .) "queue") (include "nth.isOn" .Values.enableProbesServer) }}yes{{ end }}
{{- end }}

{{- define "nth.hasTemplateFile" -}}
{{ if and .Values.webhookTemplateConfigMapName .Values.webhookTemplateConfigMapKey }}yes{{ end }}
{{- end }}
