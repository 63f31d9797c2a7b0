//! A query thread: a runtime of its own, with its own sockets on every address.
//!
//! A hit is served where it is read, with no task and no allocation. A miss gets a task.

mod batch;
mod refusals;
mod serve;
mod site;
mod tcp;
mod udp;

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nodedns_abi::Event;
use nodedns_resolver::Recent;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use self::refusals::Refusals;
use self::site::Site;
use crate::Generation;
use crate::clock::Ticker;
use crate::kernel::Kernel;
use crate::observe::{Observer, Observers};
use crate::shares::Shares;
use crate::sockets::Sockets;
use crate::upstream::{self, Pools};

/// How many queries may wait on upstreams, and how many TCP clients may be connected.
const MAX_MISSES: usize = 4096;
const MAX_CONNECTIONS: usize = 2048;
/// How many refreshes may wait for a thread to take them.
const MAX_ORDERS: usize = 1024;
const BEAT: Duration = Duration::from_millis(250);

/// What all query threads share.
pub(crate) struct Shared {
    pub kernel: Kernel,
    pub observers: Observers,
    misses: Shares,
    connections: Shares,
}

impl Shared {
    pub fn new(kernel: Kernel, observers: Observers) -> Self {
        let (misses, connections) = (Shares::new(MAX_MISSES), Shares::new(MAX_CONNECTIONS));
        Self { kernel, observers, misses, connections }
    }
}

/// Orders are carried out between queries. Where one has a sender, it is dropped when all is done.
pub(crate) enum Order {
    /// Serve under new settings, on these new sockets too, and close those that are not in them.
    Adopt(Arc<Generation>, Vec<Sockets>, oneshot::Sender<()>),
    /// Do nothing: whatever the thread was in the middle of is then over.
    Fence(oneshot::Sender<()>),
    Refresh(Box<Event>),
    /// Take no more queries, and answer those that were taken.
    Drain(oneshot::Sender<()>),
    Exit,
}

struct Worker {
    index: usize,
    shared: Arc<Shared>,
    recent: RefCell<Recent>,
    observer: RefCell<Observer>,
    pools: Pools,
    refusals: Refusals,
    /// Counts replies, to rotate address records by.
    turn: Cell<u32>,
}

/// Starts a thread that serves nothing until it is told what to adopt.
pub(crate) fn spawn(index: usize, shared: Arc<Shared>) -> io::Result<mpsc::Sender<Order>> {
    let (sender, orders) = mpsc::channel(MAX_ORDERS);
    let (report, started) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(format!("query-{index}")).spawn(move || {
        let (runtime, beat) = match start_runtime() {
            Ok(started) => started,
            Err(error) => return drop(report.send(error)),
        };
        drop(report);
        let worker = Rc::new(Worker {
            index,
            recent: RefCell::default(),
            observer: shared.observers.for_thread().into(),
            pools: Pools::default(),
            refusals: Refusals::default(),
            turn: 0.into(),
            shared,
        });
        runtime.block_on(worker.obey(orders, beat));
    })?;
    started.recv().map_or(Ok(sender), Err)
}

fn start_runtime() -> io::Result<(LocalRuntime, Ticker)> {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let beat = runtime.block_on(async { Ticker::new(BEAT) })?;
    Ok((runtime, beat))
}

impl Worker {
    async fn obey(self: Rc<Self>, mut orders: mpsc::Receiver<Order>, beat: Ticker) {
        let mut sites: Vec<Rc<Site>> = Vec::new();
        let mut listeners = JoinSet::new();
        let mut probes = JoinSet::new();
        loop {
            let order = tokio::select! {
                order = orders.recv() => order.unwrap_or(Order::Exit),
                () = beat.tick() => {
                    self.shared.kernel.beat(self.index);
                    continue;
                }
                // A socket that nobody reads is worse than none, so this ends the daemon.
                Some(ended) = listeners.join_next() => match ended {
                    Ok(Ok(())) => continue,
                    Ok(Err(error)) => return tracing::error!("a listener failed: {error}"),
                    Err(panic) => return tracing::error!("a listener failed: {panic}"),
                },
            };
            match order {
                Order::Adopt(generation, sockets, _done) => {
                    self.recent.take();
                    self.pools.prune();
                    sites.retain(|site| site.adopt(&generation));
                    for Sockets { address, udp, tcp } in sockets {
                        let site = Site::new(address, &generation);
                        listeners.spawn_local(udp::listen(self.clone(), site.clone(), udp));
                        listeners.spawn_local(tcp::listen(self.clone(), site.clone(), tcp));
                        sites.push(site);
                    }
                    if self.index == 0 {
                        probes.abort_all();
                        probes = self.probe(&generation);
                    }
                }
                Order::Fence(_done) => {}
                Order::Refresh(event) => {
                    if let Some(site) =
                        sites.iter().find(|it| it.view().scope == event.variant.scope)
                    {
                        self.refresh_for_kernel(site, &event);
                    }
                }
                Order::Drain(done) => {
                    let done = Rc::new(done);
                    sites.drain(..).for_each(|site| site.close(Some(done.clone())));
                }
                Order::Exit => return,
            }
        }
    }

    /// The tasks end when the set is dropped.
    fn probe(self: &Rc<Self>, generation: &Generation) -> JoinSet<()> {
        let mut probes = JoinSet::new();
        for group in generation.upstreams.groups() {
            for peer in &group.peers {
                let (worker, group, peer) = (self.clone(), group.clone(), peer.clone());
                probes.spawn_local(
                    async move { upstream::watch(&worker.pools, &group, &peer).await },
                );
            }
        }
        probes
    }
}
