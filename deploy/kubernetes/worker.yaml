apiVersion: apps/v1
kind: Deployment
metadata:
  name: eyestream-worker
spec:
  selector:
    matchLabels: {app: eyestream, role: worker}
  template:
    metadata:
      labels: {app: eyestream, role: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would arrive as EYESTREAM_* variables.
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: worker
          image: eyestream
          args: [work, --monitor, "0.0.0.0:8600", --log-json]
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
            requests: {cpu: 500m, memory: 384Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
