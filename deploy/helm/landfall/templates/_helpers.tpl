{{- define "landfall.name" -}}
{{ contains "landfall" .Release.Name | ternary .Release.Name (print .Release.Name "-landfall") | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "landfall.selector" -}}
app.kubernetes.io/name: landfall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "landfall.labels" -}}
{{ include "landfall.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* A file's bytes, from its text or from an object. */}}
{{- define "landfall.content" -}}
{{ kindIs "string" . | ternary . (toJson .) | b64enc | quote }}
{{- end }}

{{/* A file's key in a ConfigMap or a Secret, where a name may have no "/" or "@". */}}
{{- define "landfall.key" -}}
{{ regexMatch "^[-._a-zA-Z0-9]+$" . | ternary . (sha256sum .) }}
{{- end }}

{{- define "landfall.data" -}}
{{- range $path, $content := . }}
{{ include "landfall.key" $path | quote }}: {{ include "landfall.content" $content }}
{{- else }} {}
{{- end }}
{{- end }}

{{/* Maps keys back to paths. A new file then changes the pod, so this is left out where no name needs it. */}}
{{- define "landfall.items" -}}
{{- if not (regexMatch "^[-._a-zA-Z0-9]*$" (keys . | join "")) }}
items:
{{- range $path, $_ := . }}
  - {key: {{ include "landfall.key" $path | quote }}, path: {{ quote $path }}}
{{- end }}
{{- end }}
{{- end }}

{{/* The user's settings, made to fit the pod, as JSON. */}}
{{- define "landfall.settings" -}}
{{- $settings := .Values.settings | default dict }}
{{- if kindIs "string" $settings }}
  {{- $settings = trimPrefix "\ufeff" $settings | fromJson }}
  {{- with $settings.Error }}{{ fail (print "settings is not a JSON object: " .) }}{{ end }}
{{- end }}
{{- $settings = deepCopy $settings }}
{{- $several := gt (int .Values.replicas) 1 }}

{{- if and $several (not (dig "fleet" "postgres" "" $settings)) }}
  {{- fail "More than one replica needs \"fleet\" in the settings. Without it each replica has its own idempotency keys, so a retry that reaches another one lands twice." }}
{{- end }}
{{- range $folder := list "schemas" "policies" }}
  {{- if and (index $.Values $folder) (index $.Values (print "existing" (title $folder))) }}
    {{- fail (printf "Give either %s or existing%s, and not both." $folder (title $folder)) }}
  {{- end }}
  {{- if not (has (dig $folder $folder $settings | clean) (list $folder (print "/etc/landfall/" $folder))) }}
    {{- fail (printf "The chart keeps the %s in the folder %q, so take that key out of the settings." $folder $folder) }}
  {{- end }}
  {{- $_ := unset $settings $folder }}
{{- end }}

{{- $_ := set $settings "sinks" ($settings.sinks | default (dict "landing" (dict "type" "local"))) }}
{{- range $name, $sink := $settings.sinks }}
  {{- $path := $sink.path | default "landing" }}
  {{- if and (eq (toString $sink.type) "local") (not (isAbs $path)) }}
    {{- if $several }}
      {{- fail (printf "The sink %s lands on a replica's own volume, which the others cannot read. With more than one replica, use a store that all of them reach." $name) }}
    {{- end }}
    {{- $_ := set $sink "path" (print "/var/lib/landfall/" $path | clean) }}
  {{- end }}
{{- end }}

{{- $_ := set $settings "listen" "0.0.0.0:8080" }}
{{- $_ := set $settings "state" "/var/lib/landfall/state" }}
{{- $_ := unset $settings "metrics_listen" }}
{{- if .Values.monitoring.podMonitor }}
  {{- $_ := set $settings "metrics_listen" "0.0.0.0:9090" }}
{{- end }}
{{- if and .Values.ingress.enabled (not $settings.public_url) }}
  {{- $_ := set $settings "public_url" (print "https://" .Values.ingress.host) }}
{{- end }}

{{- /* Left to its defaults, the program would take no notice of the container's limits. */}}
{{- $limits := .Values.resources.limits | default dict }}
{{- if and $limits.cpu (not $settings.loops) }}
  {{- $_ := set $settings "loops" "${LANDFALL_CORES}" }}
{{- end }}
{{- if and $limits.memory (not (dig "limits" "memory_bytes" "" $settings)) }}
  {{- $amount := regexFind "^[0-9.]+" (toString $limits.memory) | float64 }}
  {{- $unit := get (dict "Mi" 1 "M" 0.95 "Gi" 1024 "G" 953) (regexFind "[A-Za-z]*$" (toString $limits.memory)) }}
  {{- $unit = required "Write resources.limits.memory in Mi or Gi, or set limits.memory_bytes in the settings." $unit }}
  {{- $half := printf "%dMiB" (mulf $amount $unit 0.5 | int) }}
  {{- $_ := set $settings "limits" (set ($settings.limits | default dict) "memory_bytes" $half) }}
{{- end }}
{{- toPrettyJson $settings }}
{{- end }}
