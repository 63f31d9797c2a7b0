#![no_main]

use nodedns_config::{HostTable, Place};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(table) = HostTable::from_yaml(text, &Place::named("hosts.yaml")) else { return };
    // These go into lines of /etc/hosts.
    for (name, _) in table.entries() {
        assert!(name.host_name().bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#'));
    }
});
