{{- $rule := .Values.prometheusRule | default dict }}
{{- $dashboard := .Values.grafanaDashboard | default dict }}
{{- $serves := include "nth.isOn" .Values.enablePrometheusServer }}
{{- if and $rule.create (not (and $serves (include "nth.hasHandler" .))) }}
{{- fail "prometheusRule.create needs a handler with enablePrometheusServer=true, or the alert NthHandlerAbsent would fire for ever." }}
{{- end }}
{{- if $rule.create }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "nth.monitoringMetadata" (list . $rule (include "nth.fullname" .)) | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $dashboard.create }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nth.monitoringMetadata" (list . $dashboard (print (include "nth.fullname" .) "-dashboard")) | nindent 2 }}
data:
  nth.json: {{ .Files.Get "monitoring/dashboard.json" | fromJson | toRawJson | quote }}
{{- end }}
