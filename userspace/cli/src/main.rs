//! A node-local DNS cache for Kubernetes that answers in the kernel.

mod controller;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run the cluster-wide jobs: the webhook, HostConfig rollouts, kube-dns replicas
    Controller(controller::Args),
}

fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match Command::parse() {
        Command::Controller(args) => controller::run(args),
    }
}
