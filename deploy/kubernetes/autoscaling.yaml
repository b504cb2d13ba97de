# Needs KEDA. Its operator runs in another namespace, so replace "default" in the addresses if
# eyestream is not there. The triggers use streamLength, because a group's lag reads as nothing
# once entries have been deleted out of order.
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
    # Runs of files: one in each worker's hands, and one waiting.
    - type: redis-streams
      metadata:
        address: eyestream-redis.default.svc:6379
        stream: eyestream:frames
        streamLength: "2"
      authenticationRef: {name: eyestream-redis}
    # Cameras that wait for a worker.
    - type: redis-streams
      metadata:
        address: eyestream-redis.default.svc:6379
        stream: eyestream:live
        streamLength: "4"
      authenticationRef: {name: eyestream-redis}
    # Frames that workers had no time for in the last 10 seconds.
    - type: redis-streams
      metadata:
        address: eyestream-redis.default.svc:6379
        stream: eyestream:drops
        streamLength: "30"
      authenticationRef: {name: eyestream-redis}
