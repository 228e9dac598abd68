{{- $tooOld := semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $deletes := include "nth.may" (list . "delete" "pods") }}
{{- $confines := or (include "nth.may" (list . "patch" "pods")) (and $deletes (not $tooOld)) }}
{{- $users := list }}
{{- if $confines }}{{ $users = append $users (include "nth.user" .) }}{{ end }}
{{- if include "nth.hasGuard" . }}{{ $users = append $users (include "nth.guard.user" .) }}{{ end }}
{{- if and $users (ne (toString .Values.rbac.admissionPolicy) "false") }}
{{- if $tooOld }}
{{- fail "replace-first, rbac.notifyPods and the eviction guard may patch pods, and the admission policy that confines this needs Kubernetes 1.30. Set rbac.admissionPolicy=false to go without it." }}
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
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: our-account
      expression: request.userInfo.username in {{ toJson $users }}
  variables:
    - {name: hash, expression: "'pod-template-hash'"}
    - {name: mark, expression: "'aws-node-termination-handler/released'"}
    - {name: isGuard, expression: "request.userInfo.username == '{{ include "nth.guard.user" . }}'"}
    # The annotations that this account owns.
    - name: own
      expression: >-
        [variables.mark] + (variables.isGuard ? ['aws-node-termination-handler/held', 'karpenter.sh/do-not-disrupt'] : [])
    # Those that it may write on a pod that has asked for them.
    - name: notice
      expression: >-
        {{ if .Values.rbac.notifyPods }}!variables.isGuard{{ else }}false{{ end }} &&
        'aws-node-termination-handler/notify' in oldObject.metadata.?annotations.orValue({}) ?
          ['aws-node-termination-handler/deadline', 'aws-node-termination-handler/reason'] : []
    # What keeps Argo CD from pruning an outgoing pod.
    - name: shield
      expression: >-
        {'argocd.argoproj.io/sync-options': 'Prune=false', 'argocd.argoproj.io/compare-options': 'IgnoreExtraneous'}
    - {name: isStatus, expression: "request.?subResource.orValue('') == 'status'"}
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
    # The handler may release pods only if it has the other permissions of replace-first.
    - name: isRelease
      expression: >-
        {{- if not (include "nth.may" (list . "list" "networkpolicies")) }}
        variables.isGuard &&
        {{- end }}
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'ReplicaSet') &&
        variables.hash in variables.oldLabels && !(variables.hash in variables.labels) &&
        variables.mark in variables.labels && variables.labels[variables.mark] == 'true' &&
        variables.record == '"hash":"' + variables.oldLabels[variables.hash] + '"'
    - name: isReturn
      expression: >-
        !(variables.mark in variables.labels) && !(variables.mark in variables.annotations) &&
        variables.hash in variables.labels &&
        variables.oldRecord == '"hash":"' + variables.labels[variables.hash] + '"'
    # The mark is written again when an answer is lost, or the deadline changes.
    - name: isRepeat
      expression: >-
        variables.labels == variables.oldLabels && (variables.annotations == variables.oldAnnotations ||
          (variables.record != '' && variables.record == variables.oldRecord))
    - name: isHoldOrNotice
      expression: >-
        (variables.isGuard || variables.notice != []) && variables.labels == variables.oldLabels &&
        variables.annotations[?variables.mark] == variables.oldAnnotations[?variables.mark]
    - {name: owners, expression: "object.metadata.?ownerReferences.orValue([])"}
    - {name: oldOwners, expression: "oldObject.metadata.?ownerReferences.orValue([])"}
    # A pod whose ReplicaSet has gone is given back to it all the same, for the garbage collector.
    - name: isLeftToCollector
      expression: >-
        variables.isReturn && variables.oldOwners == [] && variables.owners.size() == 1 &&
        variables.owners[0].apiVersion == 'apps/v1' && variables.owners[0].kind == 'ReplicaSet' &&
        variables.owners[0].uid == '00000000-0000-0000-0000-000000000000'
    # A dry run asks whether another policy would stop the ReplicaSet from letting go of the pod.
    - name: isProbe
      expression: request.?dryRun.orValue(false) && variables.mark in variables.oldLabels && variables.owners == []
    - {name: ready, expression: "object.status.?conditions.orValue([]).filter(c, c.type == 'Ready')"}
    - {name: oldReady, expression: "oldObject.status.?conditions.orValue([]).filter(c, c.type == 'Ready')"}
    - {name: conditions, expression: "object.status.?conditions.orValue([])"}
    - {name: oldConditions, expression: "oldObject.status.?conditions.orValue([])"}
    # The Load Balancer Controller keeps a target until ContainersReady is False too.
    - name: withdrawn
      expression: >-
        ['Ready']{{ if include "nth.may" (list . "watch" "targetgroupbindings") }} + (variables.isGuard ? [] : ['ContainersReady']){{ end }}
    # Before it deletes a pod at the deadline, nth sets the condition that an eviction would.
    - name: isDisruption
      expression: >-
        {{ if $deletes }}!variables.isGuard{{ else }}false{{ end }} &&
        variables.conditions.exists(c, c.type == 'DisruptionTarget' && c.status == 'True') &&
        variables.conditions.filter(c, c.type != 'DisruptionTarget') == variables.oldConditions.filter(c, c.type != 'DisruptionTarget')
  validations:
    - message: nth may not change a pod's spec, owners, finalizers or generated name
      reason: Forbidden
      expression: >-
        object.spec == oldObject.spec &&
        (variables.owners == variables.oldOwners || variables.isLeftToCollector || variables.isProbe) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
        object.metadata.?generateName.orValue('') == oldObject.metadata.?generateName.orValue('')
    - message: nth may change no label but pod-template-hash and its own
      reason: Forbidden
      expression: >-
        variables.labels.all(key, key in [variables.hash, variables.mark] || key in variables.oldLabels) &&
        variables.oldLabels.all(key, key in [variables.hash, variables.mark] ||
          (key in variables.labels && variables.labels[key] == variables.oldLabels[key]))
    - message: nth may change no annotation but its own, and Argo CD's on a release or a give-back
      reason: Forbidden
      expression: >-
        variables.annotations.all(key, key in variables.own + variables.notice || key in variables.oldAnnotations ||
          (variables.isRelease && key in variables.shield && variables.annotations[key] == variables.shield[key])) &&
        variables.oldAnnotations.all(key, key in variables.own + variables.notice ||
          (key in variables.annotations && variables.annotations[key] == variables.oldAnnotations[key]) ||
          (variables.isReturn && key in variables.shield && !(key in variables.annotations) &&
            variables.oldAnnotations[key] == variables.shield[key] &&
            variables.oldAnnotations[variables.mark].contains('"argo":true')))
    - message: nth may only release a pod from its ReplicaSet, or give it back
      reason: Forbidden
      expression: variables.isRelease || variables.isReturn || variables.isRepeat || variables.isHoldOrNotice
    - message: nth may change nothing in a pod's status but its Ready and DisruptionTarget conditions
      reason: Forbidden
      expression: >-
        !variables.isStatus || (
          variables.labels == variables.oldLabels && variables.annotations == variables.oldAnnotations &&
          dyn(object.status).all(key, key in oldObject.status) &&
          dyn(oldObject.status).all(key, key in object.status &&
            (key == 'conditions' || object.status[key] == oldObject.status[key])) &&
          (variables.isDisruption ||
            variables.conditions.filter(c, !(c.type in variables.withdrawn)) ==
              variables.oldConditions.filter(c, !(c.type in variables.withdrawn))))
    - message: nth may only take an outgoing pod out of service, or undo that
      reason: Forbidden
      expression: >-
        !variables.isStatus || variables.isDisruption || (
          variables.mark in variables.oldLabels && variables.ready.size() == 1 && variables.oldReady.size() == 1 &&
          (variables.oldReady[0].status == 'True' || variables.oldReady[0].?reason.orValue('') == 'NodeTerminationHandler') &&
          (variables.ready[0].status == 'True' ||
            (variables.ready[0].status == 'False' && variables.ready[0].?reason.orValue('') == 'NodeTerminationHandler')))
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
