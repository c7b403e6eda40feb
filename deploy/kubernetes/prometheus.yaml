# A Prometheus for the gateways. If the cluster has one already, give it this scrape job and the alerts instead.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evenkeel-prometheus
data:
  prometheus.yml: |
    global:
      scrape_interval: 15s
      evaluation_interval: 15s
    rule_files: [/etc/evenkeel-alerts/alerts.yml]
    scrape_configs:
      - job_name: evenkeel
        dns_sd_configs:
          - {names: [evenkeel-pods], type: A, port: 8080}
        authorization:
          credentials_file: /etc/evenkeel-monitor/monitor
---
# Each pod has its own counters, so this name lists them all, even while they drain.
apiVersion: v1
kind: Service
metadata:
  name: evenkeel-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: evenkeel}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evenkeel-prometheus
spec:
  replicas: 1
  selector:
    matchLabels: {app: evenkeel-prometheus}
  template:
    metadata:
      labels: {app: evenkeel-prometheus}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65534, fsGroup: 65534}
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          args: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/var/lib/prometheus]
          ports:
            - {name: http, containerPort: 9090}
          volumeMounts:
            - {name: config, mountPath: /etc/prometheus, readOnly: true}
            - {name: alerts, mountPath: /etc/evenkeel-alerts, readOnly: true}
            - {name: key, mountPath: /etc/evenkeel-monitor, readOnly: true}
            - {name: data, mountPath: /var/lib/prometheus}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
      volumes:
        - name: config
          configMap: {name: evenkeel-prometheus}
        - name: alerts
          configMap: {name: evenkeel-alerts}
        - name: key
          secret:
            secretName: evenkeel-operations
            items: [{key: monitor, path: monitor}]
        # Its history lasts as long as the pod.
        - name: data
          emptyDir: {}
