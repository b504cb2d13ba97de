apiVersion: apps/v1
kind: Deployment
metadata:
  name: eyestream-redis
spec:
  replicas: 1
  strategy: {type: Recreate} # Two at once would split the service in half.
  selector:
    matchLabels: {app: eyestream, role: redis}
  template:
    metadata:
      labels: {app: eyestream, role: redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999}
      containers:
        - name: redis
          image: redis:7.4-alpine
          command:
            - sh
            - -c
            - |
              exec redis-server - <<SETTINGS
              requirepass "$REDISCLI_AUTH"
              save ""
              maxmemory 1gb
              maxmemory-policy noeviction
              SETTINGS
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: eyestream, key: redis-password}
          ports: [{name: redis, containerPort: 6379}]
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli ping | grep -q PONG"]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: eyestream-redis
spec:
  type: ClusterIP
  selector: {app: eyestream, role: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: eyestream-redis
spec:
  podSelector:
    matchLabels: {app: eyestream, role: redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: eyestream}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: keda}
