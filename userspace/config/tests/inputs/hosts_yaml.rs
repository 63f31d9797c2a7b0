//! The hosts ConfigMap's list.

use nodedns_config::{HostTable, MAX_ADDRESSES_PER_NAME, Place};

fn parse(text: &str) -> Result<Vec<String>, String> {
    let table =
        HostTable::from_yaml(text, &Place::named("h")).map_err(|error| error.to_string())?;
    Ok(table.entries().map(|(name, ip)| format!("{name} {ip}")).collect())
}

#[test]
fn spellings_of_one_list_agree() {
    for text in [
        "- domain: a.test\n  ip: 10.0.0.2\n  disabled: false\n",
        "\u{feff}---\r\n - domain: ' A.Test. '\r\n   ip: 10.0.0.2\t# note\r\n   disabled:\r\n",
        "-\tdomain:\ta.test\n\tip: 10.0.0.2\n  disabled: false\n",
        r#"[{"domain": "a.test", "ip": "10.0.0.2"}, {domain: a.test, ip: 10.0.0.2},]"#,
        "- {domain: a.test, ip: 10.0.0.2}\n- {domain: 'not ready', ip: soon, disabled: True}",
        "- {domain: a.test, ip: 10.0.0.2, disabled: \"false\"}",
    ] {
        assert_eq!(parse(text).expect(text), ["a.test. 10.0.0.2"]);
    }
    for empty in ["", "\n", "# none yet", "[]", "null"] {
        assert_eq!(parse(empty), Ok(Vec::new()), "{empty:?}");
    }
}

#[test]
fn one_bad_entry_refuses_the_list() {
    for (bad, start) in [
        ("- {domain: 'b.test #', ip: 10.0.0.1}", "h:2: \"b.test #\" is not a domain name"),
        ("- {domain: ., ip: 10.0.0.1}", "h:2: the root"),
        ("- {domain: b.test, ip: 10.0.0.1 evil}", "h:2: \"10.0.0.1 evil\" is not an IP address"),
        ("- {domain: b.test, ip: }", "h:2: \"\" is not an IP address"),
        ("- {domain: , ip: 10.0.0.1}", "h:2: "),
        ("- {domain: b.test}", "h:2: missing field `ip`"),
        ("- {domain: b.test, ip: 10.0.0.1, disable: true}", "h:2: unknown field `disable`"),
    ] {
        let error = parse(&format!("- {{domain: a.test, ip: 10.0.0.2}}\n{bad}\n")).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn a_name_has_no_more_addresses_than_fit_a_message() {
    let list = |count| {
        (0..count).map(|n| format!("- {{domain: a, ip: 'fd00::{n}'}}\n")).collect::<String>()
    };
    assert_eq!(parse(&list(MAX_ADDRESSES_PER_NAME)).unwrap().len(), MAX_ADDRESSES_PER_NAME);
    assert_eq!(
        parse(&list(MAX_ADDRESSES_PER_NAME + 1)),
        Err("h:2001: a. has more than 2000 addresses".into())
    );
}
