//! `--domain-alias`.

use nodedns_tests::RecordType::{A, PTR, SRV};
use nodedns_tests::*;

use crate::site::{Site, ip, records};

fn assert_aliased(site: &Site) {
    site.cluster
        .add("db.svc.cluster.local. 30 CNAME web.svc.cluster.local.")
        .add("web.svc.cluster.local. 30 A 10.96.0.7")
        .add("away.svc.cluster.local. 30 CNAME notcluster.local.")
        .add("notcluster.local. 30 A 192.0.2.1")
        .add("7.0.96.10.in-addr.arpa. 30 PTR web.svc.cluster.local.");
    site.cluster.script(|request| {
        let mut reply = reply_to(&request.message, ResponseCode::NoError);
        if request.name == "_p.svc.cluster.local." {
            reply.add_answer(record("_p.svc.cluster.local. 30 SRV 0 1 80 web.svc.cluster.local."));
            reply.add_additional(record("web.svc.cluster.local. 30 A 10.96.0.7"));
        } else if request.name == "nx.svc.cluster.local." {
            reply.metadata.response_code = ResponseCode::NXDomain;
            reply.add_authority(record(
                "cluster.local. 30 SOA ns.dns.cluster.local. hostmaster.cluster.local. 1 2 3 4 30",
            ));
        } else {
            return Action::Answer;
        }
        Action::reply(reply)
    });

    for domain in ["cluster.local", "old.example", "k8s"] {
        for (name, kind, expected) in [
            ("DB.svc.@.", A, &["db.svc.@. cname web.svc.@.", "web.svc.@. a 10.96.0.7"][..]),
            (
                "away.svc.@.",
                A,
                &["away.svc.@. cname notcluster.local.", "notcluster.local. a 192.0.2.1"],
            ),
            ("_p.svc.@.", SRV, &["_p.svc.@. srv 0 1 80 web.svc.@.", "web.svc.@. a 10.96.0.7"]),
            ("nx.svc.@.", A, &["@. soa ns.dns.@. hostmaster.@. 1 2 3 4 30"]),
            (
                "7.0.96.10.in-addr.arpa.",
                PTR,
                &["7.0.96.10.in-addr.arpa. ptr web.svc.cluster.local."],
            ),
        ] {
            let name = name.replace('@', domain);
            let expected: Vec<_> = expected.iter().map(|line| line.replace('@', domain)).collect();
            assert_eq!(records(&site.ask(&name, kind)), expected);
            assert_eq!(records(&site.kernel_hit(&name, kind)), expected);
        }
    }
    for libc in Libc::BOTH {
        assert_eq!(site.pod.getaddrinfo(libc, "db.svc.old.example."), Ok(vec![ip("10.96.0.7")]));
    }
    let asked = [site.cluster.requests(), site.outside.requests()].concat();
    assert!(!asked.iter().any(|request| request.name.ends_with("old.example.")), "an alias leaked");
}

const ALIASES: &str = "--domain-alias old.example --domain-alias K8s.";

#[test]
fn names_under_an_alias_resolve_as_under_the_cluster_domain() {
    let site = Site::new();
    let _daemon = site.daemon(&format!("{ALIASES} --upstream /etc/resolv.conf"));
    assert_aliased(&site);
}

#[test]
fn aliases_work_under_a_corefile_with_or_without_a_block_for_the_domain() {
    for corefile in [include_str!("corefiles/stock"), include_str!("corefiles/deckhouse")] {
        let site = Site::new();
        let _daemon = site.daemon_under(corefile, ALIASES);
        assert_aliased(&site);
    }
}

#[test]
fn hosts_entries_and_stub_domains_within_the_domain_have_aliases_too() {
    let site = Site::new();
    site.node.write("/etc/hosts.yaml", "- {domain: fixed.cluster.local, ip: 10.0.0.5}");
    site.node.write(
        "/etc/kube-dns/stubDomains",
        format!(r#"{{"vm.cluster.local": ["{}"]}}"#, site.outside.ip.v4),
    );
    let _daemon = site.daemon(&format!("{ALIASES} --hosts /etc/hosts.yaml"));
    assert_eq!(records(&site.kernel_hit("fixed.k8s.", A)), ["fixed.k8s. a 10.0.0.5"]);
    assert_eq!(site.resolve("a.vm.k8s."), [addresses_of("a.vm.cluster.local").v4]);
    assert_eq!(site.outside.count("a.vm.cluster.local."), 1);
}

#[test]
fn a_name_too_long_for_the_cluster_domain_does_not_exist() {
    let site = Site::new();
    let _daemon = site.daemon(ALIASES);
    let reply = site.ask(&format!("{}k8s.", "a.".repeat(124)), A);
    assert_eq!(reply.metadata.response_code, ResponseCode::NXDomain);
}
