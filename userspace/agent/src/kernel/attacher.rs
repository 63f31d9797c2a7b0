//! Keeps the programs on the right links as links come and go, and as others meddle.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nodedns_config::{Node, Settings};
use nodedns_datapath::{
    Attach, Attachment, Error, Hooks, Link, LinkEvent, LinkKind, LinkWatch, PinDir, first_query,
};
use nodedns_host::network;
use tokio::task::{AbortHandle, JoinSet};
use tracing::{debug, info, warn};
use wildmatch::WildMatch;

use super::Path;

/// Nothing announces that a pinned link was detached or unpinned, so they are looked at this often.
const AUDIT_INTERVAL: Duration = Duration::from_secs(3);

/// Links that show an eBPF network plugin, which hands replies to pods past the egress hook.
const EBPF_CNI_LINKS: [&str; 2] = ["cilium_host", "bpfin.cali"];

pub struct Attacher {
    path: Arc<Path>,
    hooks: Hooks,
    patterns: Vec<WildMatch>,
    node: Node,
    /// A node that is itself a container has a veth for its uplink, which is no pod's.
    uplinks: Vec<u32>,
    /// The links that should have the programs.
    links: BTreeMap<u32, (Link, State)>,
    first_queries: JoinSet<u32>,
}

enum State {
    Attached,
    AwaitingQuery(AbortHandle),
    /// Said once, and tried again at every audit.
    Failed,
    LeftToUserspace,
}

impl Attacher {
    pub(super) fn new(path: Arc<Path>, hooks: Hooks, settings: &Settings) -> Self {
        let patterns =
            settings.datapath.interfaces.iter().map(|glob| WildMatch::new(glob)).collect();
        let (uplinks, links, first_queries) = Default::default();
        Self { path, hooks, patterns, node: settings.node.clone(), uplinks, links, first_queries }
    }

    pub fn pins(&self) -> &PinDir {
        self.hooks.pins()
    }

    /// Returns a watch that has missed nothing since the list that this went by.
    pub async fn attach_all(&mut self) -> Result<LinkWatch, Error> {
        let watch = LinkWatch::start()?;
        self.links.clear();
        self.first_queries.abort_all();
        self.hooks.pin()?;
        self.list().await?;
        info!("answering in the kernel by {} on {} links", self.path.hook(), self.count());
        Ok(watch)
    }

    pub async fn follow(&mut self, mut watch: LinkWatch) -> Result<Infallible, Error> {
        let mut audit = tokio::time::interval(AUDIT_INTERVAL);
        audit.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = watch.next() => match event {
                    Some(LinkEvent::Present(link)) => self.consider(link).await?,
                    Some(LinkEvent::Gone(index)) => self.forget(index).await?,
                    Some(LinkEvent::Stripped(index)) => self.attach_again(index, false).await,
                    Some(LinkEvent::Overrun) | None => {
                        // What the old watch still holds is older than the list will be.
                        watch = LinkWatch::start()?;
                        self.list().await?;
                    }
                },
                Some(Ok(index)) = self.first_queries.join_next() => self.attach_again(index, true).await,
                _ = audit.tick() => self.audit().await?,
            }
            self.count();
        }
    }

    async fn list(&mut self) -> Result<(), Error> {
        let mut present = Link::list().await?;
        self.uplinks = network::uplinks(&self.node.local_ips).unwrap_or_else(|error| {
            warn!("{error}");
            Vec::new()
        });
        let indices: BTreeSet<u32> = present.iter().map(|link| link.index).collect();
        let known = self.hooks.links().into_iter().chain(self.links.keys().copied());
        for gone in known.filter(|index| !indices.contains(index)).collect::<Vec<_>>() {
            self.forget(gone).await?;
        }
        // A plugin's links first, so that no pod takes a detour that the plugin would break.
        present.sort_by_key(|link| !EBPF_CNI_LINKS.contains(&link.name.as_str()));
        for link in present {
            self.consider(link).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn consider(&mut self, link: Link) -> Result<(), Error> {
        if EBPF_CNI_LINKS.contains(&link.name.as_str())
            && self.path.writer.bar_detours(&self.path.maps)?
        {
            warn!("failover and interception are off: {} shows an eBPF network plugin", link.name);
        }
        if !self.wants(&link) {
            self.drop_state(link.index);
            return self.hooks.detach(link.index).await;
        }
        match self.links.get_mut(&link.index) {
            Some((known, State::Failed)) if *known != link => self.attach(link, false).await,
            Some((known, _)) if known.kind != link.kind => self.attach(link, false).await,
            Some((known, _)) => *known = link,
            None => self.attach(link, false).await,
        }
        Ok(())
    }

    fn wants(&self, link: &Link) -> bool {
        match link.kind {
            LinkKind::Other => false,
            _ if !self.patterns.is_empty() => self.patterns.iter().any(|it| it.matches(&link.name)),
            kind => kind != LinkKind::Ethernet && !self.uplinks.contains(&link.index),
        }
    }

    async fn attach_again(&mut self, index: u32, has_asked: bool) {
        if let Some((link, state)) = self.links.get(&index) {
            let has_asked = has_asked || matches!(state, State::Attached);
            self.attach(link.clone(), has_asked).await;
        }
    }

    async fn attach(&mut self, link: Link, has_asked: bool) {
        let former = self.drop_state(link.index);
        let Link { index, ref name, .. } = link;
        let state = self.hooks.attach(&link, has_asked).await.and_then(|attached| match attached {
            Attach::Added if matches!(former, Some(State::Attached)) => {
                warn!("restored our programs on {name}, which someone had removed");
                self.path.restored.fetch_add(1, Relaxed);
                Ok(State::Attached)
            }
            Attach::Added | Attach::Kept => Ok(State::Attached),
            Attach::Occupied => {
                info!("leaving {name} to userspace: it has an ingress qdisc");
                Ok(State::LeftToUserspace)
            }
            Attach::TooEarly => {
                let asked = first_query(index, self.node.port)?;
                Ok(State::AwaitingQuery(self.first_queries.spawn(async move {
                    asked.await;
                    index
                })))
            }
        });
        let state = state.unwrap_or_else(|error| {
            // A link that has just been renamed or deleted is no cause for a warning.
            if matches!(former, Some(State::Failed)) || !link.exists() {
                debug!("leaving {name} to userspace: {error}");
            } else {
                warn!("leaving {name} to userspace: {error}");
            }
            State::Failed
        });
        self.links.insert(index, (link, state));
    }

    async fn forget(&mut self, index: u32) -> Result<(), Error> {
        self.drop_state(index);
        self.hooks.forget(index).await
    }

    fn drop_state(&mut self, index: u32) -> Option<State> {
        let (_, state) = self.links.remove(&index)?;
        if let State::AwaitingQuery(waiting) = &state {
            waiting.abort();
        }
        Some(state)
    }

    async fn audit(&mut self) -> Result<(), Error> {
        if !self.hooks.are_pinned() {
            self.hooks.pin()?;
        }
        let in_force: BTreeSet<Attachment> =
            self.pins().layout().attachments().into_iter().collect();
        let needs_repair = |(link, state): &&(Link, State)| match state {
            State::Attached => (self.hooks.wanted_on(link))
                .any(|hook| !in_force.contains(&Attachment { link: link.index, hook })),
            State::Failed => true,
            State::AwaitingQuery(_) | State::LeftToUserspace => false,
        };
        let broken: Vec<u32> =
            self.links.values().filter(needs_repair).map(|it| it.0.index).collect();
        for index in broken {
            self.attach_again(index, false).await;
        }
        Ok(())
    }

    fn count(&self) -> usize {
        let attached = self.links.values().filter(|it| matches!(it.1, State::Attached)).count();
        self.path.attached.store(attached, Relaxed);
        attached
    }
}
