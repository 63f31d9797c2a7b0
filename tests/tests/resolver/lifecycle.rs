//! Binding, and stopping.

use std::time::Duration;

use nodedns_tests::*;

use crate::lab::*;

#[test]
fn rfc2181_4_1_a_reply_comes_from_the_address_that_was_asked() {
    let node = Node::new();
    let (pod, upstream) = (node.pod(), node.upstream());
    node.write(
        "/etc/Corefile",
        format!(". {{\nbind 0.0.0.0 ::\ncache\nforward . {}\n}}\n", upstream.ip.v4),
    );
    let _daemon =
        Daemon::start(node.nodedns(&format!("run --localip {LOCAL} --conf /etc/Corefile")));

    // The clients are connected, so they hear no other source.
    let clients = [LOCAL.both(), pod.gateway.both()].concat().into_iter().map(|ip| pod.client(ip));
    let clients: Vec<_> = clients.collect();
    for round in 0..20 {
        let name = format!("host{}.example", round / 2);
        clients.iter().for_each(|client| client.send(&numbered(round, &name)).unwrap());
        clients
            .iter()
            .for_each(|client| assert_eq!(parsed(&client.receive().unwrap()).answers.len(), 1));
    }
}

#[test]
fn a_stop_answers_what_was_in_flight_and_what_was_queued() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT] {
        let lab = Lab::new(Subject::Userspace);
        lab.upstream.always(Action::Answer.after(Duration::from_millis(500)));
        let mut clients = vec![lab.client(), lab.tcp_client()];
        let ask = |clients: &[Client], name| {
            clients.iter().for_each(|it| it.send(&numbered(1, name)).unwrap())
        };
        ask(&clients, "in-flight.example");
        eventually("upstream is asked", || lab.upstream.count("in-flight.example") > 0);

        lab.server.signal(Signal::SIGSTOP);
        clients.extend((0..10).flat_map(|_| [lab.client(), lab.tcp_client()]));
        ask(&clients[2..], "queued.example");
        lab.server.signal(signal);
        lab.server.signal(Signal::SIGCONT);

        clients
            .iter()
            .for_each(|client| assert_eq!(parsed(&client.receive().unwrap()).answers.len(), 1));
        assert!(lab.server.wait().success());
    }
}

#[test]
fn a_taken_port_is_an_error_that_names_it() {
    let node = Node::new();
    let upstream = node.upstream();
    upstream.listen(&node, ([0, 0, 0, 0], 53).into());
    let daemon = Daemon::spawn(node.nodedns(&format!("run --upstream {}", upstream.ip.v4)));
    assert!(!daemon.wait().success());
    assert!(daemon.logs().contains("cannot listen on 169.254.20.10:53"), "{}", daemon.logs());
}
