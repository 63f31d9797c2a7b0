//! Directives that resolve one name in place of another.

use std::hash::{Hash, Hasher};
use std::str::FromStr;

use ipnet::Ipv6Net;
use regex::bytes::{Regex, RegexBuilder};

use crate::Domain;

/// Names under `alias` resolve as they would under `domain`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Alias {
    pub alias: Domain,
    pub domain: Domain,
}

/// AAAA records made from A records (RFC 6147).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dns64 {
    pub prefix: Ipv6Net,
    /// Whether names that have AAAA records are translated too.
    pub translate_all: bool,
    /// Whether queries that came over IPv4 are translated too.
    pub allow_ipv4: bool,
}

/// One `rewrite name` rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rewrite {
    pub question: Substitution,
    /// Whether later rules are skipped once this one has matched.
    pub stop: bool,
    /// Whether the rule is undone on every name of the reply, not just on the question's.
    pub auto: bool,
    /// Applied to the owner names of the reply.
    pub answer_names: Vec<Substitution>,
    /// Applied to the names within the reply's records.
    pub answer_values: Vec<Substitution>,
}

/// Works on names as text, in lower case and with the final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Substitution {
    pub from: NameMatch,
    /// After a regular expression, `{1}` stands for its first group.
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NameMatch {
    Exact(String),
    Prefix(String),
    Suffix(String),
    Substring(String),
    Regex(Pattern),
}

impl Substitution {
    /// `None` if the name does not match.
    pub fn apply(&self, name: &str) -> Option<String> {
        let to = &self.to;
        let new = match &self.from {
            NameMatch::Exact(from) => (name == from).then(|| to.clone()),
            NameMatch::Prefix(from) => name.strip_prefix(from).map(|rest| format!("{to}{rest}")),
            NameMatch::Suffix(from) => name.strip_suffix(from).map(|rest| format!("{rest}{to}")),
            NameMatch::Substring(from) => name.contains(from).then(|| name.replace(from, to)),
            NameMatch::Regex(Pattern(regex)) => {
                let groups = regex.captures(name.as_bytes())?;
                let fill = |text: &str| {
                    let (index, rest) = text.split_once('}')?;
                    let group = groups.iter().nth(index.parse().ok()?)?;
                    Some(format!("{}{rest}", group.map_or("", |group| &name[group.range()])))
                };
                let mut parts = to.split('{');
                let head = parts.next().map(str::to_owned);
                std::iter::once(head).chain(parts.map(fill)).collect()
            }
        }?;
        Some(if new.ends_with('.') { new } else { new + "." })
    }
}

/// A regular expression over ASCII text, which compares by its source.
#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        RegexBuilder::new(text).unicode(false).build().map(Self).map_err(|error| {
            let report = error.to_string();
            let cause = report.rsplit("error: ").next().unwrap_or_default();
            format!("{text:?} is not a regular expression: {cause}")
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}
