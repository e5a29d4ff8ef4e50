//! Draws a timeline, with a lane for each member.

use std::fmt::{self, Write};
use std::time::Duration;

use crate::{Entry, Member, Note, Timeline};

const LEFT: f64 = 40.0;
const TOP: f64 = 56.0;
const PLOT_WIDTH: f64 = 1500.0;
const LANE_HEIGHT: f64 = 76.0;
/// Faults that overlap are spread over so many rows.
const FAULT_ROWS: usize = 3;

const WRITES: &str = "#111111";
const FAULT: &str = "#d55e00";
const OPERATOR: &str = "#7b3294";
/// The colours of activities, each with its meaning and labels. The last takes all other labels.
const KINDS: [(&str, &str, &[&str]); 6] = [
    ("#009e73", "leading", &["leading"]),
    ("#8fd694", "leading without the lock", &["failsafe", "primary_without_lock"]),
    ("#56b4e9", "streaming", &["following"]),
    ("#f0e442", "election", &["racing", "collecting_votes", "promoting", "starting_primary"]),
    ("#cc79a7", "in trouble", &["demoting", "ailing", "blocked", "ineligible"]),
    ("#c8c8c8", "other", &[]),
];

impl Timeline {
    /// An SVG picture of the run until `end`. Each mark has its details as a tooltip.
    pub fn to_svg(&self, title: &str, end: Duration) -> String {
        Picture { entries: &self.entries, title, end }.to_string()
    }
}

struct Picture<'a> {
    entries: &'a [Entry],
    title: &'a str,
    end: Duration,
}

impl fmt::Display for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = self.entries.iter().filter_map(|entry| entry.member);
        let lanes = members.max().map_or(0, |last| last.index() + 1);
        let bottom = TOP + LANE_HEIGHT * lanes as f64;
        let (width, height) = (LEFT + PLOT_WIDTH + 30.0, bottom + 30.0);
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="white"/>"#
        )?;
        text(f, (LEFT, 18.0), self.title)?;
        legend(f)?;
        self.axis(f, bottom)?;
        (0..lanes).try_for_each(|index| self.lane(f, Member::at(index)))?;
        for entry in self.entries.iter().filter(|it| matches!(it.note, Note::Operation(_))) {
            self.bar(f, entry, entry.at, (TOP - 10.0, bottom - TOP + 10.0), OPERATOR)?;
        }
        writeln!(f, "</svg>")
    }
}

impl Picture<'_> {
    fn x(&self, at: Duration) -> f64 {
        LEFT + PLOT_WIDTH * at.as_secs_f64() / self.end.as_secs_f64().max(0.001)
    }

    fn axis(&self, f: &mut impl Write, bottom: f64) -> fmt::Result {
        let fits = |step: &usize| self.end.as_secs() / 20 < *step as u64;
        let mut steps = (0..9).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_usize.pow(power)));
        for second in (0..=self.end.as_secs()).step_by(steps.find(fits).unwrap_or(usize::MAX)) {
            let x = self.x(Duration::from_secs(second));
            writeln!(f, r##"<path d="M{x:.1} {TOP}V{bottom}" stroke="#e8e8e8"/>"##)?;
            text(f, (x - 6.0, bottom + 16.0), &format!("{second} s"))?;
        }
        Ok(())
    }

    fn lane(&self, f: &mut impl Write, member: Member) -> fmt::Result {
        let top = TOP + LANE_HEIGHT * member.index() as f64;
        text(f, (16.0, top + 22.0), member.name())?;
        let own: Vec<_> = self.entries.iter().filter(|it| it.member == Some(member)).collect();
        let mut free_from = [f64::MIN; FAULT_ROWS];
        for (index, entry) in own.iter().enumerate() {
            let until = |ends: &dyn Fn(&Note) -> bool| {
                own[index + 1..].iter().find(|later| ends(&later.note)).map_or(self.end, |it| it.at)
            };
            match &entry.note {
                Note::Activity(activity) => {
                    let end = until(&|note| matches!(note, Note::Activity(_) | Note::AgentGone));
                    let kind = KINDS.iter().find(|(.., labels)| labels.contains(&activity.label()));
                    self.bar(f, entry, end, (top + 9.0, 18.0), kind.unwrap_or(&KINDS[5]).0)?;
                }
                Note::Writable(true) => {
                    let end = until(&|note| *note == Note::Writable(false));
                    self.bar(f, entry, end, (top + 3.0, 5.0), WRITES)?;
                }
                Note::Fault(fault) => {
                    let healed = until(&|note| *note == Note::Healed(*fault));
                    let end = if fault.is_momentary() { entry.at } else { healed };
                    let (x, name) = (self.x(entry.at), crate::fault::variant_name(fault));
                    let row = free_from.iter().position(|free| *free <= x);
                    let y = top + 29.0 + 14.0 * row.unwrap_or(0) as f64;
                    self.bar(f, entry, end, (y, 3.0), FAULT)?;
                    if let Some(row) = row {
                        free_from[row] = self.x(end).max(x + 7.0 * name.len() as f64);
                        text(f, (x, y + 12.0), &name)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn bar(
        &self,
        f: &mut impl Write,
        entry: &Entry,
        end: Duration,
        (y, height): (f64, f64),
        colour: &str,
    ) -> fmt::Result {
        let x = self.x(entry.at);
        let width = (self.x(end) - x).max(1.0);
        let tooltip = escape(&format!("{:.3} s: {}", entry.at.as_secs_f64(), entry.note));
        writeln!(
            f,
            r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"><title>{tooltip}</title></rect>"#
        )
    }
}

fn legend(f: &mut impl Write) -> fmt::Result {
    let marks = [(WRITES, "accepts writes"), (FAULT, "fault"), (OPERATOR, "operator")];
    let mut x = LEFT;
    for (colour, meaning) in KINDS.iter().map(|kind| (kind.0, kind.1)).chain(marks) {
        writeln!(f, r#"<rect x="{x}" y="27" width="10" height="10" fill="{colour}"/>"#)?;
        text(f, (x + 14.0, 36.0), meaning)?;
        x += 36.0 + 6.0 * meaning.len() as f64;
    }
    Ok(())
}

fn text(f: &mut impl Write, (x, y): (f64, f64), words: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y}">{}</text>"#, escape(words))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
