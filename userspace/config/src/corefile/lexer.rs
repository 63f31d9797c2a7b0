//! A Corefile's text as words, braces and line ends, with its variables filled in.

use std::net::Ipv6Addr;

use crate::{Environment, Place, Problem};

#[derive(Debug, PartialEq, Eq)]
pub enum Token {
    Word(String),
    Open,
    Close,
    LineEnd,
}

/// One of node-cache's `__PILLAR__` variables, with its values or the reason that it has none.
pub type Pillar = (&'static str, Result<Vec<String>, &'static str>);

pub struct Lexer<'a> {
    pub env: &'a dyn Environment,
    pub pillars: &'a [Pillar],
}

impl Lexer<'_> {
    pub fn tokens(&self, mut text: &str, file: &Place) -> Result<Vec<(Token, Place)>, Problem> {
        let mut tokens = Vec::new();
        let mut line = 1;
        loop {
            text = text.trim_start_matches(|c: char| c != '\n' && c.is_whitespace());
            let at = file.line(line);
            let word_len = text.find(|c: char| c == '#' || c.is_whitespace()).unwrap_or(text.len());
            let (found, len) = match text.chars().next() {
                None => return Ok(tokens),
                Some('#') => (Ok(vec![]), text.find('\n').unwrap_or(text.len())),
                Some('\n') => (Ok(vec![Token::LineEnd]), 1),
                Some('"') => {
                    let len =
                        quoted_len(text).ok_or_else(|| at.problem("this quote is never closed"))?;
                    let word = self.with_variables(&text[1..len - 1].replace("\\\"", "\""));
                    (Ok(vec![Token::Word(word)]), len)
                }
                Some(_) => (self.bare(&text[..word_len]), word_len),
            };
            let found = found.map_err(|cause| at.problem(cause))?;
            tokens.extend(found.into_iter().map(|token| (token, at.clone())));
            line += text[..len].matches('\n').count();
            text = &text[len..];
        }
    }

    fn bare(&self, word: &str) -> Result<Vec<Token>, String> {
        Ok(match word {
            "{" => vec![Token::Open],
            "}" => vec![Token::Close],
            "{}" => vec![Token::Open, Token::Close],
            _ => {
                let words = self.with_pillars(self.with_variables(word))?;
                let words = words.iter().flat_map(|word| word.split_whitespace());
                words.map(|word| Token::Word(word.into())).collect()
            }
        })
    }

    /// Fills in `{$NAME}` and `{%NAME%}`. What a variable holds is not searched for more.
    fn with_variables(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once('{') {
            filled += before;
            let variable = (rest.strip_prefix('$').and_then(|rest| rest.split_once('}')))
                .or_else(|| rest.strip_prefix('%')?.split_once("%}"));
            match variable {
                Some((name, _)) => filled += &self.env.variable(name).unwrap_or_default(),
                None => filled.push('{'),
            }
            text = variable.map_or(rest, |(_, after)| after);
        }
        filled + text
    }

    /// Repeats the word for each value, so that `__PILLAR__LOCAL__DNS__:8080` suits any addresses.
    fn with_pillars(&self, word: String) -> Result<Vec<String>, String> {
        let mut words = vec![word];
        for (name, values) in self.pillars {
            let mut filled = Vec::new();
            for word in words {
                let Some((before, after)) = word.split_once(name) else {
                    filled.push(word);
                    continue;
                };
                let values =
                    values.as_ref().map_err(|cause| format!("{name} has no value: {cause}"))?;
                filled.extend(values.iter().map(|value| {
                    if after.starts_with(':') && value.parse::<Ipv6Addr>().is_ok() {
                        format!("{before}[{value}]{after}")
                    } else {
                        format!("{before}{value}{after}")
                    }
                }));
            }
            words = filled;
        }
        Ok(words)
    }
}

/// The length of the quoted word that `text` starts with, both quotes included.
fn quoted_len(text: &str) -> Option<usize> {
    let mut escaped = false;
    let close = text.bytes().skip(1).position(|byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    });
    close.map(|close| close + 2)
}
