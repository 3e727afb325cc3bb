{{/* Refuses values that would be passed over. One of them may be a keep= that --set has cut off. */}}
{{- define "shmgc.check" -}}
  {{- $known := list "image" "imagePullPolicy" "imagePullSecrets" "dryRun" "options" "metrics" "podMonitor" "resources" "tolerations"
        "nodeSelector" "affinity" "priorityClassName" "podLabels" "podAnnotations" "securityContext" -}}
  {{- range $name, $_ := omit .Values "global" "enabled" -}}
    {{- if not (has $name $known) -}}
      {{- fail (printf "%s is no value of this chart, which has %s. If it is an option: --set cuts at each comma, so write --set 'options={keep=a*,keep=b*,grace=5s}'" $name (join ", " $known)) -}}
    {{- end -}}
  {{- end -}}
  {{- if not (and .Values.image (kindIs "string" .Values.image)) -}}
    {{- fail "give the image's whole name: --set image=REGISTRY/shmgc:TAG. In an upgrade, --reset-then-reuse-values keeps it and your other values" -}}
  {{- end -}}
{{- end -}}

{{/* The value options as a JSON list of texts, whichever form it has. */}}
{{- define "shmgc.options" -}}
  {{- $texts := list -}}
  {{- $items := .Values.options | default list -}}
  {{- range $item := kindIs "slice" $items | ternary $items (list $items) -}}
    {{- if kindIs "map" $item -}}
      {{- range $name, $values := $item -}}
        {{- range $value := kindIs "slice" $values | ternary $values (list $values) -}}
          {{- if and (has $name (list "keep" "scratch" "only" "except")) (not (kindIs "string" $value)) -}}
            {{- fail (printf "options: YAML has read a value of %s as %v; put it in quotes" $name $value) -}}
          {{- else if and (eq $name "sysv") (eq (toString $value) "false") -}}
            {{- $texts = append $texts "sysv=off" -}}
          {{- else if kindIs "bool" $value -}}
            {{- $texts = append $texts (print ($value | ternary "" "no") $name) -}}
          {{- else if kindIs "invalid" $value -}}
            {{- fail (printf "options: %s has no value" $name) -}}
          {{- else -}}
            {{- $texts = append $texts (printf "%s=%s" $name (kindIs "string" $value | ternary $value (toJson $value))) -}}
          {{- end -}}
        {{- end -}}
      {{- end -}}
    {{- else if $item -}}
      {{- $texts = concat $texts (toString $item | splitList "\n" | compact) -}}
    {{- end -}}
  {{- end -}}
  {{- range $texts -}}
    {{- if regexMatch "(^|,)\\s*(no)?dry_run\\s*(,|$)" . -}}
      {{- fail "options: leave dry_run out, and set dryRun to true or false" -}}
    {{- else if regexMatch "(^|,)\\s*metrics\\s*=" . -}}
      {{- fail "options: leave metrics= out, and set metrics.address and metrics.port, which the probes use too" -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $texts -}}
{{- end -}}

{{- define "shmgc.healthz" -}}
  {{- $get := dict "path" "/healthz" "port" .Values.metrics.port -}}
  {{- if not (has .Values.metrics.address (list "0.0.0.0" "::")) -}}
    {{- $_ := set $get "host" .Values.metrics.address -}}
  {{- end -}}
  {{- toYaml $get -}}
{{- end -}}
