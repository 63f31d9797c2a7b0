//! A node-local DNS cache for Kubernetes that answers in the kernel.

mod cleanup;
mod controller;
mod host_agent;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
#[allow(clippy::large_enum_variant, reason = "there is one, at start-up")]
enum Command {
    /// Run the cluster-wide jobs: the webhook, HostConfig rollouts, kube-dns replicas
    Controller(controller::Args),
    /// Apply HostConfig on this node
    HostAgent(host_agent::Args),
    /// Remove everything that `run` left on this node
    Cleanup(cleanup::Args),
}

fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match Command::parse() {
        Command::Controller(args) => controller::run(args),
        Command::HostAgent(args) => host_agent::run(args),
        Command::Cleanup(args) => cleanup::run(args),
    }
}
