# The fleet's Redis. It holds the ledger, so it has a disk and never evicts a key.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: evenkeel-redis
spec:
  serviceName: evenkeel-redis
  replicas: 1
  selector:
    matchLabels: {app: evenkeel-redis}
  template:
    metadata:
      labels: {app: evenkeel-redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7
          args: [--dir, /var/lib/redis, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, $(REDIS_PASSWORD)]
          ports:
            - {name: redis, containerPort: 6379}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: evenkeel-operations, key: redis}
          volumeMounts:
            - {name: data, mountPath: /var/lib/redis}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: evenkeel-redis
spec:
  selector: {app: evenkeel-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
