#![no_main]

use nodedns_fuzz::{exchange, queries, resolver};

libfuzzer_sys::fuzz_target!(|corefile: &str| {
    let address = b"\0\0\x80\0\0\0\0\x01\0\0\0\0\x01a\0\0\x01\0\x01\x7f\0\0\0\0\x04\xc0\0\x02\x01";
    if let Some(resolver) = resolver(corefile) {
        queries().for_each(|query| exchange(&resolver, &query, address));
    }
});
