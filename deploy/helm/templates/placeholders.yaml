{{- if include "nth.reserves" . }}
{{- $name := include "nth.placeholderClass" . }}
{{- $env := include "nth.envValues" . | fromJson }}
{{- $class := required "PLACEHOLDER_PRIORITY_CLASS in extraEnv needs a plain value, because a quota and a policy name it" $env.PLACEHOLDER_PRIORITY_CLASS }}
{{- if hasPrefix "system-" $class }}
{{- fail "placeholderPriorityClass must have a value from -10 to -1, or placeholders would preempt your pods" }}
{{- end }}
{{- if eq $class $name }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ quote $name }}
  labels: {{- include "nth.labels" . | nindent 4 }}
# The lowest that cluster-autoscaler adds a node for.
value: -10
preemptionPolicy: Never
description: Holds room for a pod that must leave its node. Any other pod preempts it.
---
{{- end }}
# Each agent counts only its own placeholders.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nth.labels" . | nindent 4 }}
spec:
  hard:
    pods: {{ $env.MAX_PLACEHOLDERS | default "500" | quote }}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $class }}]}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nth.labels" . | nindent 4 }}
rules:
  - apiGroups: ["batch"]
    resources: ["jobs"]
    verbs: ["create", "list", "delete"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nth.labels" . | nindent 4 }}
subjects:
  - kind: ServiceAccount
    namespace: {{ quote .Release.Namespace }}
    name: {{ include "nth.serviceAccount" . | quote }}
roleRef:
  kind: Role
  apiGroup: rbac.authorization.k8s.io
  name: {{ quote $name }}
{{- end }}
{{- else if and (include "nth.hasHandler" .) (contains "prepare" (toString .Values.eventActions | lower)) }}
{{- fail "eventActions=rebalance=prepare needs reserveCapacity=true" }}
{{- end }}
