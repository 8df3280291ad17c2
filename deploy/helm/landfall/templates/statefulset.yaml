{{- $name := include "landfall.name" . }}
{{- $settings := include "landfall.settings" . | fromJson }}
{{- $scheme := empty $settings.tls | ternary "HTTP" "HTTPS" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-replicas
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  # What a pod could not deliver in time is on its volume and nowhere else.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {{- include "landfall.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "landfall.selector" . | fromYaml) .Values.podLabels | toJson }}
      {{- /* Schemas, policies, "defaults" and "tables" are reloaded. A change to the rest restarts the pods. */}}
      {{- $digest := list (omit $settings "defaults" "tables") .Values.files | toJson | sha256sum }}
      annotations: {{ merge (dict "checksum/settings" $digest) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # Besides the drain: the pause below, requests in flight, and a last call to a slow store.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 70 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- with .Values.userId }}
        runAsUser: {{ int . }}
        runAsGroup: {{ int . }}
        fsGroup: {{ int . }}
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "landfall.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: landfall
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if .Values.maintenance }}
          command: [sh, -c, "trap 'kill $!' TERM; sleep infinity & wait"]
          {{- else }}
          args: [serve, --drain, {{ int .Values.drainSeconds }}s]
          {{- end }}
          env:
            - {name: LANDFALL_CONFIG, value: /etc/landfall/landfall.json}
            - name: LANDFALL_CORES
              valueFrom:
                resourceFieldRef: {resource: limits.cpu, divisor: "1"}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if .Values.monitoring.podMonitor }}
            - {name: metrics, containerPort: 9090}
            {{- end }}
          {{- if not .Values.maintenance }}
          startupProbe: # a large buffer is read through at start
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # lets the Service stop sending here first
              exec:
                command: [sleep, "5"]
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole folders, as a subPath mount would never see an update.
          volumeMounts:
            - {name: settings, mountPath: /etc/landfall, readOnly: true}
            - {name: schemas, mountPath: /etc/landfall/schemas, readOnly: true}
            - {name: policies, mountPath: /etc/landfall/policies, readOnly: true}
            - {name: state, mountPath: /var/lib/landfall}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: settings
          secret:
            secretName: {{ $name }}-settings
            {{- include "landfall.items" (merge (dict "landfall.json" "") .Values.files) | indent 12 }}
        - name: schemas
          configMap:
            name: {{ .Values.existingSchemas | default (print $name "-schemas") }}
            {{- include "landfall.items" .Values.schemas | indent 12 }}
        - name: policies
          secret:
            secretName: {{ .Values.existingPolicies | default (print $name "-policies") }}
            {{- include "landfall.items" .Values.policies | indent 12 }}
        - name: tmp
          emptyDir: {}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.volume.size }}}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "landfall.selector" . | nindent 6 }}
{{- end }}
