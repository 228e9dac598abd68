{{- if and (include "nth.patchesPods" .) (ne (toString .Values.rbac.admissionPolicy) "false") }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "replace-first may patch pods, and the admission policy that confines this needs Kubernetes 1.30. Set rbac.admissionPolicy=false to go without it." }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "nth.fullname" . | quote }}
  labels: {{- include "nth.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "nth.serviceAccount" . }}'
  variables:
    - {name: hash, expression: "'pod-template-hash'"}
    - {name: mark, expression: "'aws-node-termination-handler/released'"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    # The hash that the annotation records, as `"hash":"5d4"`. Empty unless there is exactly one.
    - name: record
      expression: >-
        variables.mark in variables.annotations && variables.annotations[variables.mark].split('"hash":').size() == 2 ?
          variables.annotations[variables.mark].find('"hash":"[^"]*"') : ''
    - name: oldRecord
      expression: >-
        variables.mark in variables.oldAnnotations ? variables.oldAnnotations[variables.mark].find('"hash":"[^"]*"') : ''
    - name: isRelease
      expression: >-
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'ReplicaSet') &&
        variables.hash in variables.oldLabels && !(variables.hash in variables.labels) &&
        variables.mark in variables.labels && variables.labels[variables.mark] == 'true' &&
        variables.record == '"hash":"' + variables.oldLabels[variables.hash] + '"'
    - name: isReturn
      expression: >-
        !(variables.mark in variables.labels) && !(variables.mark in variables.annotations) &&
        variables.hash in variables.labels &&
        variables.oldRecord == '"hash":"' + variables.labels[variables.hash] + '"'
    # A patch is sent again when its answer is lost, and a release then carries a later time.
    - name: isRepeat
      expression: >-
        variables.labels == variables.oldLabels && (variables.annotations == variables.oldAnnotations ||
          (variables.record != '' && variables.record == variables.oldRecord))
  validations:
    - message: nth may not change a pod's spec, owners, finalizers or generated name
      reason: Forbidden
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
        object.metadata.?generateName.orValue('') == oldObject.metadata.?generateName.orValue('')
    - message: nth may change no label but pod-template-hash and its own
      reason: Forbidden
      expression: >-
        variables.labels.all(key, key in [variables.hash, variables.mark] || key in variables.oldLabels) &&
        variables.oldLabels.all(key, key in [variables.hash, variables.mark] ||
          (key in variables.labels && variables.labels[key] == variables.oldLabels[key]))
    - message: nth may change no annotation but its own
      reason: Forbidden
      expression: >-
        variables.annotations.all(key, key == variables.mark || key in variables.oldAnnotations) &&
        variables.oldAnnotations.all(key, key == variables.mark ||
          (key in variables.annotations && variables.annotations[key] == variables.oldAnnotations[key]))
    - message: nth may only release a pod from its ReplicaSet, or give it back
      reason: Forbidden
      expression: variables.isRelease || variables.isReturn || variables.isRepeat
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "nth.fullname" . | quote }}
  labels: {{- include "nth.labels" . | nindent 4 }}
spec:
  policyName: {{ include "nth.fullname" . | quote }}
  validationActions: [Deny]
{{- end }}
