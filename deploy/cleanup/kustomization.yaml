apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cleanup.yaml]
images:
  # Change newName to the repository that you pushed the image to.
  - {name: localhost/nodedns, newName: localhost/nodedns}
