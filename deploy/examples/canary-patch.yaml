# Keeps the node-local-dns DaemonSet off the nodes that canary-values.yaml selects.
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: dns-cache, operator: NotIn, values: [nodedns]}
