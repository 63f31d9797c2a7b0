//! Short ways to make and read DNS messages.

use std::net::IpAddr;

use hickory_proto::op::{Edns, Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};

/// A query with RD, a random ID and no EDNS. The name keeps its letter case.
pub fn query(name: &str, kind: RecordType) -> Message {
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(absolute(name), kind));
    message
}

pub fn with_edns(mut message: Message, buffer: u16) -> Message {
    message.edns.get_or_insert_with(Edns::new).set_max_payload(buffer);
    message
}

/// A recursive server's reply with no records.
pub fn reply_to(query: &Message, code: ResponseCode) -> Message {
    let mut reply = Message::error_msg(query.metadata.id, query.metadata.op_code, code);
    reply.metadata.recursion_desired = query.metadata.recursion_desired;
    reply.metadata.checking_disabled = query.metadata.checking_disabled;
    reply.metadata.recursion_available = true;
    reply.queries = query.queries.clone();
    reply.edns = query.edns.as_ref().map(|asked| {
        let mut edns = Edns::new();
        edns.set_max_payload(4096).set_dnssec_ok(asked.flags().dnssec_ok);
        edns
    });
    reply
}

/// Parses `NAME TTL TYPE DATA`, such as `web.example. 30 A 192.0.2.1`.
#[track_caller]
pub fn record(line: &str) -> Record {
    let fields: Vec<_> = line.splitn(4, ' ').collect();
    let [name, ttl, kind, data] = fields[..] else { panic!("not NAME TTL TYPE DATA: {line}") };
    let data = RData::try_from_str(kind.parse().expect(line), data).expect(line);
    Record::from_rdata(absolute(name), ttl.parse().expect(line), data)
}

/// The A and AAAA records of the answer section, in order.
pub fn addresses(reply: &Message) -> Vec<IpAddr> {
    reply.answers.iter().filter_map(|record| record.data.ip_addr()).collect()
}

fn absolute(name: &str) -> Name {
    let mut name = Name::from_ascii(name).expect(name);
    name.set_fqdn(true);
    name
}
