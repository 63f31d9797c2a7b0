//! The hosts entries that an earlier daemon left on the node. They are served until the ConfigMap
//! has been read, so that a restart while it is bad or out of reach deletes nothing.

use std::net::IpAddr;

use nodedns_abi::Replay;
use nodedns_config::{Domain, HostTable, Settings, any_holds};
use nodedns_datapath::{Maps, PinDir};
use nodedns_host::etc_hosts;
use nodedns_resolver::wire::rtype;
use nodedns_resolver::{Record, Response};

pub fn hosts(settings: &Settings) -> HostTable {
    let in_file = settings.node.etc_hosts.as_deref().and_then(|file| etc_hosts::read(file).ok()?);
    in_file.or_else(|| in_kernel(settings)).unwrap_or_default()
}

fn in_kernel(settings: &Settings) -> Option<HostTable> {
    let maps = Maps::open(&PinDir::new(&settings.datapath.pin_dir)).ok()?;
    let mut table = HostTable::default();
    let visited = maps.answers.for_each(|answer| {
        let is_entry = answer.head.replay.fresh_ms == Replay::FOREVER;
        let response = is_entry.then(|| Response::parse(answer.message())).flatten();
        for (name, ip) in response.iter().flat_map(|it| &it.records).filter_map(entry) {
            // Those under an alias are made anew from the others.
            if !any_holds(&settings.cluster.aliases, name.wire()) {
                let _ = table.insert(name, ip);
            }
        }
    });
    visited.ok().map(|()| table)
}

fn entry(record: &Record) -> Option<(Domain, IpAddr)> {
    let ip = match record.rtype {
        rtype::A => <[u8; 4]>::try_from(&record.data[..]).ok()?.into(),
        rtype::AAAA => <[u8; 16]>::try_from(&record.data[..]).ok()?.into(),
        _ => return None,
    };
    Some((Domain::from_wire(&record.owner)?, ip))
}
