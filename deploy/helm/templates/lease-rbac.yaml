{{- if and (include "nth.hasHandler" .) .Values.rbac.create (include "nth.elects" .) }}
{{- $lease := "" }}
{{- range include "nth.env" . | fromYamlArray }}
  {{- if eq .name "LEADER_ELECT_LEASE_NAME" }}
    {{- $lease = required "LEADER_ELECT_LEASE_NAME in extraEnv needs a plain value, because the Role names the Lease" .value | trim }}
  {{- end }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nth.metadata" . | nindent 2 }}
rules:
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: [{{ quote $lease }}]
    verbs: ["get", "update"]
  # RBAC cannot limit create to a name.
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    verbs: ["create"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nth.metadata" . | nindent 2 }}
subjects:
  - kind: ServiceAccount
    namespace: {{ quote .Release.Namespace }}
    name: {{ include "nth.serviceAccount" . | quote }}
roleRef:
  kind: Role
  apiGroup: rbac.authorization.k8s.io
  name: {{ include "nth.fullname" . | quote }}
{{- end }}
