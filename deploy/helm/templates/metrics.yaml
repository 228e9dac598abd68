{{- if and (include "nth.hasHandler" .) (include "nth.isOn" .Values.enablePrometheusServer) }}
{{- $queue := eq (include "nth.mode" .) "queue" }}
{{- if $queue }}
apiVersion: v1
kind: Service
metadata: {{- include "nth.metadata" . | nindent 2 }}
spec:
  # Metrics matter most while a pod is not ready.
  publishNotReadyAddresses: true
  selector: {{- include "nth.selector" . | nindent 4 }}
  ports:
    - {name: http-metrics, protocol: TCP, port: {{ int .Values.prometheusServerPort }}, targetPort: http-metrics}
{{- end }}
{{- $monitor := ternary .Values.serviceMonitor .Values.podMonitor $queue | default dict }}
{{- if $monitor.create }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ ternary "ServiceMonitor" "PodMonitor" $queue }}
metadata: {{- include "nth.monitoringMetadata" (list . $monitor (include "nth.fullname" .)) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "nth.selector" . | nindent 6 }}
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  jobLabel: app.kubernetes.io/name
  {{- include "nth.fields" (dict "sampleLimit" (int $monitor.sampleLimit)) | nindent 2 }}
  {{ ternary "endpoints" "podMetricsEndpoints" $queue }}:
    - {{- include "nth.fields" (dict "port" "http-metrics" "path" "/metrics" "interval" $monitor.interval) | nindent 6 }}
{{- end }}
{{- end }}
