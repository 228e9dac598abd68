{{- if and (include "nth.hasGuard" .) (ne (toString .Values.rbac.admissionPolicy) "false") }}
# Whoever can change a webhook's rules can read or block every write to the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "nth.guard.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [validatingwebhookconfigurations]}
  matchConditions:
    - name: the-guards-account
      expression: request.userInfo.username == '{{ include "nth.guard.user" . }}'
  variables:
    - {name: now, expression: "dyn(object.webhooks[0])"}
    - {name: before, expression: "dyn(oldObject.webhooks[0])"}
    - name: targets
      expression: >-
        [variables.now.clientConfig, variables.before.clientConfig].map(to, has(to.service) ?
          '%s.%s:%d'.format([to.service.namespace, to.service.name, to.service.port]) : url(string(to.url)).getHost())
  validations:
    - message: nth may change only its webhook's certificates and path
      reason: Forbidden
      expression: >-
        object.webhooks.size() == 1 && variables.targets[0] == variables.targets[1] &&
        variables.now.all(key, key in variables.before) &&
        variables.before.all(key, key == 'clientConfig' || (key in variables.now && variables.now[key] == variables.before[key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "nth.guard.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "nth.guard.name" . | quote }}
  validationActions: [Deny]
{{- end }}
