//! Queries that the daemon answers.

use crate::client::Load;
use crate::names::{CLUSTER, Names, OUTSIDE};
use crate::options::Options;
use crate::report::Bound::AtLeast;
use crate::report::Section;
use crate::servers::Server::{self, Coredns, Unbound};

pub fn hits(options: &Options, section: &mut Section) {
    let (all, hot) = (options.start(&Server::CACHES, "--datapath off"), Load::of(Names::HOT));
    all.iter().for_each(|contender| contender.warm(&hot));
    for window in [1, 32] {
        let (load, what) = (hot.clone().window(window), format!("{window} in flight"));
        let rates = options.compare(&all, |contender| contender.rate(&load, options.round()));
        let rates = section.row(format!("answers/s, 4 clients, {what} each"), rates);
        section.target(format!("{what}: to CoreDNS"), rates.ratio_to(Coredns), AtLeast(2.5), "×");
        section.target(format!("{what}: to Unbound"), rates.ratio_to(Unbound), AtLeast(1.0), "×");
    }
}

pub fn misses(options: &Options, section: &mut Section) {
    for (what, zone) in [("UDP upstream", OUTSIDE), ("TCP upstream", CLUSTER)] {
        let all = options.start(&Server::MAIN, "");
        let load = Load { zone: zone.into(), ..Load::of(Names::New).window(32) };
        let rates = options.compare(&all, |contender| contender.rate(&load, options.round()));
        let rates = section.row(format!("{what}, answers/s"), rates);
        section.target(format!("{what}: to CoreDNS"), rates.ratio_to(Coredns), AtLeast(2.0), "×");
        section.target(format!("{what}: to Unbound"), rates.ratio_to(Unbound), AtLeast(1.2), "×");
    }
}

pub fn tcp(options: &Options, section: &mut Section) {
    let (all, load) = (options.start(&Server::CACHES, ""), Load::of(Names::HOT).window(64));
    for contender in &all {
        contender.warm(&load);
        // dnsdist caches for each transport apart.
        load.pipelined_rate(&contender.site.pod, options.round());
    }
    let rates = options.compare(&all, |c| load.pipelined_rate(&c.site.pod, options.round()));
    let rates = section.row("answers/s, 64 in flight", rates);
    section.target("to the fastest peer", rates.ratio_to_highest_peer(), AtLeast(2.0), "×");
}
