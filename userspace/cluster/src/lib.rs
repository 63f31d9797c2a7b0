//! What talks to Kubernetes: the webhook, HostConfig, replicas and the hosts watch.
