//! The admission webhook, called as the API server calls it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodedns_tests::cluster::{CONTROL_ADDRESS, ControlPlane, kube_dns_service, stdout_of, until};
use serde_json::json;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::options::Options;
use crate::report::{Bound, Section, quantile};

const PER_SECOND: u32 = 200;

pub fn reviews(options: &Options, section: &mut Section) {
    let plane = ControlPlane::start();
    plane.apply(kube_dns_service());
    plane.install_chart("{}", "");
    let _controller = plane.start_controller(CONTROL_ADDRESS);
    let mut connection = BufReader::new(connect(&plane));
    let request = request();

    let start = Instant::now();
    let count = (options.long(20).as_secs_f64() * f64::from(PER_SECOND)) as u32;
    let millis: Vec<_> = (1..=count)
        .map(|turn| {
            let due = start + Duration::from_secs(1) * turn / PER_SECOND;
            // A review that a slow one has held up counts from when it was due.
            let early = due.checked_duration_since(Instant::now());
            let sent = early.map(std::thread::sleep).map_or(due, |()| Instant::now());
            connection.get_mut().write_all(request.as_bytes()).unwrap();
            assert!(response(&mut connection).contains("JSONPatch"));
            sent.elapsed().as_secs_f64() * 1e3
        })
        .collect();
    section.ours("median, ms", quantile(millis.clone(), 0.5));
    let p99 = section.ours("p99, ms", quantile(millis, 0.99));
    section.target("p99 at 200 reviews a second", p99, Bound::Under(5.0), " ms");
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn connect(plane: &ControlPlane) -> StreamOwned<ClientConnection, TcpStream> {
    let network = plane.machine.network();
    let stream =
        until("the webhook", || network.enter(|| TcpStream::connect((CONTROL_ADDRESS, 9443))));
    stream.set_nodelay(true).unwrap();

    let template = "-ogo-template={{ (index .webhooks 0).clientConfig.caBundle | base64decode }}";
    let arguments = ["get", "mutatingwebhookconfiguration/nodedns-webhook", template];
    let bundle = stdout_of(plane.command("kubectl").args(arguments)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(bundle.as_bytes()).unwrap()).unwrap();
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let host = "nodedns-webhook.kube-system.svc".try_into().unwrap();
    StreamOwned::new(ClientConnection::new(Arc::new(config), host).unwrap(), stream)
}

/// The review of a pod with three containers of 50 variables each.
fn request() -> String {
    let variable = |n| json!({ "name": format!("VARIABLE_{n}"), "value": "v".repeat(40) });
    let container =
        json!({ "name": "main", "image": "main", "env": Vec::from_iter((0..50).map(variable)) });
    let spec = json!({ "containers": vec![container; 3] });
    let body = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "1",
            "kind": { "group": "", "version": "v1", "kind": "Pod" },
            "resource": { "group": "", "version": "v1", "resource": "pods" },
            "namespace": "shop",
            "operation": "CREATE",
            "userInfo": {},
            "object": { "apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec },
        },
    })
    .to_string();
    let headers = format!(
        "Host: webhook\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    format!("POST /inject HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

fn response(connection: &mut impl BufRead) -> String {
    let headers = connection.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let length =
        headers.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
    std::io::read_to_string(connection.take(length.expect("a length"))).unwrap()
}
