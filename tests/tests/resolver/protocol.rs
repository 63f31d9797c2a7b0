//! Queries that are odd, malformed or none at all, each about a name that is cached.

use hickory_proto::op::OpCode;
use hickory_proto::rr::rdata::opt::EdnsOption;
use nodedns_tests::RecordType::A;
use nodedns_tests::ResponseCode::{FormErr, NoError, NotImp, Refused};
use nodedns_tests::*;

use crate::lab::*;

const NAME: &str = "web.example.";

/// A query with EDNS whose answer the server now holds.
fn cached(lab: &Lab) -> Message {
    let query = with_edns(query(NAME, A), 1232);
    lab.check_cached(&query, |reply| assert_eq!(reply.answers.len(), 1));
    query
}

fn rcode(reply: &[u8]) -> ResponseCode {
    ResponseCode::from_low(reply[3] & 15)
}

#[test]
fn rfc8906_3_1_3_unknown_flags_are_ignored_and_not_echoed() {
    everywhere(|lab| {
        let mut query = bytes(&cached(lab));
        let edns_flags = query.len() - 3;
        query[3] |= 0x40;
        query[edns_flags] |= 0x40;
        lab.check_each(&query, |reply| {
            assert_eq!((rcode(reply), parsed(reply).answers.len()), (NoError, 1));
            assert_eq!((reply[3] & 0x40, reply[reply.len() - 3]), (0, 0));
        });
    });
}

#[test]
fn rfc8906_3_1_4_an_unknown_opcode_gets_notimp() {
    everywhere(|lab| {
        let mut whole = cached(lab);
        whole.metadata.op_code = OpCode::Status;
        let header_only = vec![0x12, 0x34, 15 << 3, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        for query in [bytes(&whole), header_only] {
            lab.check_each(&query, |reply| {
                assert_eq!((rcode(reply), &reply[..2]), (NotImp, &query[..2]));
                assert_eq!(reply[2] & 0xf8, query[2] & 0x78 | 0x80);
            });
        }
    });
}

#[test]
fn rfc8906_3_2_2_a_later_edns_version_gets_badvers_with_the_question() {
    everywhere(|lab| {
        let mut query = cached(lab);
        query.edns.as_mut().unwrap().set_version(1);
        lab.check_each(&bytes(&query), |reply| {
            let reply = parsed(reply);
            assert_eq!((u16::from(reply.response_code), reply.version()), (16, 0));
            assert!(reply.queries == query.queries && reply.answers.is_empty());
        });
    });
}

#[test]
fn rfc8906_3_2_3_an_unknown_option_is_ignored_and_not_echoed() {
    everywhere(|lab| {
        let mut query = cached(lab);
        query.edns.as_mut().unwrap().options_mut().insert(EdnsOption::Unknown(100, vec![1, 2, 3]));
        lab.check_cached(&query, |reply| {
            assert_eq!(reply.answers.len(), 1);
            assert!(reply.edns.as_ref().unwrap().options().as_ref().is_empty());
        });
    });
}

#[test]
fn rfc6891_6_2_3_a_buffer_below_512_counts_as_512() {
    everywhere(|lab| {
        lab.check_cached(&with_edns(query(NAME, A), 512), |reply| assert!(!reply.truncation));
        let mut query = bytes(&cached(lab));
        let size = query.len() - 8;
        query[size..size + 2].copy_from_slice(&[0, 20]);
        lab.check_each(&query, |reply| assert_eq!(parsed(reply).answers.len(), 1));
    });
}

#[test]
fn rfc1035_4_1_1_a_malformed_query_gets_formerr() {
    everywhere(|lab| {
        let good = bytes(&cached(lab));
        let (question, opt) = good[12..].split_at(good.len() - 12 - 11);
        let message = |questions: u8, additional: u8, parts: &[&[u8]]| {
            [&good[..4], &[0, questions, 0, 0, 0, 0, 0, additional], &parts.concat()].concat()
        };
        let too_long = [&b"\x3f"[..], &[b'a'; 63]].concat().repeat(4);
        let cases = [
            ("no question", message(0, 0, &[])),
            ("two questions", message(2, 0, &[question, question])),
            ("half a question", message(1, 0, &[&question[..6]])),
            ("a pointer to itself", message(1, 0, &[b"\xc0\x0c\0\x01\0\x01"])),
            ("a name of 257 bytes", message(1, 0, &[&too_long, b"\0\0\x01\0\x01"])),
            ("two OPT records", message(1, 2, &[question, opt, opt])),
            ("half an OPT record", message(1, 1, &[question, &opt[..5]])),
        ];
        for (case, query) in cases {
            // One socket each, since Unbound takes repeated FORMERRs to one port for a loop.
            let reply = lab.client().exchange(&query).expect(case);
            assert_eq!((rcode(&reply), &reply[..2]), (FormErr, &query[..2]), "{case}");
        }
    });
}

#[test]
fn rfc5936_2_2_a_zone_transfer_is_refused() {
    everywhere(|lab| {
        for kind in [RecordType::AXFR, RecordType::IXFR] {
            assert_eq!(lab.tcp_client().lookup("example", kind).response_code, Refused);
        }
        assert_eq!(lab.upstream.count("example"), 0);
    });
}

#[test]
fn rfc1035_7_3_a_response_or_less_than_a_header_gets_no_reply() {
    everywhere(|lab| {
        let mut response = bytes(&cached(lab));
        response[2] |= 0x80;
        let client = lab.client();
        for junk in [&response[..], &[], &[0; 11]] {
            client.send(junk).unwrap();
        }
        // Those need no fetch, so a reply to them would come before this one.
        let id = !u16::from_be_bytes([response[0], response[1]]);
        assert_eq!(parsed(&client.exchange(&numbered(id, "new.example")).unwrap()).id, id);
    });
}

#[test]
fn every_error_has_ra_and_the_question() {
    on_both_tiers(|lab| {
        lab.upstream.script(for_names("code", |request| {
            let mut reply = reply_to(
                &request.message,
                ResponseCode::from_low(request.name.as_bytes()[4] - b'0'),
            );
            reply.metadata.recursion_available = false;
            Action::reply(reply)
        }));
        let mut update = query(NAME, A);
        update.metadata.op_code = OpCode::Update;
        let relayed = (0..=6)
            .map(|code| (query(&format!("code{code}.example"), A), ResponseCode::from_low(code)));
        for (query, code) in
            relayed.chain([(update, NotImp), (query(NAME, RecordType::OPT), FormErr)])
        {
            lab.check_each(&bytes(&query), |reply| {
                let reply = parsed(reply);
                assert_eq!((reply.response_code, &reply.queries), (code, &query.queries));
                assert!(reply.recursion_available);
            });
        }
    });
}

#[test]
fn a_name_outside_every_zone_is_refused() {
    let node = Node::new();
    let (pod, upstream) = (node.pod(), node.upstream());
    node.write(
        "/etc/Corefile",
        format!("example {{\nbind {}\nforward . {}\n}}\n", LOCAL.v4, upstream.ip.v4),
    );
    let _daemon = Daemon::start(node.nodedns("run --conf /etc/Corefile"));
    let client = pod.client(LOCAL.v4);
    assert_resolves(&client, NAME);
    assert_eq!(client.lookup("web.notexample", A).response_code, Refused);
}
