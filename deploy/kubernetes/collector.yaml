apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: eyestream-collector
spec:
  replicas: 1
  serviceName: eyestream-collector
  selector:
    matchLabels: {app: eyestream, role: collector}
  template:
    metadata:
      labels: {app: eyestream, role: collector}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would arrive as EYESTREAM_* variables.
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: collector
          image: eyestream
          args: [collect, -o, /data, --rotate-time, 1h, --monitor, "0.0.0.0:8600", --log-json]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: eyestream, key: redis-password}
            - name: EYESTREAM_REDIS
              value: redis://:$(REDIS_PASSWORD)@eyestream-redis:6379
          ports: [{name: monitor, containerPort: 8600}]
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tracks, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: tracks}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
