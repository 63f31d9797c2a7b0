//! What an [`Upstream`](crate::Upstream) knows.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::{Pair, record, reply_to};

const LONGEST_CHAIN: usize = 8;

/// The addresses that an upstream makes up for a name, whatever its case or final dot.
pub fn addresses_of(name: &str) -> Pair {
    let mut hasher = DefaultHasher::new();
    name.trim_end_matches('.').to_ascii_lowercase().hash(&mut hasher);
    let hash = hasher.finish();
    let [a, b, c, ..] = hash.to_le_bytes();
    Pair::new([240, a, b, c], [0x2001, 0xdb8, 0, 0, 0, 0, (hash >> 16) as u16, hash as u16])
}

pub(crate) struct Zone {
    pub records: Vec<Record>,
    pub makes_up_addresses: bool,
    /// Of made-up records and denials.
    pub ttl: u32,
}

impl Zone {
    pub fn answer(&self, query: &Message) -> Message {
        let Some(question) = query.queries.first() else {
            return reply_to(query, ResponseCode::FormErr);
        };
        let mut reply = reply_to(query, ResponseCode::NoError);
        let mut name = question.name.clone();
        for _ in 0..LONGEST_CHAIN {
            let records = self.records_of(&name);
            let of = |kind| records.iter().filter(move |record| record.record_type() == kind);
            if of(question.query_type).next().is_some() {
                reply.answers.extend(of(question.query_type).cloned());
                return reply;
            }
            if records.is_empty() {
                reply.metadata.response_code = ResponseCode::NXDomain;
            }
            let Some(alias) = of(RecordType::CNAME).next() else { break };
            if let RData::CNAME(target) = &alias.data {
                name = target.0.clone();
            }
            reply.answers.push(alias.clone());
        }
        let (zone, ttl) = (name.trim_to(1), self.ttl);
        reply.add_authority(record(&format!(
            "{zone} {ttl} SOA ns.test. ops.test. 1 60 60 60 {ttl}"
        )));
        reply
    }

    fn records_of(&self, name: &Name) -> Vec<Record> {
        let listed: Vec<_> = self.records.iter().filter(|r| r.name == *name).cloned().collect();
        let text = name.to_ascii().to_ascii_lowercase();
        if !listed.is_empty() || !self.makes_up_addresses || text.starts_with("nx") {
            return listed;
        }
        let made_up = |ip: IpAddr| Record::from_rdata(name.clone(), self.ttl, ip.into());
        addresses_of(&text).both().map(made_up).into()
    }
}
