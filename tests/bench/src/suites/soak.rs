//! A long run under steady load, with pods, settings and daemons coming and going.

use std::sync::atomic::Ordering;
use std::thread::{scope, sleep};

use crate::client::{Load, WRONG_ANSWERS};
use crate::names::Names;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Section, median};
use crate::servers::{Server, corefile};
use crate::site::Site;

const STEPS: u32 = 200;
/// Kills end here, or a leak would have no time to show.
const LAST_KILL: u32 = 80;

pub fn run(options: &Options, section: &mut Section) {
    let (time, site) = (options.long(600), Site::new(30));
    let load = Load::of(Names::zipf(10_000));
    let configure = |step: u32| {
        let max_ttl = 30 - step / 10 % 2;
        site.node.write("/etc/Corefile", corefile(site.upstream.ip.v4, 20_000, max_ttl));
        site.node
            .write("/etc/hosts.yaml", format!("- domain: step{step}.example\n  ip: 192.0.2.1\n"));
    };
    let start = || site.start(Server::Nodedns, "--conf /etc/Corefile --hosts /etc/hosts.yaml");

    configure(0);
    let (mut daemon, mut memory) = (start(), Vec::new());
    let tally = scope(|scope| {
        let client = scope.spawn(|| load.paced(&site.pod, 10_000, time));
        let begun = std::time::Instant::now();
        for step in 1..=STEPS {
            let pod = site.node.pod();
            load.ask(&pod, 200);
            pod.delete();
            configure(step);
            if step <= LAST_KILL && step % 10 == 5 {
                daemon.kill();
                daemon = start();
            }
            memory.push(site.memory(&daemon, "VmRSS"));
            sleep((time * step / STEPS).saturating_sub(begun.elapsed()));
        }
        client.join().expect("a client")
    });

    section.ours(
        format!("queries in {time:?}, with 200 pods and reloads and 8 kills"),
        tally.sent as f64,
    );
    section.ours("lost", tally.lost());
    let earlier =
        section.ours("memory from 50% to 70% of the run, MiB", median(memory[100..140].to_vec()));
    let later = section.ours("memory in the last 20%, MiB", median(memory[160..].to_vec()));
    section.target("wrong answers", WRONG_ANSWERS.load(Ordering::Relaxed) as f64, AtMost(0.0), "");
    section.target("memory growth", later / earlier, AtMost(1.05), "×");
}
