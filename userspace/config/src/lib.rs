//! Flags, Corefile, hosts.yaml and resolv.conf as checked settings.
