//! What the directives' options mean, and which are refused.

use std::time::Duration;

use nodedns_config::*;

use crate::{assert_refused, load, load_with, texts};

fn server(directives: &str) -> Server {
    load(&format!(". {{\n{directives}\n}}")).servers.remove(0)
}

#[test]
fn cache_options() {
    assert_eq!(server("cache").cache, Some(Cache::coredns(None)));
    let cache = server(
        "cache 30 a.test {\n success 5000 20 0\n denial 100\n prefetch 3 20%\n serve_stale 2m verify\n \
         servfail 0\n disable denial b.a.test\n keepttl\n}",
    );
    let zones = |name: &str| vec![name.parse().unwrap()];
    let expected = Cache {
        zones: zones("a.test"),
        success: Retention { capacity: Some(5000), ..Retention::new(0, 20) },
        denial: Retention {
            capacity: Some(100),
            disabled: zones("b.a.test"),
            ..Retention::new(5, 30)
        },
        servfail: Duration::ZERO,
        prefetch: Some(Prefetch { hits: 3, window: Duration::from_mins(1), percent: 20 }),
        serve_stale: Some(ServeStale { max_age: Duration::from_mins(2), mode: StaleMode::Verify }),
        keep_ttl: true,
        uniform_ttl: true,
    };
    assert_eq!(cache.cache, Some(expected));
}

#[test]
fn forward_options() {
    let forward = server(
        "forward . tls://10.0.0.1 tls://[fd00::1%own.test]:8853 10.0.0.2:54 {\n force_tcp\n prefer_udp\n \
         tls_servername all.test\n policy round_robin\n max_fails 0\n max_concurrent 9\n expire 1m\n \
         health_check 2s no_rec domain a.test\n failover SERVFAIL refused\n except b.test\n}",
    );
    let upstream = |address: &str, name: Option<&str>| Upstream {
        address: address.parse().unwrap(),
        tls_name: name.map(Into::into),
    };
    let expected = Forward {
        except: vec!["b.test".parse().unwrap()],
        transport: Transport::ForceTcp,
        policy: Policy::RoundRobin,
        max_fails: 0,
        max_concurrent: Some(9),
        expire: Duration::from_mins(1),
        health_check: HealthCheck {
            interval: Duration::from_secs(2),
            recursion_desired: false,
            domain: "a.test".parse().unwrap(),
        },
        failover: vec![2, 5],
        ..Forward::to(vec![
            upstream("10.0.0.1:853", Some("all.test")),
            upstream("[fd00::1]:8853", Some("own.test")),
            upstream("10.0.0.2:54", None),
        ])
    };
    assert_eq!(forward.forwards, [expected]);
}

#[test]
fn upstream_nameservers_are_not_forced_onto_tcp() {
    let kube_dns = KubeDns {
        upstream_nameservers: vec!["10.0.0.9:53".parse().unwrap()],
        ..KubeDns::default()
    };
    let corefile = ". {\n forward . __PILLAR__UPSTREAM__SERVERS__ {\n force_tcp\n }\n}";
    let settings = load_with(corefile, &[], &kube_dns).unwrap().settings;
    assert_eq!(
        settings.servers[0].forwards,
        [Forward::to(vec![kube_dns.upstream_nameservers[0].into()])]
    );
}

#[test]
fn nothing_is_silently_ignored() {
    for (directive, line, cause) in [
        ("autopath @kubernetes", 2, "autopath: not supported: leave it to cluster DNS"),
        ("bind", 2, "bind: there is no address"),
        ("bind eth9", 2, "bind: \"eth9\" is neither"),
        ("bufsize 100", 2, "bufsize: \"100\" is not a number from 512 to 4096"),
        ("cache 30s", 2, "cache: the TTL is a bare number"),
        ("cache\ncache", 3, "cache: a server block takes only one"),
        ("cache {\n sucess 1\n}", 3, "cannot use `sucess 1`: expected success,"),
        ("cache {\n keepttl {\n x\n }\n}", 4, "`keepttl` takes no options"),
        ("dns64 64:ff9b::/95", 2, "dns64: \"64:ff9b::/95\" is not an IPv6 prefix"),
        ("forward .", 2, "cannot use `forward .`"),
        ("forward . https://10.0.0.1", 2, "forward: https:// is not supported"),
        ("forward . 10.0.0.1 {\n source_address ::1\n}", 3, "cannot use `source_address ::1`"),
        ("health 8080", 2, "health: \"8080\" is not an address"),
        ("hosts {\n 10.0.0.1 *.test\n}", 3, "10.0.0.1: \"*.test\" is not a domain name"),
        ("loadbalance weighted file", 2, "cannot use `loadbalance weighted file`"),
        ("loop now", 2, "cannot use `loop now`"),
        ("rewrite type ANY HINFO", 2, "cannot use `rewrite type ANY HINFO`"),
        ("rewrite name regex ( a", 2, "rewrite: \"(\" is not a regular expression: unclosed group"),
        ("rewrite name regex (a) {2}", 2, "rewrite: {2} names a group"),
        (
            "template IN A {\n answer \"{{ .Remote }}\"\n}",
            3,
            "answer: {{ .Remote }} is not supported",
        ),
        (
            "template IN A {\n answer \"{{ .Name }} A x\"\n}",
            3,
            "answer: \"example. A x\" is not a record",
        ),
        ("timeouts {\n idle 1ms\n}", 3, "idle: 1ms is not between"),
    ] {
        assert_refused(&format!(". {{\n{directive}\n}}"), &format!("Corefile:{line}: {cause}"));
    }
}

#[test]
fn private_names_never_take_in_what_cluster_dns_must_serve() {
    let private = load(
        "cluster.local in-addr.arpa corp.test {\n forward . 10.0.0.1\n}\n. {\n forward . 10.0.0.2\n \
         template IN AAAA\n rewrite name suffix .local .test\n rewrite name regex a.test|b.test c\n \
         rewrite name regex ^db-(a|b)\\.old\\.test\\.$ {1}.test\n}",
    )
    .private_names();
    assert_eq!(texts(private.zones), ["old.test.", "corp.test."]);
    assert_eq!(texts(private.unprotected), ["`rewrite` in zone .", "`rewrite` in zone local."]);
}
