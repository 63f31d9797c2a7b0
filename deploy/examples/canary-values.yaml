# Runs nodedns in place of NodeLocal DNSCache on labelled nodes only: see docs/migration.md.
nodeSelector:
  dns-cache: nodedns
clusterDNS:
  # As the stock manifest does, except under kube-proxy's IPVS mode.
  own: true
webhook:
  enabled: false
