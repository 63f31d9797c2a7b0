//! Tells a client its own address, port and transport, in the records that CoreDNS uses.

use super::address_record;
use crate::wire::{rcode, rtype};
use crate::{Asker, Origin, Question, Record, Response, Section};
use nodedns_abi::dns::MAX_NAME_LEN;

pub fn answer(question: &Question, asker: &Asker) -> Response {
    let ip = asker.client.ip().to_canonical();
    let address = address_record(Section::Additional, question.name(), 0, ip);
    let transport = if asker.tcp { b"\x04_tcp" } else { b"\x04_udp" };
    let [high, low] = asker.client.port().to_be_bytes();
    let port = Record {
        owner: [transport, question.name()].concat(),
        rtype: rtype::SRV,
        data: vec![0, 0, 0, 0, high, low, 0],
        ..address.clone()
    };
    let records = [address, port].into_iter().filter(|record| record.owner.len() <= MAX_NAME_LEN);
    Response::local(Origin::Whoami, rcode::NOERROR, records.collect())
}
