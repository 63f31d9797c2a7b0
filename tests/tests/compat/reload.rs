//! Files that change under a running daemon.

use nodedns_tests::RecordType::A;
use nodedns_tests::*;

use crate::site::{Site, assert_prompt, ip, total};

/// `changed.test` has the address 10.0.0.`version`.
fn corefile(version: u8) -> String {
    format!(
        "test {{\n cache\n hosts /dev/null {{\n 10.0.0.{version} changed.test\n }}\n}}\n\
         . {{\n cache\n prometheus :9253\n forward . {{$CLUSTER}}\n}}\n"
    )
}

fn has_version(site: &Site, version: u8) -> bool {
    site.resolve("changed.test.") == [ip(&format!("10.0.0.{version}"))]
}

#[test]
fn a_swapped_config_map_loses_no_query_and_keeps_what_still_holds() {
    let site = Site::new();
    site.cluster.set_ttl(600);
    let _daemon = site.daemon_under(&corefile(0), "");
    site.kernel_hit("kept.example.", A);
    let traffic = site.pod.traffic(LOCAL.v4, 1000);
    assert_prompt(
        |version| {
            // The old answer is in the kernel, and good there for an hour.
            site.kernel_hit("changed.test.", A);
            site.mount("/etc/coredns", &[("Corefile", &corefile(version))]);
        },
        |version| has_version(&site, version),
    );
    traffic.let_pass(100);
    let report = traffic.finish();
    assert!(report.lost.is_empty() && report.wrong == 0, "{report:?}");
    site.kernel_hit("kept.example.", A);
    assert_eq!(site.cluster.count("kept.example."), 1);
}

#[test]
fn a_bad_corefile_is_logged_and_counted_and_changes_nothing() {
    let site = Site::new();
    let daemon = site.daemon_under(&corefile(1), "");
    for (count, bad, cause) in [
        (1.0, ". {\n kubernetes\n}", "/etc/coredns/Corefile:2: kubernetes: not supported"),
        (2.0, "", "there is no server block"),
        (3.0, ". {\n bind 192.0.2.1\n}", "cannot listen on 192.0.2.1:53"),
    ] {
        site.mount("/etc/coredns", &[("Corefile", bad)]);
        daemon.wait_for_log(cause);
        eventually("the count", || {
            total(&site.metrics(), "coredns_reload_failed_total", &[]) == count
        });
        assert!(has_version(&site, 1));
    }
    site.mount("/etc/coredns", &[("Corefile", &corefile(2))]);
    eventually("the good file to be taken", || has_version(&site, 2));
}

#[test]
fn a_bind_mounted_resolv_conf_is_followed() {
    let site = Site::new();
    let upstreams = [&site.outside, &site.cluster];
    for (upstream, number) in upstreams.iter().zip(0..) {
        upstream.add(&format!("which.example. 30 A 10.0.0.{number}"));
    }
    let point_to = |round: u8| {
        site.node.write(
            "/run/resolv.conf",
            format!("search x\r\nnameserver {}\r\n", upstreams[usize::from(round % 2)].ip.v4),
        );
    };
    point_to(0);
    site.node.sh("mount --bind /run/resolv.conf /etc/resolv.conf");
    let _daemon = site.daemon("--upstream /etc/resolv.conf");
    assert_prompt(point_to, |round| {
        site.resolve("which.example.") == [ip(&format!("10.0.0.{}", round % 2))]
    });
}

#[test]
fn imported_files_and_hosts_files_are_followed_as_they_come_and_go() {
    let site = Site::new();
    let _daemon =
        site.daemon_under("import /etc/custom/*.server\n. {\n hosts /etc/more/hosts\n}", "");
    site.mount(
        "/etc/custom",
        &[("a.server", "test {\n hosts /dev/null {\n 10.0.0.1 changed.test\n }\n}")],
    );
    eventually("the import to be read", || has_version(&site, 1));
    site.node.write("/etc/more/hosts", "10.0.0.2 changed.test\n");
    site.node.sh("rm /etc/custom/a.server");
    eventually("the hosts file to be read", || has_version(&site, 2));
}

#[test]
fn endpoints_move_with_the_corefile_and_signals_reload_it() {
    let site = Site::new();
    let corefile = |port: u16| format!(". {{\n bind lo\n whoami\n health :{port}\n}}");
    let daemon = site.daemon_under(&corefile(8001), "");
    assert_eq!(site.get(([127, 0, 0, 1], 8001), "/health").0, 200);
    site.mount("/etc/coredns", &[("Corefile", &corefile(8002))]);
    assert_eq!(site.get(([127, 0, 0, 1], 8002), "/health").0, 200);
    assert!(site.node.http_get(([127, 0, 0, 1], 8001).into(), "/health").is_err());

    // No file shows that a link has a new address.
    for (signal, address) in [(Signal::SIGUSR1, "192.0.2.1"), (Signal::SIGHUP, "192.0.2.2")] {
        site.node.ip(&format!("address add {address} dev lo"));
        daemon.signal(signal);
        daemon.wait_until("the address is served", || {
            site.node.client(ip(address)).try_ask(&query("me.", A)).is_ok()
        });
    }
}
