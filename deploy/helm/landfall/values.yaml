image:
  # Where you pushed Landfall's image. Required.
  repository: ""
  # By default the chart's appVersion. It may end in @sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs "fleet" in the settings.
replicas: 1

# landfall.json, as an object or as its text. The chart sets listen, metrics_listen, schemas, policies and state.
settings:
# Files by name, each as an object or as its text. deploy/helm/apply fills these from a folder.
schemas: {}
policies: {}
# Any other file that the settings or a policy name, by its path beside landfall.json.
files: {}
# In place of `schemas` and `policies`: a ConfigMap and a Secret that you keep yourself.
existingSchemas: ""
existingPolicies: ""

# A Secret whose keys become environment variables, for each ${NAME} in the settings and for cloud credentials.
credentialsSecret: ""
# Further variables, as a container lists them.
env: []

# How long a stopping pod may spend on emptying its buffers.
drainSeconds: 120

# Keeps the pods and their volumes but runs no server in them, as `landfall restore` needs.
maintenance: false

# Each replica's own, for its buffers and databases. Kubernetes refuses a change to these after the install.
volume:
  size: 20Gi
  storageClass: ""

# Requests in flight get half of the memory limit, unless the settings have limits.memory_bytes.
resources:
  requests: {cpu: 500m, memory: 2Gi}
  limits: {memory: 2Gi}

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret with the host's certificate. Leave it empty if the controller has its own.
  tlsSecret: ""
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# These need the Prometheus Operator.
monitoring:
  # Serves /metrics on port 9090 with no credential, and has it scraped.
  podMonitor: false
  rules: false
  # What your Prometheus selects them by.
  labels: {}

# Bind a cloud role to the account, and the pods need no stored key.
serviceAccount:
  annotations: {}

# The pod's user, group and volume group. null leaves them to the cluster, as OpenShift wants.
userId: 10001

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraVolumes: []
extraVolumeMounts: []
