//! DNS data as dig prints it. Clients and upstreams chose these bytes, so only printable ASCII
//! comes out.

use hickory_proto::rr::{Name, RData, Record};
use nodedns_resolver::wire::rcode::BADVERS;
pub use nodedns_resolver::wire::rcode::name as rcode;
pub use nodedns_resolver::wire::rtype::name as record_type;

pub fn parse_rcode(text: &str) -> Result<u16, &'static str> {
    let named = (0..=BADVERS).find(|&code| rcode(code).eq_ignore_ascii_case(text));
    named.or(text.parse().ok()).ok_or("expected a number or a name, such as NXDOMAIN or SERVFAIL")
}

pub fn name(name: &Name) -> String {
    let labels = name.iter().map(|label| escaped(label, b" .\\\"();") + ".");
    Some(labels.collect::<String>()).filter(|text| !text.is_empty()).unwrap_or(".".to_owned())
}

pub fn record_data(record: &Record) -> String {
    match &record.data {
        RData::CNAME(target) => name(target),
        RData::NS(target) => name(target),
        RData::PTR(target) => name(target),
        RData::MX(mx) => format!("{} {}", mx.preference, name(&mx.exchange)),
        RData::SRV(srv) => {
            format!("{} {} {} {}", srv.priority, srv.weight, srv.port, name(&srv.target))
        }
        RData::TXT(txt) => {
            let strings = txt.txt_data.iter().map(|it| format!("\"{}\"", escaped(it, b"\\\"")));
            strings.collect::<Vec<_>>().join(" ")
        }
        other => escaped(other.to_string().as_bytes(), b""),
    }
}

/// RFC 1035, 5.1.
fn escaped(bytes: &[u8], special: &[u8]) -> String {
    let escape = |&byte: &u8| match (byte, special.contains(&byte)) {
        (b'!'..=b'~', true) => format!("\\{}", char::from(byte)),
        (b' '..=b'~', false) => char::from(byte).to_string(),
        _ => format!("\\{byte:03}"),
    };
    bytes.iter().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::rdata::TXT;

    use super::*;

    #[test]
    fn no_byte_reaches_a_terminal_as_it_came() {
        let odd = Name::from_labels([&b"\x1b[2J\n"[..], b"a.b c\xff"]).unwrap();
        assert_eq!(name(&odd), r"\027[2J\010.a\.b\032c\255.");
        assert_eq!(name(&Name::root()), ".");
        let txt = RData::TXT(TXT::try_new([&b"a \"b\"\t"[..], b""].into_iter()).unwrap());
        assert_eq!(record_data(&Record::from_rdata(odd, 1, txt)), r#""a \"b\"\009" """#);
    }
}
