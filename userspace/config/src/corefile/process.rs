//! `health`, `ready` and `prometheus`, which concern the whole process whatever block they are in.

use std::net::SocketAddr;
use std::time::Duration;

use super::Lowering;
use super::statement::Statement;
use crate::{Problem, parse_endpoint};

impl Lowering<'_> {
    pub fn health(&mut self, it: &Statement) -> Result<(), Problem> {
        let endpoints = &mut self.settings.endpoints;
        endpoints.health.extend(addresses(it, ":8080")?);
        for option in it.options()? {
            let ("lameduck", &[text]) = (option.name().as_str(), &option.args()[..]) else {
                return Err(option.expected("lameduck DURATION"));
            };
            endpoints.lameduck =
                option.duration_in(text, Duration::ZERO..=Duration::from_hours(1))?;
        }
        Ok(())
    }

    pub fn ready(&mut self, it: &Statement) -> Result<(), Problem> {
        self.settings.endpoints.ready.extend(addresses(it, ":8181")?);
        it.options()?.iter().try_for_each(|option| {
            match (option.name().as_str(), &option.args()[..]) {
                ("monitor", ["until-ready" | "continuously"]) => Ok(()),
                _ => Err(option.expected("monitor until-ready or continuously")),
            }
        })
    }

    pub fn prometheus(&mut self, it: &Statement) -> Result<(), Problem> {
        self.settings.endpoints.metrics.extend(addresses(it, "localhost:9153")?);
        it.no_options()
    }
}

fn addresses(it: &Statement, default: &str) -> Result<Vec<SocketAddr>, Problem> {
    let texts = Some(it.args()).filter(|args| !args.is_empty()).unwrap_or_else(|| vec![default]);
    texts.into_iter().map(|text| it.check(parse_endpoint(text))).collect()
}
