//! The README's bar chart.

use crate::report::{Figures, number};
use crate::servers::Server;

const WIDTH: usize = 640;
const ROW: usize = 30;
const LABELS: usize = 90;
const LONGEST_BAR: f64 = 470.0;

/// Has no background, and greys that read on light and dark pages.
pub fn bars(title: &str, figures: &Figures) -> String {
    let mut rows = figures.0.clone();
    rows.retain(|row| row.0 != Server::Reflector);
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (highest, height) = (rows.first().map_or(1.0, |row| row.1), ROW * (rows.len() + 1) + 8);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" role=\"img\" \
        font-family=\"sans-serif\" font-size=\"14\" fill=\"#768390\">\n\
        <title>{title}</title>\n<text x=\"{LABELS}\" y=\"20\">{title}</text>\n"
    );
    for (row, (server, value)) in (1..).zip(rows) {
        let (top, width) = (row * ROW + 4, (value / highest * LONGEST_BAR) as usize);
        let (colour, baseline) = (if server.is_peer() { "#9aa4af" } else { "#2f81f7" }, top + 16);
        svg += &format!(
            "<text x=\"{}\" y=\"{baseline}\" text-anchor=\"end\">{}</text>\
            <rect x=\"{LABELS}\" y=\"{top}\" width=\"{width}\" height=\"22\" rx=\"2\" fill=\"{colour}\"/>\
            <text x=\"{}\" y=\"{baseline}\">{}</text>\n",
            LABELS - 10,
            server.name(),
            LABELS + width + 8,
            number(value),
        );
    }
    svg + "</svg>\n"
}
