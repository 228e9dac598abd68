{{- if .Values.rbac.create }}
{{- /* Read from the final environment, so that extraEnv counts. What a `valueFrom` holds is unknown: it may be on or off. */}}
{{- $on := dict "watch" (ne (toString .Values.rbac.watch) "false") }}
{{- $unknown := dict }}
{{- range include "nth.env" . | fromYamlArray }}
  {{- $_ := set $on .name (include "nth.isOn" .value | empty | not) }}
  {{- $_ = set $unknown .name (hasKey . "valueFrom") }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nth.fullname" . | quote }}
  labels: {{- include "nth.labels" . | nindent 4 }}
rules:
{{- range (.Files.Get "tables/permissions.yaml" | fromYaml).rules }}
  {{- $granted := true }}
  {{- range .when }}
    {{- $name := trimPrefix "!" . }}
    {{- $granted = and $granted (or (get $unknown $name) (eq (get $on $name | empty) (hasPrefix "!" .))) }}
  {{- end }}
  {{- if $granted }}
  - apiGroups: [{{ quote .group }}]
    resources: [{{ quote .resource }}]
    verbs: {{ toJson .verbs }}
  {{- end }}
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
