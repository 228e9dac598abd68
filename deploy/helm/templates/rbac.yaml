{{- if and (include "nth.hasHandler" .) .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nth.fullname" . | quote }}
  labels: {{- include "nth.labels" . | nindent 4 }}
rules:
{{- range include "nth.rules" . | fromJsonArray }}
  - apiGroups: [{{ quote .group }}]
    resources: [{{ quote .resource }}]
    verbs: {{ toJson .verbs }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "nth.fullname" . | quote }}
  labels: {{- include "nth.labels" . | nindent 4 }}
subjects:
  - kind: ServiceAccount
    namespace: {{ quote .Release.Namespace }}
    name: {{ include "nth.serviceAccount" . | quote }}
roleRef:
  kind: ClusterRole
  apiGroup: rbac.authorization.k8s.io
  name: {{ include "nth.fullname" . | quote }}
{{- end }}
