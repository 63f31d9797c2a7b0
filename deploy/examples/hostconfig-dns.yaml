# Tunes nodes for heavy DNS traffic, five at a time. Needs the chart's hostConfig.enabled=true.
apiVersion: hostconfig.airshipit.org/v1alpha1
kind: HostConfig
metadata:
  name: dns
  namespace: kube-system
spec:
  host_groups:
    - name: kubernetes.io/os
      values: [linux]
  max_hosts_parallel: 5
  stop_on_failure: true
  config:
    sysctl:
      # Room for a burst of queries in a socket's receive buffer,
      - {name: net.core.rmem_max, value: "8388608"}
      - {name: net.core.rmem_default, value: "1048576"}
      # and in the queue that packets from pod links wait in.
      - {name: net.core.netdev_max_backlog, value: "4096"}
      # Queries that go through a Service each hold a conntrack entry; free them sooner.
      - {name: net.netfilter.nf_conntrack_udp_timeout, value: "15"}
      # Many pods may open TCP connections at once after a truncated answer.
      - {name: net.ipv4.tcp_max_syn_backlog, value: "4096"}
