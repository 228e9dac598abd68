{{- if include "nth.hasGuard" . }}
{{- $values := .Values }}
{{- $guard := $values.evictionGuard }}
{{- if include "nth.isOn" $values.dryRun }}
{{- fail "The eviction guard has no dry run, and would move pods. Set dryRun=false, or evictionGuard.enabled=false." }}
{{- end }}
{{- $replicas := include "nth.text" $guard.replicas | default "2" | int }}
{{- $port := $guard.port | default 9443 | int }}
{{- $probesPort := $guard.probesPort | default 8080 | int }}
{{- $selector := include "nth.guard.selector" . | fromYaml }}
{{- $env := list
  (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")))
  (dict "name" "NAMESPACE" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.namespace"))) }}
{{- range $name, $value := dict
  "GUARD_NAME" (include "nth.guard.name" .)
  "GUARD_PORT" $port
  "PROBES_SERVER_PORT" $probesPort
  "HOLD_TIMEOUT" $guard.holdTimeout
  "ENDPOINT_REMOVAL_DELAY" $values.endpointRemovalDelay
  "LOG_LEVEL" $values.logLevel
  "JSON_LOGGING" $values.jsonLogging }}
  {{- with include "nth.text" $value }}{{ $env = append $env (dict "name" $name "value" .) }}{{ end }}
{{- end }}
{{- range $extra := $guard.extraEnv }}
  {{- range $env }}{{ if eq .name $extra.name }}{{ $env = without $env . }}{{ end }}{{ end }}
  {{- $env = append $env $extra }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nth.guard.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  {{- if include "nth.isOn" $guard.hostNetwork }}
  # No node may have the ports free for an extra pod.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- mergeOverwrite (dict "k8s-app" "aws-node-termination-handler") ($guard.podLabels | default dict) $selector | toYaml | nindent 8 }}
      {{- include "nth.fields" (dict "annotations" $guard.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "nth.guard.name" . | quote }}
      {{- include "nth.fields" (dict
        "imagePullSecrets" $values.image.pullSecrets
        "securityContext" $values.podSecurityContext
        "priorityClassName" $values.priorityClassName
        "hostNetwork" (include "nth.isOn" $guard.hostNetwork | empty | not)
        "nodeSelector" (mergeOverwrite dict ($guard.nodeSelector | default dict) (dict "kubernetes.io/os" "linux"))
        "affinity" $guard.affinity
        "tolerations" $guard.tolerations) | nindent 6 }}
      topologySpreadConstraints: {{- include "nth.spread" $selector | nindent 8 }}
      containers:
        - name: eviction-guard
          image: {{ include "nth.image" . | quote }}
          command: [/nth-eviction-guard]
          env: {{- toYaml $env | nindent 12 }}
          {{- include "nth.fields" (dict
            "imagePullPolicy" $values.image.pullPolicy
            "securityContext" $values.securityContext
            "resources" $guard.resources) | nindent 10 }}
          ports:
            - {name: https, protocol: TCP, containerPort: {{ $port }}}
            - {name: http-metrics, protocol: TCP, containerPort: {{ $probesPort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http-metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http-metrics}
            periodSeconds: 3
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata: {{- include "nth.guard.metadata" . | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: https, protocol: TCP, port: 443, targetPort: https}
---
# The guard keeps its certificates here, so that every render is the same.
apiVersion: v1
kind: Secret
metadata: {{- include "nth.guard.metadata" . | nindent 2 }}
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "nth.guard.clusterMetadata" . | nindent 2 }}
webhooks:
  - name: eviction-guard.nth.internal
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 3
    # The guard adds caBundle and a secret path.
    clientConfig:
      service:
        namespace: {{ quote .Release.Namespace }}
        name: {{ include "nth.guard.name" . | quote }}
        port: 443
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        aws-node-termination-handler/guard-evictions: "true"
    {{- if semverCompare ">=1.28.0-0" .Capabilities.KubeVersion.Version }}
    # Our own evictions do not wait for the guard, even while it is down.
    matchConditions:
      - name: not-sent-by-nth
        expression: >-
          !has(object.metadata.annotations) || !('aws-node-termination-handler/own-eviction' in object.metadata.annotations)
      {{- if include "nth.hasHandler" . }}
      - name: not-the-handlers-account
        expression: request.userInfo.username != '{{ include "nth.user" . }}'
      {{- end }}
    {{- end }}
{{- if and (gt $replicas 1) (ne (toString $guard.podDisruptionBudget) "false") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nth.guard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.26.0-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- with $monitor := $values.podMonitor }}
{{- if $monitor.create }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "nth.guard.name" $ | quote }}
  namespace: {{ $monitor.namespace | default $.Release.Namespace | quote }}
  labels: {{- mergeOverwrite (include "nth.guard.clusterMetadata" $ | fromYaml).labels ($monitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  jobLabel: app.kubernetes.io/component
  podMetricsEndpoints:
    - {{- include "nth.fields" (dict "port" "http-metrics" "path" "/metrics" "interval" $monitor.interval) | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
