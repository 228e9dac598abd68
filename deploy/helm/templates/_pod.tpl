{{/* The pod template of either mode. Takes `root`, `labels`, `annotations` and more fields of the `spec`. */}}
{{- define "nth.pod" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $volumes := list }}
{{- $mounts := list }}
{{- if include "nth.hasTemplateFile" $root }}
  {{- $volumes = append $volumes (dict "name" "webhook-template" "configMap" (dict "name" $values.webhookTemplateConfigMapName)) }}
  {{- $mounts = append $mounts (dict "name" "webhook-template" "mountPath" "/config/" "readOnly" true) }}
{{- end }}
{{- $uptime := $values.procUptimeFile | default "/proc/uptime" }}
{{- if and (eq (include "nth.mode" $root) "agent") (ne $uptime "/proc/uptime") }}
  {{- $volumes = append $volumes (dict "name" "uptime" "hostPath" (dict "path" $uptime)) }}
  {{- $mounts = append $mounts (dict "name" "uptime" "mountPath" $uptime "readOnly" true) }}
{{- end }}
{{- $requests := eq (include "nth.mode" $root) "queue" | ternary (dict "cpu" "100m" "memory" "96Mi") (dict "cpu" "10m" "memory" "32Mi") }}
{{- $ports := list }}
{{- if include "nth.hasProbes" $root }}
  {{- $ports = append $ports (dict "name" "liveness-probe" "protocol" "TCP" "containerPort" (int $values.probes.httpGet.port)) }}
{{- end }}
{{- if include "nth.isOn" $values.enablePrometheusServer }}
  {{- $ports = append $ports (dict "name" "http-metrics" "protocol" "TCP" "containerPort" (int $values.prometheusServerPort)) }}
{{- end -}}
metadata:
  labels: {{- mergeOverwrite (dict "k8s-app" "aws-node-termination-handler") .labels (include "nth.selector" $root | fromYaml) | toYaml | nindent 4 }}
  {{- include "nth.fields" (dict "annotations" .annotations) | nindent 2 }}
spec:
  serviceAccountName: {{ include "nth.serviceAccount" $root | quote }}
  {{- include "nth.fields" .spec | nindent 2 }}
  {{- include "nth.fields" (dict
    "imagePullSecrets" $values.image.pullSecrets
    "securityContext" $values.podSecurityContext
    "terminationGracePeriodSeconds" (int $values.terminationGracePeriodSeconds)
    "dnsConfig" $values.dnsConfig
    "volumes" $volumes) | nindent 2 }}
  containers:
    - name: aws-node-termination-handler
      image: {{ include "nth.image" $root | quote }}
      env: {{- include "nth.env" $root | nindent 8 }}
      {{- include "nth.fields" (dict
        "imagePullPolicy" $values.image.pullPolicy
        "securityContext" $values.securityContext
        "resources" ($values.resources | default (dict "requests" $requests))
        "ports" $ports
        "volumeMounts" $mounts) | nindent 6 }}
      {{- if include "nth.hasProbes" $root }}
      livenessProbe: {{- toYaml $values.probes | nindent 8 }}
      {{- with $values.readinessProbe }}
      readinessProbe: {{- mergeOverwrite (dict "httpGet" (dict "path" "/readyz" "port" "liveness-probe")) . | toYaml | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}

{{/* The entries of a map that are not empty. */}}
{{- define "nth.fields" -}}
{{- $fields := dict }}
{{- range $key, $value := . }}{{ if $value }}{{ $_ := set $fields $key $value }}{{ end }}{{ end }}
{{- with $fields }}{{ toYaml . }}{{ end }}
{{- end }}
