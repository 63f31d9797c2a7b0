//! The harness itself, with no daemon.

use std::time::{Duration, Instant};

use nodedns_tests::*;

#[test]
fn pods_of_both_layouts_reach_a_service() {
    let node = Node::new();
    let upstream = node.upstream();
    node.service(KUBE_DNS, upstream.ip);
    let (routed, bridged, neighbour) = (node.pod(), node.pod_in(Layout::Bridge), node.neighbour());
    bridged.offloads_off();

    for host in [&*routed, &*bridged, &*neighbour, &*node] {
        for ip in KUBE_DNS.both() {
            for client in [host.client(ip), host.tcp_client(ip)] {
                assert_eq!(client.resolve("Web.example"), [addresses_of("web.example").v4]);
            }
        }
    }
    assert_eq!(upstream.count("web.example"), 16);
}

#[test]
fn a_node_is_cut_off_from_the_machine() {
    let (node, other) = (Node::new(), Node::new());
    let _pod = node.pod();
    node.write("/etc/mine", "x");
    assert_eq!(node.sh("cat /etc/mine"), "x");
    assert!(!other.path("/etc/mine").exists() && !std::path::Path::new("/etc/mine").exists());
    assert_eq!(node.sh("ip -4 route show default; ip -6 route show default"), "");
}

#[test]
fn the_upstream_does_as_it_is_told() {
    let node = Node::new();
    let upstream = node.upstream();
    let client = node.client(upstream.ip.v4);
    let code = |name| client.lookup(name, RecordType::A).metadata.response_code;

    upstream.add("www.example 5 CNAME web.example.").add("web.example 5 A 192.0.2.1");
    assert_eq!(client.lookup("www.example", RecordType::A).answers.len(), 2);
    assert_eq!(client.lookup("web.example", RecordType::MX).authorities.len(), 1);
    assert_eq!(code("nx.example"), ResponseCode::NXDomain);

    let (delay, start) = (Duration::from_millis(50), Instant::now());
    upstream.always(Action::Code(ResponseCode::Refused).after(delay));
    assert_eq!(code("web.example"), ResponseCode::Refused);
    assert!(start.elapsed() >= delay);

    upstream.always(Action::Truncate);
    assert!(client.lookup("web.example", RecordType::A).metadata.truncation);

    upstream.stop();
    assert!(client.try_ask(&query("web.example", RecordType::A)).is_err());
}

#[test]
fn real_clients_follow_the_pods_resolv_conf() {
    let node = Node::new();
    let (upstream, pod) = (node.upstream(), node.pod());
    pod.write("/etc/resolv.conf", format!("nameserver {}\nsearch example\n", upstream.ip.v4));
    let web = addresses_of("web.example");

    assert_eq!(pod.dig("+short web.example").trim(), web.v4.to_string());
    for libc in Libc::BOTH {
        assert_eq!(pod.getaddrinfo(libc, "web"), Ok(web.both().into()));
        assert_eq!(pod.getaddrinfo(libc, "nx"), Err(nix::libc::EAI_NONAME));
    }
}
