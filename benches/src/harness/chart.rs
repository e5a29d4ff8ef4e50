//! A pair of bars for each row that has a peer. Each pair has its own linear scale.

use super::figures::{Summary, digits};
use super::{Row, Unit};

const WIDTH: f64 = 960.0;
const TOP: f64 = 76.0;
const ROW_HEIGHT: f64 = 38.0;
const BARS_AT: f64 = 400.0;
const BARS_WIDTH: f64 = 290.0;
const OURS: &str = "#1f6feb";
const PEER: &str = "#b6bcc4";

pub(super) fn draw(rows: &[Row]) -> String {
    let compared: Vec<_> = rows.iter().filter_map(|row| Some((row, row.advantage()?))).collect();
    let height = TOP + ROW_HEIGHT * compared.len() as f64 + 8.0;
    let pairs = (0..).zip(compared).map(|(index, (row, advantage))| {
        let y = TOP + ROW_HEIGHT * f64::from(index);
        format!("<g transform='translate(0 {y})'>\n{}</g>\n", pair(row, advantage))
    });
    let (pairs, right) = (pairs.collect::<String>(), WIDTH - 16.0);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
         font-family='Helvetica, Arial, sans-serif' font-size='12' fill='#1f2328'>
<title>Our figures beside the peers'</title>
<rect width='{WIDTH}' height='{height}' fill='white'/>
<text x='16' y='28' font-size='17' font-weight='bold'>Side by side, on the same servers</text>
<text x='16' y='48'>Bars are medians and lines are ranges. Each pair has its own scale, from zero. \
         Shorter is better unless marked.</text>
<text x='{right}' y='68' text-anchor='end' font-weight='bold'>Advantage</text>
{pairs}</svg>\n"
    )
}

fn pair(row: &Row, advantage: f64) -> String {
    let sides = [(&row.ours, "ours", OURS, 5.0), (&row.peer, &*row.peer_name, PEER, 20.0)];
    let longest = row.ours.iter().chain(&row.peer).copied().fold(0.0, f64::max);
    let x = |value: f64| BARS_AT + BARS_WIDTH * value / longest;
    let bars = sides.into_iter().filter_map(|(samples, name, colour, y)| {
        let Summary { median, min, max } = Summary::of(samples)?;
        let (width, from, to) = ((x(median) - BARS_AT).max(1.0), x(min), x(max));
        let label = escape(&format!("{}, {name}", row.unit.show(median)));
        Some(format!(
            "<rect x='{BARS_AT}' y='{y}' width='{width:.1}' height='13' fill='{colour}'/>
<path d='M{from:.1} {}H{to:.1}' stroke='#1f2328'/>
<text x='{:.1}' y='{}' font-size='11'>{label}</text>\n",
            y + 6.5,
            to + 6.0,
            y + 10.5,
        ))
    });
    let note = if row.unit == Unit::PerSecond { " (longer is better)" } else { "" };
    let (bars, right) = (bars.collect::<String>(), WIDTH - 16.0);
    format!(
        "<path d='M16 0H{right}' stroke='#e6e8eb'/>
<text x='16' y='23'>{}{note}</text>
{bars}<text x='{right}' y='24' text-anchor='end' font-size='14' font-weight='bold'>{}x</text>\n",
        escape(&row.name()),
        digits(advantage),
    )
}

fn escape(markdown: &str) -> String {
    markdown.replace('`', "").replace('&', "&amp;").replace('<', "&lt;")
}
