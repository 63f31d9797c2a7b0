//! The kube-dns ConfigMap.

use std::path::Path;

use nodedns_config::KubeDns;

use crate::Files;

fn stubs(text: &str) -> Result<KubeDns, String> {
    let files = Files([(Path::new("d/stubDomains"), text)].into());
    KubeDns::read(Path::new("d"), &files).map_err(|problem| problem.to_string())
}

#[test]
fn spellings_of_one_map_agree() {
    let clean = stubs(r#"{"corp.example": ["10.0.0.1", "[fd00::1]:54"]}"#).unwrap();
    assert_eq!(clean.stub_domains.len(), 1);
    let typed = "{\n\t\"Corp.Example.\": [\"10.0.0.1\", \"[fd00::1]:54\",],\n}\n";
    assert_eq!(stubs(typed), Ok(clean));
}

#[test]
fn a_fault_after_a_trailing_comma_keeps_its_line() {
    let error = stubs("{\"a\": [\"10.0.0.1\",\n],\n\"b\": [\"ns.b\"]}").unwrap_err();
    assert!(error.starts_with("d/stubDomains:3: \"ns.b\" is not an IP address"), "{error}");
}
