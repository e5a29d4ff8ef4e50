//! Turns the kept figures into Markdown tables and a chart.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::figures::{Summary, digits};
use super::{Case, Row, Section, Target, Unit, chart};

const PAGE: &str = "performance.md";
const CHART: &str = "performance.svg";

fn file_of(out: &Path, case: &Case) -> PathBuf {
    out.join(case.name).with_extension("json")
}

/// The last figures of each row that has any.
fn kept(out: &Path, case: &Case) -> Result<Vec<Row>> {
    let file = file_of(out, case);
    if !file.exists() {
        return Ok(Vec::new());
    }
    serde_json::from_slice(&fs::read(&file)?)
        .with_context(|| format!("cannot read {}: delete it", file.display()))
}

/// A row that was left out keeps its last figures. Its two sides always stem from one run.
pub(super) fn save(out: &Path, case: &Case, rows: impl Iterator<Item = Row>) -> Result<()> {
    let earlier = kept(out, case)?;
    let latest = |row: Row| match row.was_run() {
        true => Some(row),
        false => earlier.iter().find(|old| old.name() == row.name()).cloned(),
    };
    let rows: Vec<_> = rows.filter_map(latest).collect();
    fs::create_dir_all(out)?;
    Ok(fs::write(file_of(out, case), serde_json::to_vec(&rows)?)?)
}

/// The tables of some cases, each under its name, and the chart of those with targets.
pub struct Report {
    tables: Vec<(&'static str, String)>,
    chart: String,
}

impl Report {
    /// Reads the last run of each case that has had one.
    pub fn load(out: &Path, cases: &[Case]) -> Result<Self> {
        let (mut targets, mut tables) = (Vec::new(), Vec::new());
        for case in cases {
            let rows = kept(out, case)?;
            match case.section {
                _ if rows.is_empty() => {}
                Section::Targets => targets.extend(rows),
                Section::List => tables.push((case.name, list(&rows))),
                Section::Grid => tables.push((case.name, grid(&rows))),
            }
        }
        if !targets.is_empty() {
            tables.insert(0, ("targets", list(&targets)));
        }
        Ok(Self { tables, chart: chart::draw(&targets) })
    }

    pub fn markdown(&self) -> String {
        self.tables.iter().map(|(name, table)| format!("## {name}\n\n{table}\n")).collect()
    }

    pub fn write(&self, out: &Path) -> Result<()> {
        fs::create_dir_all(out)?;
        fs::write(out.join(PAGE), self.markdown())?;
        Ok(fs::write(out.join(CHART), &self.chart)?)
    }

    /// Replaces the chart, and in the page whatever stands between each table's two markers.
    pub fn publish(&self, docs: &Path) -> Result<()> {
        let mut page = fs::read_to_string(docs.join(PAGE))?;
        for (name, table) in &self.tables {
            let (begin, end) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
            let (from, to) = (page.find(&begin).zip(page.find(&end)))
                .with_context(|| format!("{PAGE} has no markers for {name}"))?;
            page.replace_range(from + begin.len()..to, table);
        }
        fs::write(docs.join(PAGE), page)?;
        Ok(fs::write(docs.join(CHART), &self.chart)?)
    }
}

/// Leaves out the columns that are empty throughout.
fn table(head: Vec<String>, lines: Vec<Vec<String>>) -> String {
    let used = |column: &usize| lines.iter().any(|line| !line[*column].is_empty());
    let columns: Vec<_> = (0..head.len()).filter(used).collect();
    let line = |cells: &Vec<String>| {
        columns.iter().map(|&column| format!("| {} ", cells[column])).collect::<String>() + "|\n"
    };
    let rule = "|---".repeat(columns.len()) + "|\n";
    [line(&head), rule].into_iter().chain(lines.iter().map(line)).collect()
}

fn list(rows: &[Row]) -> String {
    let head = ["Case", "Ours", "Peer", "Its figure", "Advantage", "Target", "Load"];
    let line = |row: &Row| {
        let targets: Vec<_> = row.targets.iter().map(|&target| verdict(row, target)).collect();
        vec![
            row.name() + warning(row),
            figure(row.unit, &row.ours),
            row.peer_name.clone(),
            figure(row.unit, &row.peer),
            row.advantage().map(|times| format!("{}x", digits(times))).unwrap_or_default(),
            targets.join("; "),
            load([row]),
        ]
    };
    table(head.map(String::from).into(), rows.iter().map(line).collect())
}

fn grid(rows: &[Row]) -> String {
    let distinct = |part: fn(&Row) -> &String| {
        rows.iter().map(part).fold(Vec::new(), |mut seen, text| {
            seen.extend((!seen.contains(text)).then(|| text.clone()));
            seen
        })
    };
    let variants = distinct(|row| &row.variant);
    let line = |title: String| {
        let own = || rows.iter().filter(|row| row.title == title);
        let cell = |variant: &String| {
            let row = own().find(|row| row.variant == *variant);
            row.map(|row| figure(row.unit, &row.ours) + warning(row)).unwrap_or_default()
        };
        [title.clone()].into_iter().chain(variants.iter().map(cell)).chain([load(own())]).collect()
    };
    let head = [vec!["Case".into()], variants.clone(), vec!["Load".into()]].concat();
    table(head, distinct(|row| &row.title).into_iter().map(line).collect())
}

fn warning(row: &Row) -> &'static str {
    if row.failed { " (**ended by an error**)" } else { "" }
}

fn figure(unit: Unit, samples: &[f64]) -> String {
    let Some(Summary { median, min, max }) = Summary::of(samples) else { return String::new() };
    let runs = samples.len();
    match unit {
        Unit::Count => format!("{} (n={runs})", unit.show(samples.iter().sum())),
        _ => format!("{} ({} to {}, n={runs})", unit.show(median), unit.show(min), unit.show(max)),
    }
}

fn verdict(row: &Row, target: Target) -> String {
    let wanted = match target {
        Target::Times(factor) => format!("{factor}x"),
        Target::Median(limit) => row.unit.show(limit),
        Target::Each(0.0) => "none".into(),
        Target::Each(limit) => format!("each within {}", row.unit.show(limit)),
    };
    format!("{wanted}: {}", if row.meets(target) { "met" } else { "**missed**" })
}

fn load<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    let loads: Vec<_> = rows.into_iter().flat_map(|row| row.loads.clone()).collect();
    Summary::of(&loads).map(|load| format!("{:.1}", load.median)).unwrap_or_default()
}
