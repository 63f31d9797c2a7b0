//! A line of a Corefile with its block, and the ways to read its arguments.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use ipnet::IpNet;

use crate::{Domain, Place, Problem, parse_duration};

#[derive(Clone, Debug)]
pub struct Statement {
    /// Never empty.
    pub words: Vec<String>,
    pub block: Option<Vec<Statement>>,
    pub at: Place,
}

impl Statement {
    /// The first word, in lower case.
    pub fn name(&self) -> String {
        self.words[0].to_ascii_lowercase()
    }

    pub fn args(&self) -> Vec<&str> {
        self.words[1..].iter().map(String::as_str).collect()
    }

    /// The lines of the block, which may have none of their own.
    pub fn options(&self) -> Result<&[Statement], Problem> {
        let options = self.block.as_deref().unwrap_or_default();
        options.iter().try_for_each(Self::no_options)?;
        Ok(options)
    }

    pub fn no_options(&self) -> Result<(), Problem> {
        match self.block.iter().flatten().next() {
            Some(option) => {
                Err(option.at.problem(format_args!("`{}` takes no options", self.name())))
            }
            None => Ok(()),
        }
    }

    pub fn problem(&self, cause: impl Display) -> Problem {
        self.at.problem(format_args!("{}: {cause}", self.words[0]))
    }

    /// For a line that has none of the `forms` that may stand here.
    pub fn expected(&self, forms: &str) -> Problem {
        self.at.problem(format_args!("cannot use `{}`: expected {forms}", self.words.join(" ")))
    }

    pub fn check<T>(&self, result: Result<T, impl Display>) -> Result<T, Problem> {
        result.map_err(|cause| self.problem(cause))
    }

    pub fn number<T>(&self, text: &str, range: RangeInclusive<T>) -> Result<T, Problem>
    where
        T: FromStr + PartialOrd + Display,
    {
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (low, high) = range.into_inner();
            self.problem(format_args!("{text:?} is not a number from {low} to {high}"))
        })
    }

    pub fn duration(&self, text: &str) -> Result<Duration, Problem> {
        self.check(parse_duration(text))
    }

    pub fn duration_in(
        &self,
        text: &str,
        range: RangeInclusive<Duration>,
    ) -> Result<Duration, Problem> {
        Some(self.duration(text)?).filter(|duration| range.contains(duration)).ok_or_else(|| {
            let (low, high) = range.into_inner();
            self.problem(format_args!("{text} is not between {low:?} and {high:?}"))
        })
    }

    /// The zones that `texts` name, or `default` if there are none.
    pub fn zones(&self, texts: &[&str], default: &[Domain]) -> Result<Vec<Domain>, Problem> {
        let mut zones = Vec::new();
        for text in texts.iter().map(|text| text.trim_end_matches(',')) {
            match text.parse() {
                Ok(network) => zones.extend(reverse_zones(network)),
                Err(_) => zones.push(self.check(text.parse::<Domain>())?),
            }
        }
        Ok(if zones.is_empty() { default.to_vec() } else { zones })
    }

    pub fn rcode(&self, text: &str) -> Result<u16, Problem> {
        let code = match text.to_ascii_uppercase().as_str() {
            "NOERROR" => ResponseCode::NoError,
            "FORMERR" => ResponseCode::FormErr,
            "SERVFAIL" => ResponseCode::ServFail,
            "NXDOMAIN" => ResponseCode::NXDomain,
            "NOTIMP" => ResponseCode::NotImp,
            "REFUSED" => ResponseCode::Refused,
            _ => {
                let known = "NOERROR, FORMERR, SERVFAIL, NXDOMAIN, NOTIMP or REFUSED";
                return Err(self.problem(format_args!("{text:?} is not {known}")));
            }
        };
        Ok(code.into())
    }
}

/// A network that ends within a label takes a zone for each value of that label.
fn reverse_zones(network: IpNet) -> impl Iterator<Item = Domain> {
    let label_bits = if network.addr().is_ipv4() { 8 } else { 4 };
    let bits = network.prefix_len().next_multiple_of(label_bits);
    let subnets = network.trunc().subnets(bits).expect("a longer prefix, within the address");
    subnets.map(move |subnet| Domain::reverse_zone(subnet.addr(), bits))
}
