//! The way of one query, from its bytes to its reply's, whichever transport carries them.

use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use nodedns_abi::{Event, MILLISECOND};
use nodedns_resolver::{Answer, Asker, Failure, Outcome, Query, Question, Step, Style, Zone};

use super::Worker;
use super::site::{Site, View};
use crate::clock;
use crate::observe::Served;
use crate::shares::Place;
use crate::upstream::Fetcher;

/// How long a client waits for upstream when a stale answer is at hand: past the second retry, and
/// short of the 1 s after which injected pods give up.
const PATIENCE: u64 = 800 * MILLISECOND;

/// A query that waits on upstream.
pub(super) struct Miss {
    view: Rc<View>,
    query: Query,
    asker: Asker,
    received: u64,
    _place: Place,
}

impl Worker {
    /// Appends the reply to `out` if it can be made at once, or nothing if `message` gets none.
    /// Otherwise gives the miss, for [`Self::pursue`].
    pub(super) fn serve(
        self: &Rc<Self>,
        view: &Rc<View>,
        message: &[u8],
        asker: &Asker,
        now: u64,
        out: &mut Vec<u8>,
    ) -> Option<Rc<Miss>> {
        let query = Query::parse(message, view.scope)?;
        let (resolver, question) = (&view.generation.resolver, &query.question);
        let zone = view.zone(question);
        let mut recent = self.recent.borrow_mut();
        let refused;
        let outcome = match resolver.begin(&mut recent, zone, &query, asker, now) {
            Step::Repeat(answer) => Outcome::Hit(answer),
            Step::Reply { outcome, refresh } => {
                match outcome {
                    Outcome::New(answer) => self.publish(view, answer),
                    // The kernel passed the query on, so it may lack the answer.
                    Outcome::Hit(answer) if !asker.tcp => self.publish(view, answer),
                    _ => {}
                }
                if refresh {
                    self.refresh(view, question.clone(), *asker);
                }
                outcome
            }
            Step::Fetch => {
                if let Some(_place) = self.shared.misses.take(asker.client.ip()) {
                    let (view, asker) = (view.clone(), *asker);
                    return Some(Rc::new(Miss { view, query, asker, received: now, _place }));
                }
                refused = resolver.settle(zone, question, Err(Failure::Overloaded), now);
                if matches!(refused, Outcome::Failed(_)) && !asker.tcp && !self.refusals.allow(now)
                {
                    self.shared.observers.ignored.fetch_add(1, Relaxed);
                    return None;
                }
                refused.as_ref()
            }
        };
        self.reply(&query, asker, zone, outcome, [now, now], out);
        None
    }

    /// Resolves a miss in a task of its own. `deliver` gets its outcome, for [`Self::conclude`].
    pub(super) fn pursue(
        self: &Rc<Self>,
        miss: Rc<Miss>,
        deliver: impl FnOnce(&Self, Rc<Miss>, Outcome) + 'static,
    ) {
        let worker = self.clone();
        tokio::task::spawn_local(async move {
            let Miss { view, query, asker, received, .. } = &*miss;
            let mut fetch = pin!(worker.fetch(view, &query.question, asker));
            tokio::select! {
                biased;
                outcome = &mut fetch => deliver(&worker, miss.clone(), outcome),
                Some(stale) = stand_in(view, &query.question, *received) => {
                    deliver(&worker, miss.clone(), stale);
                    fetch.await;
                }
            }
        });
    }

    /// Appends the reply to a miss.
    pub(super) fn conclude(&self, miss: &Miss, outcome: &Outcome, out: &mut Vec<u8>) {
        let Miss { view, query, asker, received, .. } = miss;
        let zone = view.zone(&query.question);
        self.reply(query, asker, zone, outcome.as_ref(), [*received, clock::now()], out);
    }

    fn reply(
        &self,
        query: &Query,
        asker: &Asker,
        zone: &Zone,
        outcome: Outcome<&Answer>,
        [received, replied]: [u64; 2],
        out: &mut Vec<u8>,
    ) {
        // A plain count would fall in step with a client that asks for A and AAAA in turn.
        self.turn.update(|turn| turn.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        let style = Style { zone, tcp: asker.tcp, now: replied, turn: self.turn.get() >> 16 };
        let start = out.len();
        outcome.write(out, query, style);
        let served =
            Served { query, asker, zone, outcome, reply: &out[start..], received, replied };
        self.observer.borrow_mut().served(&served);
    }

    pub(super) fn refresh_for_kernel(self: &Rc<Self>, site: &Site, event: &Event) {
        let Some(question) = Question::of_event(event) else { return };
        let view = site.view();
        if view.generation.resolver.note_kernel_hits(view.zone(&question), &question, event.hits) {
            let client = (IpAddr::from(event.client), event.port).into();
            self.refresh(&view, question, Asker { client, listener: site.address, tcp: false });
        }
    }

    /// Fetches an answer that no client waits for, at the expense of the one who prompted it.
    fn refresh(self: &Rc<Self>, view: &Rc<View>, question: Question, asker: Asker) {
        let Some(place) = self.shared.misses.take(asker.client.ip()) else { return };
        self.observer.borrow_mut().prefetched(view.zone(&question), &asker);
        let (worker, view) = (self.clone(), view.clone());
        tokio::task::spawn_local(async move {
            worker.fetch(&view, &question, &asker).await;
            drop(place);
        });
    }

    async fn fetch(&self, view: &View, question: &Question, asker: &Asker) -> Outcome {
        let (generation, zone) = (&view.generation, view.zone(question));
        let resolver = &generation.resolver;
        let fetch = async || {
            // Another thread's fetch may have ended since the cache was looked at.
            let outcome = if let Some(answer) = resolver.current(question, clock::now()) {
                Outcome::Hit(answer)
            } else {
                let upstreams = &generation.upstreams;
                let fetcher = Fetcher { upstreams, pools: &self.pools, observer: &self.observer };
                let result = resolver.resolve(zone, question, asker, &fetcher).await;
                resolver.settle(zone, question, result, clock::now())
            };
            match &outcome {
                // The kernel may still hold the answer that this one replaces.
                Outcome::New(answer) if !answer.suits_kernel() && !answer.is_failure() => {
                    self.shared.kernel.remove(question.variant, question.wire());
                }
                Outcome::New(answer) | Outcome::Hit(answer) => self.publish(view, answer),
                Outcome::Stale(_) | Outcome::Failed(_) => {}
            }
            outcome
        };
        generation.flights.share(question, fetch).await
    }

    fn publish(&self, view: &View, answer: &Answer) {
        if answer.suits_kernel() && !view.generation.resolver.is_retired() {
            let kernel = &self.shared.kernel;
            kernel.publish(answer.variant(), answer.replay(), answer.body(), answer.hits());
        }
    }
}

/// A stale answer, once it is clear that upstream will not answer in time. A stale denial could
/// hide a new name that a slow upstream is about to report, so it needs the upstreams to be down.
async fn stand_in(view: &View, question: &Question, received: u64) -> Option<Outcome> {
    let (generation, zone) = (&view.generation, view.zone(question));
    let stale = || generation.resolver.fall_back(zone, question, clock::now());
    let is_down = || {
        let forward = zone.server.forwards.iter().find(|forward| forward.takes(question.name()));
        forward.and_then(|it| generation.upstreams.group(it)).is_some_and(|group| group.is_down())
    };
    let is_denial = stale()?.as_ref().answer().is_ok_and(Answer::is_denial);
    if !is_down() {
        clock::sleep_until(received + PATIENCE).await;
    }
    stale().filter(|_| !is_denial || is_down())
}
