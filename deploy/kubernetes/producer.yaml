apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: eyestream-producer
spec:
  replicas: 1
  serviceName: eyestream-producer
  selector:
    matchLabels: {app: eyestream, role: producer}
  template:
    metadata:
      labels: {app: eyestream, role: producer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would arrive as EYESTREAM_* variables.
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: producer
          image: eyestream
          args: [produce, --camera-list, /data/cameras, --monitor, "0.0.0.0:8600", --log-json]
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
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cameras, mountPath: /data}
            - {name: passwords, mountPath: /run/cameras, readOnly: true}
      volumes:
        # One key for each camera, named in `source add --password-file /run/cameras/KEY`.
        - name: passwords
          secret: {secretName: eyestream-cameras, optional: true}
  volumeClaimTemplates:
    - metadata: {name: cameras}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
