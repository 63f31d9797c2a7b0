//! What the eBPF programs and the daemon agree on.
