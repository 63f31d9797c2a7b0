//! Directives that make answers, or change the names in them.

use std::hash::{Hash, Hasher};

use ipnet::Ipv6Net;
use regex::Regex;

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
    /// Applied to the owner names of the reply.
    pub answer_names: Vec<Substitution>,
    /// Applied to the names within the reply's records.
    pub answer_values: Vec<Substitution>,
}

/// Works on names as text, in lower case and with the final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Substitution {
    Exact {
        from: String,
        to: String,
    },
    Prefix {
        from: String,
        to: String,
    },
    Suffix {
        from: String,
        to: String,
    },
    Substring {
        from: String,
        to: String,
    },
    /// `{1}` in `to` stands for the first group.
    Regex {
        from: Pattern,
        to: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// `None` matches any type.
    pub query_type: Option<u16>,
    pub zones: Vec<Domain>,
    /// Empty matches any name.
    pub patterns: Vec<Pattern>,
    pub rcode: u16,
    pub answer: Vec<RecordTemplate>,
    pub authority: Vec<RecordTemplate>,
    pub additional: Vec<RecordTemplate>,
    /// Names in these zones that match no pattern are passed on; others get SERVFAIL.
    pub fallthrough: Vec<Domain>,
}

/// A record in zone-file form, with parts taken from the query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecordTemplate(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(String),
    Name,
    Zone,
    Type,
    Match(usize),
    Group(String),
}

/// A regular expression that compares by its text.
#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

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
