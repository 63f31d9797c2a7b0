//! The `template` directive: answers made from the question.

use std::str::FromStr;

use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::{Domain, Pattern};

/// What CoreDNS gives a record that states none.
const DEFAULT_TTL: u32 = 3600;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// `None` matches any type.
    pub query_type: Option<RecordType>,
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
pub struct RecordTemplate(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Piece {
    Text(String),
    Field(Field),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Name,
    Zone,
    Type,
    Match(usize),
    Group(String),
}

impl RecordTemplate {
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Field(field) => Some(field),
            Piece::Text(_) => None,
        })
    }

    pub fn render(&self, value: impl Fn(&Field) -> String) -> Result<Record, String> {
        let text: String = (self.0.iter())
            .map(|piece| match piece {
                Piece::Text(text) => text.clone(),
                Piece::Field(field) => value(field),
            })
            .collect();
        parse_record(&text).map_err(|cause| format!("{text:?} is not a record: {cause}"))
    }
}

/// Parses `OWNER [TTL] [IN] TYPE DATA`, in which every name is absolute.
fn parse_record(mut text: &str) -> Result<Record, String> {
    let mut word = || {
        let (word, rest) =
            text.trim_start().split_once(char::is_whitespace).ok_or("it ends early")?;
        text = rest;
        Ok::<_, &str>(word)
    };
    let mut owner = Name::from_ascii(word()?).map_err(|error| error.to_string())?;
    owner.set_fqdn(true);
    let mut ttl = DEFAULT_TTL;
    let record_type = loop {
        let word = word()?.to_ascii_uppercase();
        match word.parse() {
            Ok(seconds) => ttl = seconds,
            Err(_) if word == "IN" => {}
            Err(_) => {
                break word.parse::<RecordType>().map_err(|_| format!("unknown type {word}"))?;
            }
        }
    };
    let data = RData::try_from_str(record_type, text).map_err(|error| error.to_string())?;
    Ok(Record::from_rdata(owner, ttl, data))
}

impl FromStr for RecordTemplate {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some((before, rest)) = text.split_once("{{") {
            let (action, after) = rest.split_once("}}").ok_or("a {{ is never closed")?;
            let words: Vec<_> = action.split_whitespace().collect();
            let piece = match words[..] {
                [".Class"] => Some(Piece::Text("IN".into())),
                _ => field(&words).map(Piece::Field),
            };
            pieces.push(Piece::Text(before.into()));
            pieces.push(piece.ok_or_else(|| {
                format!(
                    "{{{{{action}}}}} is not supported: use .Name, .Zone, .Class, .Type, \
                     .Group.NAME or index .Match N"
                )
            })?);
            text = after;
        }
        pieces.push(Piece::Text(text.into()));
        Ok(Self(pieces))
    }
}

fn field(words: &[&str]) -> Option<Field> {
    match words {
        [".Name"] => Some(Field::Name),
        [".Zone"] => Some(Field::Zone),
        [".Type"] => Some(Field::Type),
        ["index", ".Match", index] => index.parse().ok().map(Field::Match),
        [word] => word.strip_prefix(".Group.").map(|name| Field::Group(name.into())),
        _ => None,
    }
}
