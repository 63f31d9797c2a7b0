//! The pieces that our nftables rules are made of.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use netlink_packet_netfilter::NetfilterProtoFamily as Family;
use netlink_packet_netfilter::nftables::{
    Cmp, DataAttribute, Expressions, Immediate, Meta, MetaKey, Operator, Payload, Register,
    Verdict, VerdictAttribute,
};
use nix::libc::{self, NFT_PAYLOAD_NETWORK_HEADER, NFT_PAYLOAD_TRANSPORT_HEADER};
use rtnetlink::packet_core::DefaultNla;

pub const NFTA_MATCH_NAME: u16 = 1;
const NFTA_MATCH_REV: u16 = 2;
const NFTA_MATCH_INFO: u16 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Protocol {
    Tcp = libc::IPPROTO_TCP as u8,
    Udp = libc::IPPROTO_UDP as u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    From,
    To,
}

/// Packets of a protocol from or to an address and port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow(pub Protocol, pub Direction, pub SocketAddr);

impl Protocol {
    pub const BOTH: [Self; 2] = [Self::Udp, Self::Tcp];

    pub fn name(self) -> &'static str {
        if self == Self::Udp { "udp" } else { "tcp" }
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let direction = if self.1 == Direction::To { "to" } else { "from" };
        write!(f, "{} {direction} {}", self.0.name(), self.2)
    }
}

impl Flow {
    /// Matches it in a table of the given family.
    pub fn matcher(self, table: Family) -> Vec<Expressions> {
        let offset = if self.1 == Direction::To { 2 } else { 0 };
        let port = payload_is(NFT_PAYLOAD_TRANSPORT_HEADER, offset, &self.2.port().to_be_bytes());
        [self.portless(table), port].concat()
    }

    /// Matches it as iptables would: before 1.8.8 it cannot list a port that is matched natively.
    pub fn iptables_matcher(self, table: Family) -> Vec<Expressions> {
        // `xt_udp` and `xt_tcp` start alike: a range of source ports, then one of destination ports.
        let (port, any) = ([self.2.port(); 2], [0, u16::MAX]);
        let ranges = if self.1 == Direction::To { [any, port] } else { [port, any] };
        let mut info: Vec<u8> =
            ranges.as_flattened().iter().flat_map(|p| p.to_ne_bytes()).collect();
        info.resize(16, 0);
        let attributes = vec![
            DefaultNla::new(NFTA_MATCH_NAME, format!("{}\0", self.0.name()).into()),
            DefaultNla::new(NFTA_MATCH_REV, vec![0; 4]),
            DefaultNla::new(NFTA_MATCH_INFO, info),
        ];
        let port = Expressions::Other { expression_type: "match".into(), attributes };
        [self.portless(table), vec![port, statement("counter")]].concat()
    }

    /// The same match as arguments of iptables.
    pub fn iptables_arguments(self) -> String {
        let end = if self.1 == Direction::To { 'd' } else { 's' };
        format!("-{end} {} -p {} --{end}port {}", self.2.ip(), self.0.name(), self.2.port())
    }

    /// The same match in the language of nft.
    pub fn nft_words(self) -> String {
        let end = if self.1 == Direction::To { 'd' } else { 's' };
        let ip = if self.2.is_ipv4() { "ip" } else { "ip6" };
        format!("{ip} {end}addr {} {} {end}port {}", self.2.ip(), self.0.name(), self.2.port())
    }

    fn portless(self, table: Family) -> Vec<Expressions> {
        let Self(protocol, direction, address) = self;
        let ip = octets(address.ip());
        let source_offset = if address.is_ipv4() { 12 } else { 8 };
        let offset = source_offset + if direction == Direction::To { ip.len() as u32 } else { 0 };
        let family = meta_is(MetaKey::Nfproto, &[family_of(address.ip()).into()]);
        [
            if table == Family::Inet { family } else { Vec::new() },
            payload_is(NFT_PAYLOAD_NETWORK_HEADER, offset, &ip),
            meta_is(MetaKey::L4Proto, &[protocol as u8]),
        ]
        .concat()
    }
}

pub fn family_of(ip: IpAddr) -> Family {
    if ip.is_ipv4() { Family::IPv4 } else { Family::IPv6 }
}

pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub fn arrives_by(link: u32) -> Vec<Expressions> {
    meta_is(MetaKey::Iif, &link.to_ne_bytes())
}

/// `NF_ACCEPT` or `NF_DROP`.
pub fn verdict(code: libc::c_int) -> Expressions {
    let code = VerdictAttribute::Code(Verdict::Other(code as u32));
    Expressions::Immediate(vec![
        Immediate::DestinationRegister(Register::Verdict),
        Immediate::Data(DataAttribute::Verdict(vec![code])),
    ])
}

/// One that takes no argument, such as `notrack`.
pub fn statement(name: &str) -> Expressions {
    Expressions::Other { expression_type: name.into(), attributes: Vec::new() }
}

pub fn equals(value: &[u8]) -> Expressions {
    Expressions::Cmp(vec![
        Cmp::SourceRegister(Register::Reg1),
        Cmp::Op(Operator::Equal),
        Cmp::Data(DataAttribute::Value(value.into())),
    ])
}

fn meta_is(key: MetaKey, value: &[u8]) -> Vec<Expressions> {
    let load = Expressions::Meta(vec![Meta::Key(key), Meta::DestinationRegister(Register::Reg1)]);
    vec![load, equals(value)]
}

fn payload_is(header: libc::c_int, offset: u32, value: &[u8]) -> Vec<Expressions> {
    let load = Expressions::Payload(vec![
        Payload::DestinationRegister(Register::Reg1),
        Payload::Base(header as u32),
        Payload::Offset(offset),
        Payload::Len(value.len() as u32),
    ]);
    vec![load, equals(value)]
}
