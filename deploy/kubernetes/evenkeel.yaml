# Needs Kubernetes 1.30 or later, an image built from deploy/Dockerfile, and the secrets that deploy/README.md makes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evenkeel
data:
  evenkeel.toml: |
    [server]
    listen = "0.0.0.0:8080"
    admin_keys_env = "ADMIN_KEY"
    monitor_keys_env = "MONITOR_KEY"
    access_log = "-"          # standard output, for the cluster's log collector
    max_buffered = "256MiB"   # well under the pod's memory limit

    [fleet]
    url_env = "REDIS_URL"

    [deployments.openai]
    base_url = "https://api.openai.com/v1"
    api_key_file = "/etc/evenkeel-keys/openai"   # key files are read again when the secret changes
    apis = ["chat", "responses", "embeddings"]
    translate_to = "responses"
    concurrency = 64                             # for all replicas together

    [deployments.anthropic]
    base_url = "https://api.anthropic.com"
    api_key_file = "/etc/evenkeel-keys/anthropic"
    translate_to = "messages"
    concurrency = 64

    [routes."claude-*"]
    deployments = ["anthropic", { name = "openai", model = "gpt-6.1-sol" }]

    [routes."*"]
    deployments = ["openai", { name = "anthropic", model = "claude-sonnet-5-5" }]

    [clients.chat]
    key_file = "/etc/evenkeel-keys/chat"
    spend = { limit = 2000, per = "month" }

    [clients.agents]
    key_file = "/etc/evenkeel-keys/agents"
    streams = { commit = "end" }   # a cut stream is retried, and does not end the run
    spend = { limit = 5000, per = "month" }

    [clients.nightly]
    key_file = "/etc/evenkeel-keys/nightly"
    priority = "low"               # it yields to the other two
    spend = { limit = 100, per = "1d" }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evenkeel
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: evenkeel}
  template:
    metadata:
      labels: {app: evenkeel}
    spec:
      automountServiceAccountToken: false
      # Longer than the sleep below and `drain_timeout` together.
      terminationGracePeriodSeconds: 920
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: evenkeel
          image: registry.example.com/evenkeel:0.1.0
          args: [serve, --config, /etc/evenkeel/evenkeel.toml, --watch, --log-format, json]
          ports:
            - {name: http, containerPort: 8080}
          env:
            - name: ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: evenkeel-operations, key: admin}
            - name: MONITOR_KEY
              valueFrom:
                secretKeyRef: {name: evenkeel-operations, key: monitor}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: evenkeel-operations, key: redis}
            - name: REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@evenkeel-redis:6379
          volumeMounts:
            - {name: config, mountPath: /etc/evenkeel, readOnly: true}
            - {name: keys, mountPath: /etc/evenkeel-keys, readOnly: true}
            - {name: state, mountPath: /var/lib/evenkeel}
          # Neither probe depends on a provider, so an outage there restarts no pod.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # New calls are refused after SIGTERM, so the Service must first stop sending them.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        # The ledger is in Redis. This is only the pod's copy of the totals.
        - name: state
          emptyDir: {}
        - name: config
          configMap: {name: evenkeel}
        - name: keys
          secret: {secretName: evenkeel-keys}
---
apiVersion: v1
kind: Service
metadata:
  name: evenkeel
spec:
  selector: {app: evenkeel}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evenkeel
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: evenkeel}
