# One gateway that buffers on its own volume and lands in S3. Set the image and the sink, and make the
# ConfigMap landfall-schemas and the Secret landfall-policies first: see docs/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: landfall-settings
data:
  landfall.json: |
    {
      "listen": "0.0.0.0:8080",
      "schemas": "/etc/landfall/schemas",
      "policies": "/etc/landfall/policies",
      "state": "/var/lib/landfall/state",
      "limits": {"body_bytes": "64MiB", "memory_bytes": "1GiB"},
      "sinks": {
        "lake": {"type": "s3", "bucket": "raw", "region": "eu-west-1", "buffer": {"max_bytes": "8GiB"}}
      },
      "quarantine": "lake",
      "defaults": {"sinks": ["lake"]}
    }
---
# Bind a cloud role to this account, and the pods need no stored key.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: landfall
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: landfall
spec:
  selector: {app.kubernetes.io/name: landfall}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Gives the pod a name of its own, landfall-0.landfall-replicas.
apiVersion: v1
kind: Service
metadata:
  name: landfall-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: landfall}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: landfall
spec:
  serviceName: landfall-replicas
  # For more, first add "fleet": {"postgres": "${FLEET_URL}"} to the settings, and FLEET_URL to the Secret
  # landfall-credentials. Otherwise a second would not know this one's keys, and could land a retry again.
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: landfall}
  template:
    metadata:
      labels: {app.kubernetes.io/name: landfall}
    spec:
      serviceAccountName: landfall
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: landfall
          image: registry.example/landfall:0.1.0
          args: [serve]
          env:
            - {name: LANDFALL_CONFIG, value: /etc/landfall/settings/landfall.json}
          envFrom:
            - secretRef: {name: landfall-credentials, optional: true}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe: # a large buffer is read through at start
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # lets the Service stop sending here first
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 1536Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole folders, as a subPath mount would never see an update.
          volumeMounts:
            - {name: settings, mountPath: /etc/landfall/settings, readOnly: true}
            - {name: schemas, mountPath: /etc/landfall/schemas, readOnly: true}
            - {name: policies, mountPath: /etc/landfall/policies, readOnly: true}
            - {name: state, mountPath: /var/lib/landfall}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: landfall-settings}
        - name: schemas
          configMap: {name: landfall-schemas}
        - name: policies
          secret: {secretName: landfall-policies}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
