//! Lays a ranking out as text.

use super::tally::{Counts, Ranking, Row};
use crate::inspect::format::{percent, seconds};

/// The columns before the name.
const NUMBERS_WIDTH: usize = 37;

/// How long each of the four tables may be, beside their headings and the summary.
pub fn rows_within(height: usize) -> usize {
    (height.saturating_sub(12) / 4).max(1)
}

pub fn render(ranking: &Ranking, width: usize) -> String {
    let Ranking { all, dropped, wasted, .. } = ranking;
    let rate = |queries: u64| format!("{:.1}", queries as f64 / ranking.seconds.max(1.0));
    let share = |part| percent(part, all.queries);
    let mut lines = vec![format!(
        "{} queries in {}, {}/s: {} in the kernel, {} denied, {} failed",
        all.queries + dropped,
        seconds(ranking.seconds as u64),
        rate(all.queries + dropped),
        share(all.kernel),
        share(all.denials),
        share(all.failures),
    )];
    if *dropped > 0 {
        lines.push(format!("Too many to follow: the rest counts a sample of {}.", all.queries));
    }

    let row = |[count, rate, kernel, denied, key]: [&str; 5]| {
        let key = shortened(key, width.saturating_sub(NUMBERS_WIDTH + 1));
        format!("{count:>9} {rate:>9} {kernel:>7} {denied:>7}  {key}")
    };
    let tables =
        [("NAME", &ranking.names), ("CLIENT", &ranking.clients), ("DENIED NAME", &ranking.denied)];
    for (title, rows) in tables {
        lines.extend([String::new(), row(["QUERIES", "PER SEC", "KERNEL", "DENIED", title])]);
        for Row { key, counts: Counts { queries, kernel, denials, .. } } in rows {
            let [kernel, denied] = [kernel, denials].map(|&part| percent(part, *queries));
            lines.push(row([&queries.to_string(), &rate(*queries), &kernel, &denied, key]));
        }
    }
    if *wasted > 0 {
        let advice = "end these names with a dot, or lower ndots";
        lines.extend([
            String::new(),
            format!("Search paths waste {} of queries: {advice}", share(*wasted)),
        ]);
        for waste in &ranking.search_waste {
            lines.push(row([
                &waste.queries.to_string(),
                &rate(waste.queries),
                "",
                "",
                &waste.name,
            ]));
        }
    }
    lines.iter().map(|line| shortened(line, width.saturating_sub(1)) + "\n").collect()
}

/// `text` is ASCII, as all that the daemon sends is.
fn shortened(text: &str, width: usize) -> String {
    match text.len() > width {
        true => format!("{}>", &text[..text.floor_char_boundary(width.saturating_sub(1))]),
        false => text.to_owned(),
    }
}
