//! `hosts [FILE [ZONES…]]`.

use std::path::PathBuf;

use super::Lowering;
use super::statement::Statement;
use crate::{Domain, HostTable, Hosts, Place, Problem};

/// Enough to show what is wrong with a file that is not a hosts file at all.
const MAX_WARNINGS: usize = 10;

impl Lowering<'_> {
    pub fn hosts(&mut self, it: &Statement, served: &[Domain]) -> Result<Hosts, Problem> {
        let everything = [Domain::root()];
        let args = it.args();
        let (file, zones) = args.split_first().unwrap_or((&"/etc/hosts", &[]));
        let mut hosts = Hosts {
            file: PathBuf::from(file),
            table: Default::default(),
            zones: it.zones(zones, served)?,
            ttl: 3600,
            reverse: true,
            fallthrough: Vec::new(),
        };

        let mut table = HostTable::default();
        match self.env.read_optional(&hosts.file)? {
            Some(text) => {
                let skipped = table.insert_lines(&text, &Place::file(&hosts.file));
                self.warnings.extend(skipped.into_iter().take(MAX_WARNINGS));
            }
            None => self.warnings.push(it.problem(format_args!("{file} does not exist yet"))),
        }
        for option in it.options()? {
            match (option.name().as_str(), &option.args()[..]) {
                ("ttl", [seconds]) => hosts.ttl = option.number(seconds, 1..=65535)?,
                ("no_reverse", []) => hosts.reverse = false,
                ("fallthrough", zones) => hosts.fallthrough = option.zones(zones, &everything)?,
                ("reload", [interval]) => _ = option.duration(interval)?,
                (first, [_, ..]) if first.contains(['.', ':']) => {
                    option.check(table.insert_line(option.words.iter().map(String::as_str)))?;
                }
                _ => {
                    return Err(option.expected(
                        "ADDRESS NAMES…, ttl SECONDS, no_reverse, reload DURATION or fallthrough [ZONES…]",
                    ));
                }
            }
        }
        table.restrict(&hosts.zones);
        Ok(Hosts { table: table.into(), ..hosts })
    }
}
