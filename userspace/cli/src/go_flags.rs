//! node-cache's command line: no subcommand, and long flags behind one dash, as Go spells them.

use std::ffi::OsString;

pub fn translate(mut args: Vec<OsString>) -> Vec<OsString> {
    let Some(first) = args.get(1).and_then(|first| first.to_str()) else { return args };
    match first {
        "-h" | "--help" | "-V" | "--version" => return args,
        "run" => {}
        _ if first.starts_with('-') && !names_subcommand(&args) => args.insert(1, "run".into()),
        _ => return args,
    }
    let with_two_dashes = |arg: OsString| match arg.to_str().and_then(|arg| arg.strip_prefix('-')) {
        Some(flag) if is_long(flag) => format!("--{flag}").into(),
        _ => arg,
    };
    args.into_iter().map(with_two_dashes).collect()
}

/// As in `nodedns --log-level debug check`.
fn names_subcommand(args: &[OsString]) -> bool {
    let after_level = match args[1].to_str() {
        Some("--log-level") => args.get(3),
        Some(first) if first.starts_with("--log-level=") => args.get(2),
        _ => None,
    };
    after_level.is_some_and(|arg| !arg.as_encoded_bytes().starts_with(b"-"))
}

fn is_long(flag: &str) -> bool {
    flag.bytes().take_while(u8::is_ascii_alphabetic).count() > 1
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_run_is_translated() {
        for (given, meant) in [
            ("n -localip a,b -quiet=false -p 53", "n run --localip a,b --quiet=false -p 53"),
            ("n run -dns.port=53 --conf x", "n run --dns.port=53 --conf x"),
            ("n --log-level debug -conf x", "n run --log-level debug --conf x"),
            ("n --log-level debug check x", "n --log-level debug check x"),
            ("n --help", "n --help"),
            ("n status -json", "n status -json"),
        ] {
            let words = super::translate(given.split(' ').map(Into::into).collect());
            assert_eq!(words, meant.split(' ').collect::<Vec<_>>());
        }
    }
}
