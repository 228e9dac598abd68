{{- $env := dict }}
{{- range include "nth.env" . | fromYamlArray }}{{ $_ := set $env .name . }}{{ end }}
{{- $keep := $env.KEEP_REPORTS | default dict }}
{{- if and (include "nth.hasHandler" .) (or $keep.valueFrom (include "nth.isOn" $keep.value)) }}
{{- $namespace := "nth-reports" }}
{{- with $env.REPORTS_NAMESPACE }}
  {{- $namespace = required "REPORTS_NAMESPACE in extraEnv needs a plain value, because the Role is made there" .value | trim | lower }}
{{- end }}
{{- if hasPrefix "kube-" $namespace }}
{{- fail "reportsNamespace cannot be one of Kubernetes' own: nth may change and delete every ConfigMap in it." }}
{{- end }}
{{- if and (ne (toString .Values.createReportsNamespace) "false") (ne $namespace .Release.Namespace) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels: {{- include "nth.labels" . | nindent 4 }}
  annotations:
    # The reports outlive the release.
    helm.sh/resource-policy: keep
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ print (include "nth.fullname" .) "-reports" | quote }}
  namespace: {{ quote $namespace }}
  labels: {{- include "nth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ print (include "nth.fullname" .) "-reports" | quote }}
  namespace: {{ quote $namespace }}
  labels: {{- include "nth.labels" . | nindent 4 }}
subjects:
  - kind: ServiceAccount
    namespace: {{ quote .Release.Namespace }}
    name: {{ include "nth.serviceAccount" . | quote }}
roleRef:
  kind: Role
  apiGroup: rbac.authorization.k8s.io
  name: {{ print (include "nth.fullname" .) "-reports" | quote }}
{{- end }}
{{- end }}
