//! `cache [TTL] [ZONES…]`.

use std::time::Duration;

use super::statement::Statement;
use crate::{Cache, Domain, Prefetch, Problem, Retention, ServeStale, StaleMode};

/// RFC 2181 8.
pub const MAX_TTL: u32 = i32::MAX as u32;

pub fn parse(it: &Statement) -> Result<Cache, Problem> {
    let everything = [Domain::root()];
    let args = it.args();
    let (max_ttl, zones) = match &args[..] {
        [ttl, zones @ ..] if ttl.parse::<i128>().is_ok() => {
            (Some(it.number(ttl, 1..=MAX_TTL)?), zones)
        }
        [ttl, ..] if it.duration(ttl).is_ok() => {
            return Err(it.problem("the TTL is a bare number of seconds"));
        }
        zones => (None, zones),
    };
    let mut cache = Cache { zones: it.zones(zones, &everything)?, ..Cache::coredns(max_ttl) };

    for option in it.options()? {
        match (option.name().as_str(), &option.args()[..]) {
            ("success", _) => retention(option, &mut cache.success)?,
            ("denial", _) => retention(option, &mut cache.denial)?,
            ("prefetch", _) => cache.prefetch = prefetch(option)?,
            ("serve_stale", _) => cache.serve_stale = serve_stale(option)?,
            ("servfail", [text]) => {
                cache.servfail =
                    option.duration_in(text, Duration::ZERO..=Duration::from_mins(5))?;
            }
            ("disable", ["success", zones @ ..]) => {
                cache.success.disabled = option.zones(zones, &everything)?
            }
            ("disable", ["denial", zones @ ..]) => {
                cache.denial.disabled = option.zones(zones, &everything)?
            }
            ("keepttl", []) => cache.keep_ttl = true,
            _ => {
                return Err(option.expected(
                    "success, denial, prefetch, serve_stale, servfail DURATION, \
                     disable success|denial [ZONES…] or keepttl",
                ));
            }
        }
    }
    Ok(cache)
}

fn retention(it: &Statement, retention: &mut Retention) -> Result<(), Problem> {
    let args = it.args();
    if !(1..=3).contains(&args.len()) {
        return Err(it.expected("CAPACITY [TTL [MINTTL]] after it"));
    }
    retention.capacity = Some(it.number(args[0], 0..=u32::MAX as usize)?);
    if let Some(text) = args.get(1) {
        retention.max_ttl = it.number(text, 1..=MAX_TTL)?;
    }
    if let Some(text) = args.get(2) {
        retention.min_ttl = it.number(text, 0..=MAX_TTL)?;
    }
    Ok(())
}

fn prefetch(it: &Statement) -> Result<Option<Prefetch>, Problem> {
    let args = it.args();
    let (args, percent) = match args.split_last().map(|(last, rest)| (rest, last.strip_suffix('%')))
    {
        Some((rest, Some(percent))) => (rest, it.number(percent, 10..=90)?),
        _ => (&args[..], 10),
    };
    let (hits, window) = match args {
        [hits] => (hits, Duration::from_mins(1)),
        [hits, window] => (hits, it.duration(window)?),
        _ => return Err(it.expected("prefetch AMOUNT [DURATION] [PERCENTAGE%]")),
    };
    let hits = it.number(hits, 0..=u32::MAX)?;
    Ok((hits > 0).then_some(Prefetch { hits, window, percent }))
}

fn serve_stale(it: &Statement) -> Result<Option<ServeStale>, Problem> {
    let args = it.args();
    let (args, mode) = match &args[..] {
        [rest @ .., last] if last.eq_ignore_ascii_case("verify") => (rest, StaleMode::Verify),
        [rest @ .., last] if last.eq_ignore_ascii_case("immediate") => (rest, StaleMode::Immediate),
        rest => (rest, StaleMode::Immediate),
    };
    let max_age = match args {
        [] => Duration::from_hours(1),
        [text] => it.duration(text)?,
        _ => return Err(it.expected("serve_stale [DURATION] [immediate|verify]")),
    };
    Ok((!max_age.is_zero()).then_some(ServeStale { max_age, mode }))
}
