# Needs KEDA. Its operator runs in another namespace, so replace "default" in the addresses if
# eyestream is not there. The list is as long as the number of workers that the work calls for.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: eyestream-redis
spec:
  secretTargetRef:
    - {parameter: password, name: eyestream, key: redis-password}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: eyestream-worker
spec:
  scaleTargetRef: {name: eyestream-worker}
  minReplicaCount: 1
  maxReplicaCount: 16
  pollingInterval: 10
  triggers:
    - type: redis
      metadata:
        address: eyestream-redis.default.svc:6379
        listName: eyestream:wanted:workers
        listLength: "1"
      authenticationRef: {name: eyestream-redis}
