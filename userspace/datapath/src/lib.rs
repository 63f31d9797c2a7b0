//! Loads, pins and attaches the eBPF programs, and reads and writes their maps.
