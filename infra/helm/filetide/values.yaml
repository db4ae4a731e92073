image:
  # Required: where you pushed the image that infra/Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: the text of filetide.toml. The image overrides `listen` and `data_dir`, and tlsSecret adds `[tls]`.
config: ""

# Secrets whose keys become environment variables: FILETIDE_TOKEN, and those that the configuration names.
secrets: []
env: []

# A Secret of type kubernetes.io/tls. Empty serves plain HTTP.
tlsSecret: ""

# Workload identity goes here; on Azure it also needs a pod label.
serviceAccount:
  annotations: {}
podLabels: {}
podAnnotations: {}

storage:
  size: 20Gi
  # Default: the cluster's. It must be a block device, not a network file system.
  className: ""

resources:
  requests:
    cpu: 250m
    memory: 512Mi

# For local folders that are locations.
volumes: []
volumeMounts: []

nodeSelector: {}
tolerations: []
affinity: {}

# Needs the Prometheus Operator.
monitoring:
  # A Secret whose key `token` holds a token with the role read. Naming it adds a ServiceMonitor.
  tokenSecret: ""
  tlsConfig: {}
  # Adds a PrometheusRule: --set-file monitoring.rules=infra/prometheus/alerts.yml
  rules: ""
  # What your Prometheus selects these two by.
  labels: {}
