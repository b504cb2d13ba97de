# First make the secret, which is never in these files:
#   kubectl create secret generic eyestream --from-literal=redis-password=$(openssl rand -hex 24)
# Then name your registry's image below, and run: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml, worker.yaml, producer.yaml, collector.yaml, autoscaling.yaml]
images:
  - name: eyestream
    newName: eyestream
    newTag: 0.1.0
