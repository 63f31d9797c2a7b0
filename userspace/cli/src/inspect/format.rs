//! Numbers and tables for people.

use std::io::Write;

use tabwriter::TabWriter;

/// Lines up the cells that tabs set apart, within each run of lines that have them.
pub fn aligned(text: &str) -> String {
    let mut table = TabWriter::new(Vec::new()).minwidth(0);
    table.write_all(text.as_bytes()).expect("writing to memory");
    let bytes = table.into_inner().expect("writing to memory");
    String::from_utf8_lossy(&bytes).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn microseconds(time: f64) -> String {
    match time {
        ..1e3 => format!("{time:.1} us"),
        ..1e6 => format!("{:.1} ms", time / 1e3),
        _ => format!("{:.2} s", time / 1e6),
    }
}

pub fn seconds(time: u64) -> String {
    match time {
        ..120 => format!("{time} s"),
        120..7200 => format!("{} min", time / 60),
        7200..172_800 => format!("{} h", time / 3600),
        _ => format!("{} days", time / 86_400),
    }
}

/// The first few, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 4;
    let shown: Vec<_> = items.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
