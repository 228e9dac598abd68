{{- if and (include "nth.reserves" .) .Values.rbac.create (ne (toString .Values.rbac.admissionPolicy) "false") }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "reserveCapacity may create Jobs, and the admission policy that confines this needs Kubernetes 1.30. Set rbac.admissionPolicy=false to go without it." }}
{{- end }}
{{- $name := include "nth.placeholderClass" . }}
{{- $env := include "nth.envValues" . | fromJson }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- include "nth.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, DELETE], resources: [jobs]}
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == {{ include "nth.user" . | toJson }}
  variables:
    - {name: mark, expression: "'aws-node-termination-handler/placeholder'"}
    - {name: deletes, expression: "request.operation == 'DELETE'"}
    - {name: job, expression: "variables.deletes ? oldObject : object"}
    - {name: pod, expression: "variables.job.spec.template.spec"}
    - {name: container, expression: "variables.pod.containers[0]"}
  validations:
    - message: nth may create and delete no Job but a placeholder
      reason: Forbidden
      expression: variables.mark in variables.job.metadata.?labels.orValue({})
    - message: nth may give a placeholder one pod at most, and must let it expire
      reason: Forbidden
      expression: >-
        variables.deletes || (
          object.spec.parallelism <= 1 && has(object.spec.activeDeadlineSeconds) &&
          object.spec.?ttlSecondsAfterFinished.orValue(1) == 0 &&
          !object.spec.?suspend.orValue(false) && !object.spec.?manualSelector.orValue(false) &&
          !has(object.spec.managedBy) && !has(object.metadata.finalizers))
    # Any other label could put the pod into a Service. The API server adds the Job's name and UID.
    - message: nth may give a placeholder's pod no label but its own, and no annotation or finalizer
      reason: Forbidden
      expression: >-
        variables.deletes || (
          !has(object.spec.template.metadata.annotations) && !has(object.spec.template.metadata.finalizers) &&
          object.spec.template.metadata.labels.all(key, key in [variables.mark, 'job-name', 'controller-uid',
            'batch.kubernetes.io/job-name', 'batch.kubernetes.io/controller-uid']))
    - message: nth may give a placeholder no volume, service account, host access or other priority
      reason: Forbidden
      expression: >-
        variables.deletes || (
          dyn(variables.pod).all(key, key in ['containers', 'nodeSelector', 'affinity', 'tolerations',
            'priorityClassName', 'restartPolicy', 'terminationGracePeriodSeconds', 'automountServiceAccountToken',
            'enableServiceLinks', 'imagePullSecrets', 'dnsPolicy', 'schedulerName', 'securityContext']) &&
          size(dyn(variables.pod.securityContext)) == 0 &&
          (!has(variables.pod.affinity) || dyn(variables.pod.affinity).all(key, key == 'nodeAffinity')) &&
          !variables.pod.?automountServiceAccountToken.orValue(true) &&
          variables.pod.?priorityClassName.orValue('') == {{ toJson $env.PLACEHOLDER_PRIORITY_CLASS }})
    # Any tag passes, so that pods which an upgrade has yet to replace keep working.
    - message: nth may run nothing in a placeholder but its own image, idle and unprivileged
      reason: Forbidden
      expression: >-
        variables.deletes || (
          size(variables.pod.containers) == 1 &&
          dyn(variables.container).all(key, key in ['name', 'image', 'args', 'resources', 'securityContext',
            'imagePullPolicy', 'terminationMessagePath', 'terminationMessagePolicy']) &&
          (variables.container.image == {{ toJson $env.PLACEHOLDER_IMAGE }} ||
            (variables.container.image.startsWith({{ print .Values.image.repository ":" | toJson }}) &&
              variables.container.image.substring({{ len .Values.image.repository }}).matches('^:[A-Za-z0-9_.-]+$'))) &&
          variables.container.?args.orValue([]) == ['placeholder'] &&
          dyn(variables.container.securityContext).all(key, key in ['runAsNonRoot', 'runAsUser',
            'readOnlyRootFilesystem', 'allowPrivilegeEscalation', 'capabilities', 'seccompProfile']) &&
          variables.container.securityContext.runAsNonRoot &&
          !variables.container.securityContext.allowPrivilegeEscalation &&
          !has(variables.container.securityContext.capabilities.add) &&
          variables.container.securityContext.seccompProfile.type == 'RuntimeDefault')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{- include "nth.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
