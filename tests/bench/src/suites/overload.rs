//! More new names than can be answered.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::client::{Load, TIMEOUT, Tally};
use crate::names::{HOT, Names};
use crate::options::Options;
use crate::report::Bound::{AtMost, Under};
use crate::report::Section;
use crate::servers::Server;
use crate::site::{Contender, LONG_TTL};

pub fn outage(options: &Options, section: &mut Section) {
    const RATE: u32 = 5000;
    let (silence, after) = (options.long(20), Duration::from_secs(4));
    let [peak, hits_lost, forgotten, recovery] = options.each(&Server::MAIN, |server| {
        let contender = Contender::start(server, LONG_TTL, "");
        let (site, hot) = (&contender.site, Load::of(Names::HOT));
        contender.warm(&hot);
        site.upstream.set_silent(true);
        let (hits, misses, returned) = scope(|scope| {
            let hits = scope.spawn(|| hot.paced(&site.pod, 500, silence));
            let misses =
                scope.spawn(|| Load::of(Names::New).paced(&site.pod, RATE, silence + after));
            sleep(silence);
            site.upstream.set_silent(false);
            let returned = Instant::now();
            (hits.join().expect("a client"), misses.join().expect("a client"), returned)
        });
        let recovery = seconds_to_normal(&misses, returned, RATE, after);
        [contender.memory("VmHWM"), hits.lost(), forgotten(&contender), recovery]
    });
    let peak = section.row(format!("peak memory in {silence:?} of silence, MiB"), peak).ours();
    let hits_lost = section.row("hits lost meanwhile", hits_lost).ours();
    let forgotten = section.row("cached names lost, of 5,000", forgotten).ours();
    let recovery = section.row(format!("seconds until normal, up to {after:?}"), recovery).ours();
    section.target("peak memory", peak, Under(48.0), " MiB");
    section.target("hits and cached names lost", hits_lost + forgotten, AtMost(0.0), "");
    section.target("normal after", recovery, AtMost(1.0), " s");
}

/// The start of the first tenth of a second in which 95% of the queries were answered promptly.
fn seconds_to_normal(tally: &Tally, from: Instant, rate: u32, limit: Duration) -> f64 {
    let tenth = Duration::from_millis(100);
    let is_normal = |step: &u32| {
        let span = from + tenth * *step..from + tenth * (step + 1);
        let prompt =
            tally.timings.iter().filter(|(sent, took)| span.contains(sent) && *took < tenth);
        prompt.count() as f64 >= 0.95 * f64::from(rate) / 10.0
    };
    let steps = limit.div_duration_f64(tenth) as u32;
    f64::from((0..steps).find(is_normal).unwrap_or(steps)) / 10.0
}

/// How many of the hot names go unanswered without the upstream.
fn forgotten(contender: &Contender) -> f64 {
    sleep(TIMEOUT);
    contender.site.upstream.set_silent(true);
    Load::of(Names::HOT).paced(&contender.site.pod, HOT, Duration::from_secs(1)).lost()
}

pub fn flood(options: &Options, section: &mut Section) {
    let time = options.long(15);
    let [sent, hits, misses, forgotten] = options.each(&Server::MAIN, |server| {
        let contender = Contender::start(server, LONG_TTL, "");
        let (quiet, loud) = (&contender.site.pod, contender.site.node.pod());
        contender.warm(&Load::of(Names::HOT));
        let [flood, hits, misses] = scope(|scope| {
            [(Names::New, &loud, 60_000), (Names::HOT, quiet, 500), (Names::New, quiet, 100)]
                .map(|(names, pod, rate)| {
                    scope.spawn(move || Load::of(names).paced(pod, rate, time))
                })
                .map(|client| client.join().expect("a client"))
        });
        let sent = flood.sent as f64 / time.as_secs_f64();
        [sent, hits.percent_lost(), misses.percent_lost(), forgotten(&contender)]
    });
    section.row(format!("new names a second from the loud pod, for {time:?}"), sent);
    let hits = section.row("the quiet pod's hits lost, %", hits).ours();
    let misses = section.row("its misses lost, %", misses).ours();
    let forgotten = section.row("its cached names lost, of 5,000", forgotten).ours();
    section.target("hits lost", hits, Under(0.1), "%");
    section.target("misses lost", misses, Under(1.0), "%");
    section.target("cached names lost", forgotten, AtMost(0.0), "");
}
