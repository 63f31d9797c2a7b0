# A pod that uses the node's cache without the webhook.
apiVersion: v1
kind: Pod
metadata:
  name: by-hand
  namespace: default
spec:
  dnsPolicy: None
  dnsConfig:
    # The second is the kube-dns Service: kubectl -n kube-system get service kube-dns
    nameservers: [169.254.20.10, 10.96.0.10]
    # The first names the pod's own namespace.
    searches: [default.svc.cluster.local, svc.cluster.local, cluster.local]
    options:
      - {name: ndots, value: "3"}
      - {name: attempts, value: "2"}
      - {name: timeout, value: "1"}
  containers:
    - name: main
      image: busybox
      command: [busybox, sleep, "3600"]
