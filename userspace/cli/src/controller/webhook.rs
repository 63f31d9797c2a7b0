//! The webhook's flags.

use std::net::IpAddr;

use anyhow::{Result, bail};
use clap::ArgAction;
use nodedns_cluster::{
    Client, NamespacedName,
    webhook::{self, Endpoint, Injection, ResolverOption},
};

use super::Jobs;

const PORT: u16 = 9443;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Webhook")]
pub struct WebhookArgs {
    /// Point new pods at the node's cache
    #[arg(long, requires = "cluster_dns")]
    webhook: bool,

    /// The name of the webhook's Service, Secret and MutatingWebhookConfiguration
    #[arg(long, value_name = "NAME", default_value = "nodedns-webhook")]
    webhook_name: String,

    /// The address on whose port 9443 reviews are served
    #[arg(long, value_name = "IP", env = "POD_IP", default_value = "0.0.0.0")]
    webhook_address: IpAddr,

    /// The cache's address: a pod's first nameserver
    #[arg(long, value_name = "IP", default_value = "169.254.20.10")]
    localip: IpAddr,

    /// The addresses of the cluster DNS Service
    #[arg(long, value_name = "IP,…", value_delimiter = ',')]
    cluster_dns: Vec<IpAddr>,

    /// Whether cluster DNS is a pod's second nameserver
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    fallback: bool,

    /// The cluster's domain, from which the search list is made
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    cluster_domain: String,

    /// Another search list; {namespace} stands for the pod's
    #[arg(long, value_name = "DOMAIN,…", value_delimiter = ',')]
    searches: Option<Vec<String>>,

    /// resolv.conf options, for pods that do not set them
    #[arg(long, value_name = "NAME[:VALUE],…", value_delimiter = ',')]
    #[arg(default_value = "ndots:3,attempts:2,timeout:1")]
    dns_options: Vec<ResolverOption>,

    /// Namespaces whose pods are never changed, besides our own
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    #[arg(default_value = "kube-system,cprom-system,cce-monitor")]
    forbidden_namespaces: Vec<String>,
}

impl WebhookArgs {
    pub fn start(self, jobs: &mut Jobs, client: &Client, namespace: &str) -> Result<()> {
        if !self.webhook {
            return Ok(());
        }
        let injection = Injection {
            local_address: self.localip,
            cluster_dns: self.cluster_dns,
            fallback: self.fallback,
            searches: match self.searches {
                Some(searches) => searches.iter().map(|text| text.to_ascii_lowercase()).collect(),
                None => Injection::cluster_searches(&self.cluster_domain),
            },
            options: self.dns_options,
            forbidden_namespaces: [self.forbidden_namespaces, vec![namespace.into()]].concat(),
        };
        if let Some(search) = injection.invalid_search() {
            bail!("{search:?} is not a valid search domain: see --searches and --cluster-domain");
        }
        let objects = NamespacedName { namespace: namespace.into(), name: self.webhook_name };
        let endpoint = Endpoint { listen: (self.webhook_address, PORT).into(), objects };
        let serving = webhook::run(client.clone(), endpoint, injection);
        jobs.spawn(async { match serving.await? {} });
        Ok(())
    }
}
