//! Builds, tests, demonstrates and measures nodedns.

fn main() {}
