# Lets nodedns load its eBPF programs in the node-local-dns DaemonSet: see docs/migration.md.
spec:
  template:
    spec:
      containers:
        - name: node-cache
          securityContext:
            capabilities: {add: [BPF, NET_ADMIN, NET_RAW, PERFMON]}
          volumeMounts: [{name: bpffs, mountPath: /sys/fs/bpf}]
      volumes: [{name: bpffs, hostPath: {path: /sys/fs/bpf}}]
