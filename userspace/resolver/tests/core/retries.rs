use hickory_proto::op::ResponseCode::{self, FormErr, NoError, ServFail};
use nodedns_abi::MILLISECOND;
use nodedns_config::Forward;
use nodedns_resolver::{Attempt, Failure, Next, Report, Retries};

use crate::lab::response;

/// What upstream does about an attempt, and after how many milliseconds. `None` is silence.
type Behaviour = Option<(u64, Report)>;

struct Run {
    /// Each attempt, and its time in milliseconds.
    sent: Vec<(u64, Attempt)>,
    ended_at: u64,
    rcode: Result<u16, Failure>,
}

fn run(forward: &Forward, servers: usize, mut upstream: impl FnMut(Attempt) -> Behaviour) -> Run {
    let (mut retries, first) = Retries::start(forward, servers, 0);
    let (mut now, mut next, mut sent, mut due) = (0, Next::Send(first), Vec::new(), Vec::new());
    loop {
        match next {
            Next::Done(result) => {
                return Run { sent, ended_at: now, rcode: result.map(|it| it.rcode) };
            }
            Next::Send(attempt) => {
                sent.push((now, attempt));
                due.extend(upstream(attempt).map(|(delay, report)| (now + delay, attempt, report)));
                due.sort_by_key(|(at, ..)| *at);
            }
            Next::Wait => {}
        }
        now = retries.deadline() / MILLISECOND;
        next = if due.first().is_some_and(|(at, ..)| *at <= now) {
            let (at, attempt, report) = due.remove(0);
            now = at;
            retries.reported(attempt, report, now * MILLISECOND)
        } else {
            retries.timed_out()
        };
    }
}

fn plain() -> Forward {
    Forward::to(Vec::new())
}

fn reply(delay: u64, code: ResponseCode) -> Behaviour {
    Some((delay, Report::Replied(response(code, &[]).unwrap())))
}

#[test]
fn silence_gets_one_retry_in_500_ms_two_in_a_second_and_ends_in_four() {
    let run = run(&plain(), 2, |_| None);
    let sent: Vec<_> = run.sent.iter().map(|(at, attempt)| (*at, attempt.server)).collect();
    assert_eq!(sent, [(0, 0), (300, 1), (650, 0), (1400, 1), (2200, 0), (3100, 1)]);
    assert_eq!((run.ended_at, run.rcode), (4000, Err(Failure::Timeout)));
}

#[test]
fn a_slow_reply_to_the_first_attempt_counts() {
    let run = run(&plain(), 1, |_| reply(2000, NoError));
    assert_eq!((run.ended_at, run.rcode), (2000, Ok(0)));
}

#[test]
fn a_refusal_moves_on_at_once_and_ends_when_all_have_refused() {
    let refusal = || Some((1, Report::Unreachable));
    let third = run(&plain(), 3, |it| if it.server < 2 { refusal() } else { reply(1, NoError) });
    assert_eq!((third.ended_at, third.rcode), (3, Ok(0)));
    let none = run(&plain(), 1, |_| refusal());
    assert_eq!((none.sent.len(), none.rcode), (2, Err(Failure::Unreachable)));
}

#[test]
fn one_server_refusing_does_not_cut_short_the_wait_for_another() {
    let run = run(&plain(), 2, |it| match it.server {
        0 => reply(2000, NoError),
        _ => Some((1, Report::Unreachable)),
    });
    assert_eq!((run.ended_at, run.rcode), (2000, Ok(0)));
}

#[test]
fn truncation_moves_to_tcp_with_time_for_a_slow_server() {
    let run = run(&plain(), 1, |it| {
        if it.tcp { reply(2500, NoError) } else { Some((2500, Report::Truncated)) }
    });
    assert_eq!((run.ended_at, run.rcode), (5000, Ok(0)));
    assert!(run.sent.iter().all(|(at, attempt)| attempt.tcp == (*at >= 2500)));
}

#[test]
fn formerr_is_tried_once_more_without_edns() {
    let old =
        run(
            &plain(),
            1,
            |it| if it.edns { Some((1, Report::Rejected(1))) } else { reply(1, NoError) },
        );
    assert_eq!(old.rcode, Ok(0));
    let adamant = run(&plain(), 1, |_| reply(1, FormErr));
    assert_eq!((adamant.sent.len(), adamant.rcode), (2, Ok(1)));
}

#[test]
fn servfail_is_passed_on_unless_failover_names_it() {
    let upstream = |it: Attempt| reply(1, if it.server < 2 { ServFail } else { NoError });
    let failover = Forward { failover: vec![2], ..plain() };
    assert_eq!(run(&plain(), 3, upstream).rcode, Ok(2));
    assert_eq!(run(&failover, 3, upstream).rcode, Ok(0));
    assert_eq!(run(&failover, 2, upstream).rcode, Ok(2));
}
