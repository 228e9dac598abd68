{{/*
The rules of tables/permissions.yaml whose conditions hold, as JSON. They are read from the final
environment, so that extraEnv counts. What a `valueFrom` holds is unknown: it meets any condition.
*/}}
{{- define "nth.rules" -}}
{{- $values := dict }}
{{- range list "watch" "incumbent" }}
  {{- $_ := set $values . (ne (get $.Values.rbac . | toString) "false" | toString | list) }}
{{- end }}
{{- $_ := set $values "notifyPods" (.Values.rbac.notifyPods | toString | list) }}
{{- $unknown := dict }}
{{- range include "nth.env" . | fromYamlArray }}
  {{- $_ := set $values .name (toString .value | trim | lower | list) }}
  {{- $_ = set $unknown .name (hasKey . "valueFrom") }}
{{- end }}
{{- $strategies := list }}
{{- range concat (get $values "DRAIN_STRATEGY" | default list) (.Values.rbac.extraStrategies | default list) }}
  {{- /* The program also reads ReplaceFirst and replace_first. */}}
  {{- $strategies = append $strategies (regexReplaceAll "[-_\\s]" (lower .) "" | replace "replacefirst" "replace-first") }}
{{- end }}
{{- $_ = set $values "DRAIN_STRATEGY" $strategies }}
{{- if get $values "ALLOW_DELETE_NAMESPACES" | default list | compact }}
  {{- $_ = set $values "ON_DEADLINE" (list "delete") }}
{{- end }}
{{- $rules := list }}
{{- range (.Files.Get "tables/permissions.yaml" | fromYaml).rules }}
  {{- $granted := true }}
  {{- range .when }}
    {{- $name := trimPrefix "!" . | splitList "=" | first }}
    {{- $allowed := splitList "=" . | rest | join "" }}
    {{- $matches := false }}
    {{- range get $values $name | default list }}
      {{- if $allowed }}
        {{- $matches = or $matches (has . (splitList "|" $allowed)) }}
      {{- else }}
        {{- $matches = include "nth.isOn" . | empty | not }}
      {{- end }}
    {{- end }}
    {{- $granted = and $granted (or (get $unknown $name) (ne $matches (hasPrefix "!" .))) }}
  {{- end }}
  {{- if $granted }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- toJson $rules }}
{{- end }}

{{/* Not empty if the chart's role has a permission: (list . VERB RESOURCE). */}}
{{- define "nth.may" -}}
{{- $root := first . }}
{{- if and (include "nth.hasHandler" $root) $root.Values.rbac.create }}
  {{- range include "nth.rules" $root | fromJsonArray }}
    {{- if and (eq .resource (last $)) (has (index $ 1) .verbs) }}yes{{ end }}
  {{- end }}
{{- end }}
{{- end }}
