{{- if and (include "nth.hasHandler" .) .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nth.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nth.labels" . | nindent 4 }}
  {{- include "nth.fields" (dict "annotations" .Values.serviceAccount.annotations) | nindent 2 }}
{{- end }}
