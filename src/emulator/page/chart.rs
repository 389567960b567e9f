//! Draws a chart's series as stacked bars or columns, in HTML.

use super::escape;
use crate::emulator::book::Book;
use crate::emulator::cell::{Entered, Stored};
use crate::emulator::charts::Chart;
use crate::emulator::sheet::trimmed;

const COLOURS: [&str; 5] = ["#4285f4", "#34a853", "#fbbc04", "#ea4335", "#46bdc6"];
const MAX_BARS: usize = 100;
/// Columns are labelled only this many times, so that the labels fit.
const MAX_COLUMN_LABELS: usize = 4;

pub fn draw(book: &Book, chart: &Chart) -> String {
    let (spec, place) = (&chart.sent["spec"], &chart.sent["position"]["overlayPosition"]);
    let [width, height] =
        [("widthPixels", 600), ("heightPixels", 371)].map(|(name, usual)| place[name].as_u64().unwrap_or(usual));
    let labels = cells(book, chart, 0).1;
    let (names, series): (Vec<_>, Vec<_>) = (1..chart.sources.len()).map(|source| cells(book, chart, source)).unzip();
    let numbers = |at: usize| {
        let values = series.iter().map(move |cells| cells.get(at).map(|cell| &cell.value));
        values.map(|value| if let Some(Entered::Number(number)) = value { *number } else { 0.0 })
    };
    // How far a bar reaches from the axis, on the side with this sign.
    let reach = |at, sign: f64| numbers(at).map(|number| (number * sign).max(0.0)).sum::<f64>();
    let [above, below] = [1.0, -1.0].map(|sign| (0..labels.len()).map(|at| reach(at, sign)).fold(0.0, f64::max));
    let range = (above + below).max(f64::MIN_POSITIVE);
    let is_upright = spec["basicChart"]["chartType"] != "BAR";
    let stride = if is_upright { labels.len().div_ceil(MAX_COLUMN_LABELS) } else { 1 };

    let title = escape(spec["title"].as_str().unwrap_or_default());
    let mut html = format!("<figure style=\"width:{width}px;height:{height}px\"><figcaption>{title}</figcaption>");
    html += if is_upright { "<div class=columns>" } else { "<div class=bars>" };
    for (at, label) in labels.iter().enumerate() {
        let shown: Vec<_> = series.iter().filter_map(|cells| Some(cells.get(at)?.shown())).collect();
        let (label, values) = (escape(&label.shown()), escape(&shown.join(", ")));
        let is_labelled = (labels.len() - 1 - at).is_multiple_of(stride);
        html += &format!("<div title=\"{label}: {values}\"><span>{}</span>", if is_labelled { &label } else { "" });
        html += &format!("<b style=\"--share:{:.3}\"></b>", (below - reach(at, -1.0)) / range);
        let mut parts: Vec<_> = numbers(at).zip(COLOURS.iter().cycle()).filter(|(number, _)| *number != 0.0).collect();
        parts.sort_by_key(|(number, _)| *number > 0.0);
        for (number, colour) in parts {
            html += &format!("<b style=\"--share:{:.3};background:{colour}\"></b>", number.abs() / range);
        }
        html += &format!("<small>{}</small></div>", if is_labelled && series.len() == 1 { &values } else { "" });
    }
    html += "</div>";
    if series.len() > 1 {
        let key =
            |(name, colour): (&String, _)| format!("<span><i style=\"color:{colour}\">■</i> {}</span>", escape(name));
        html += &format!("<footer>{}</footer>", names.iter().zip(COLOURS.iter().cycle()).map(key).collect::<String>());
    }
    html + "</figure>"
}

/// The header of the domain or of a series, and its cells without the trailing blanks.
fn cells<'a>(book: &'a Book, chart: &Chart, source: usize) -> (String, Vec<&'a Stored>) {
    let range = chart.sources.get(source).and_then(|(_, range)| *range);
    let Some((range, sheet)) = range.and_then(|range| Some((range, book.sheet(range.sheet_id).ok()?))) else {
        return Default::default();
    };
    let area = sheet.span(&range);
    let mut all = area.rows.flat_map(|row| area.columns.clone().map(move |column| sheet.cell(row, column)));
    let headers = chart.sent["spec"]["basicChart"]["headerCount"].as_u64().unwrap_or(0) as usize;
    let header = all.by_ref().take(headers).map(|cell| cell.shown()).collect();
    let mut cells: Vec<_> = all.take(MAX_BARS).collect();
    cells.truncate(trimmed(0..cells.len(), |at| !cells[at].value.is_blank()).end);
    (header, cells)
}
