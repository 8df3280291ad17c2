{{- $name := include "landfall.name" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-settings
  labels: {{- include "landfall.labels" . | nindent 4 }}
data: {{- include "landfall.data" (merge (dict "landfall.json" (include "landfall.settings" .)) .Values.files) | indent 2 }}
{{- if not .Values.existingSchemas }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-schemas
  labels: {{- include "landfall.labels" . | nindent 4 }}
binaryData: {{- include "landfall.data" .Values.schemas | indent 2 }}
{{- end }}
{{- if not .Values.existingPolicies }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-policies
  labels: {{- include "landfall.labels" . | nindent 4 }}
data: {{- include "landfall.data" .Values.policies | indent 2 }}
{{- end }}
