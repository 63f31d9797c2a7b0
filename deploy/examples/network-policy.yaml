# Lets every pod of a namespace resolve names under a default-deny egress policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-dns
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
      to:
        # The node's cache, which is on the host network and so matches no pod selector. With
        # clusterDNS.own, add the kube-dns Service's address too.
        - ipBlock: {cidr: 169.254.20.10/32}
        # Cluster DNS, where queries go while the cache's daemon is down.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
