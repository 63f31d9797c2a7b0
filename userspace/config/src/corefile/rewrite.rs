//! `rewrite name` and `dns64`.

use ipnet::Ipv6Net;

use super::statement::Statement;
use crate::{Dns64, Domain, NameMatch, Pattern, Problem, Rewrite, Substitution};

const USAGE: &str = "rewrite [stop|continue] name [exact|prefix|suffix|substring|regex] FROM TO \
                     [answer auto|name FROM TO|value FROM TO]…; only names can be rewritten";

pub fn parse(it: &Statement) -> Result<Rewrite, Problem> {
    // The rule may be spread over the lines of a block.
    let mut words = it.args();
    words.extend(it.options()?.iter().flat_map(|line| &line.words).map(String::as_str));
    let (stop, words) = match &words[..] {
        ["continue", rest @ ..] => (false, rest),
        ["stop", rest @ ..] | rest => (true, rest),
    };
    let (kind, from, to, mut rest) = match words {
        [
            "name",
            kind @ ("exact" | "prefix" | "suffix" | "substring" | "regex"),
            from,
            to,
            rest @ ..,
        ] => (*kind, from, to, rest),
        ["name", from, to, rest @ ..] => ("exact", from, to, rest),
        _ => return Err(it.expected(USAGE)),
    };
    let mut rewrite = Rewrite {
        question: it.check(substitution(kind, from, to))?,
        stop,
        auto: kind == "exact",
        answer_names: Vec::new(),
        answer_values: Vec::new(),
    };
    while !rest.is_empty() {
        rest = match rest.strip_prefix(&["answer"]).unwrap_or(rest) {
            ["auto", rest @ ..] => {
                rewrite.auto = true;
                rest
            }
            [part @ ("name" | "value"), from, to, rest @ ..] => {
                let list = if *part == "name" {
                    &mut rewrite.answer_names
                } else {
                    &mut rewrite.answer_values
                };
                list.push(it.check(substitution("regex", from, to))?);
                rest
            }
            _ => return Err(it.expected(USAGE)),
        };
    }
    Ok(rewrite)
}

fn substitution(kind: &str, from: &str, to: &str) -> Result<Substitution, String> {
    let lower = str::to_ascii_lowercase;
    let absolute = |text: &str| format!("{}.", lower(text).trim_end_matches('.'));
    let name = |text: &str| text.parse::<Domain>().map(|name| name.to_string());
    let (from, to) = match kind {
        "exact" => (NameMatch::Exact(name(from)?), name(to)?),
        "prefix" => (NameMatch::Prefix(lower(from)), lower(to)),
        "suffix" => (NameMatch::Suffix(absolute(from)), absolute(to)),
        "substring" => (NameMatch::Substring(lower(from)), lower(to)),
        _ => {
            let pattern: Pattern = from.parse()?;
            let is_group = |text: &str| {
                let index = text.split_once('}').and_then(|(index, _)| index.parse::<usize>().ok());
                index.is_some_and(|index| index < pattern.0.captures_len())
            };
            if !to.split('{').skip(1).all(is_group) {
                return Err(format!("{to} names a group that {from} does not have"));
            }
            (NameMatch::Regex(pattern), lower(to))
        }
    };
    Ok(Substitution { from, to })
}

pub fn dns64(it: &Statement) -> Result<Dns64, Problem> {
    let prefix = match it.args()[..] {
        [] => prefix_of(it, "64:ff9b::/96")?,
        [text] => prefix_of(it, text)?,
        _ => return Err(it.expected("dns64 [PREFIX]")),
    };
    let mut dns64 = Dns64 { prefix, translate_all: false, allow_ipv4: false };
    for option in it.options()? {
        match (option.name().as_str(), &option.args()[..]) {
            ("prefix", [text]) => dns64.prefix = prefix_of(option, text)?,
            ("translate_all", []) => dns64.translate_all = true,
            ("allow_ipv4", []) => dns64.allow_ipv4 = true,
            _ => return Err(option.expected("prefix PREFIX, translate_all or allow_ipv4")),
        }
    }
    Ok(dns64)
}

/// RFC 6052 2.2.
fn prefix_of(it: &Statement, text: &str) -> Result<Ipv6Net, Problem> {
    let prefix = text
        .parse::<Ipv6Net>()
        .ok()
        .filter(|net| [32, 40, 48, 56, 64, 96].contains(&net.prefix_len()));
    prefix.map(|net| net.trunc()).ok_or_else(|| {
        it.problem(format_args!("{text:?} is not an IPv6 prefix of 32, 40, 48, 56, 64 or 96 bits"))
    })
}
