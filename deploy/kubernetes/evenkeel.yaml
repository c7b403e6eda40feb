# Needs Kubernetes 1.30 or later, an image built from deploy/Dockerfile, and the secret that deploy/README.md makes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evenkeel
data:
  evenkeel.toml: |
    [server]
    listen = "0.0.0.0:8080"
    client_keys_env = "EVENKEEL_KEYS"
    drain_timeout = "60s"
    max_buffered = "256MiB"   # well under the pod's memory limit

    [deployments.openai]
    base_url = "https://api.openai.com/v1"
    api_key_file = "/etc/evenkeel-keys/openai"   # read again when the secret changes
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evenkeel
spec:
  replicas: 2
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
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: evenkeel
          image: registry.example.com/evenkeel:0.1.0
          args: [serve, --config, /etc/evenkeel/evenkeel.toml, --log-format, json]
          ports:
            - {name: http, containerPort: 8080}
          env:
            - name: EVENKEEL_KEYS
              valueFrom:
                secretKeyRef: {name: evenkeel, key: clients}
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
        # It lasts as long as the pod. Spend limits need a `[fleet]`, whose Redis outlasts pods and is shared by them.
        - name: state
          emptyDir: {}
        - name: config
          configMap: {name: evenkeel}
        - name: keys
          secret:
            secretName: evenkeel
            items: [{key: openai, path: openai}]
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
