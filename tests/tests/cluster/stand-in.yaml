# Patches node-local-dns.yaml to run CoreDNS on the link-local address, in node-cache's place:
# node-cache itself is in no package. Its TXT record tells who answered.
spec:
  template:
    spec:
      initContainers:
        - name: set-up
          image: localhost/busybox:test
          command:
            - busybox
            - sh
            - -c
            - |
              ip link add nodelocaldns type bridge
              ip address add 169.254.20.10/32 dev nodelocaldns
              cat >/shared/Corefile <<END
              . {
                  bind 169.254.20.10
                  template IN TXT who.example {
                      answer "who.example. 0 IN TXT stand-in"
                  }
                  forward . $KUBE_DNS_UPSTREAM_SERVICE_HOST
              }
              END
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{name: shared, mountPath: /shared}]
      containers:
        - name: node-cache
          image: localhost/coredns:test
          args: [-conf, /shared/Corefile]
          livenessProbe: null
          volumeMounts: [{name: shared, mountPath: /shared}]
      volumes: [{name: shared, emptyDir: {}}]
