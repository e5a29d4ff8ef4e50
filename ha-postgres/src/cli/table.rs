//! Columns of text.

use crate::logging::on_one_line;

/// The rows under their headings. A column with nothing in it is left out.
pub fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    let used: Vec<_> = (0..N).filter(|&at| rows.iter().any(|row| !row[at].is_empty())).collect();
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let cell = |&at: &usize| format!("{:1$}  ", on_one_line(&row[at]), width(at).min(200));
        used.iter().map(cell).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A size for people. It is rounded up, so that a small loss never reads as none.
pub fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "kB")];
    let (scale, unit) =
        units.into_iter().find(|(scale, _)| bytes >= 10 * scale).unwrap_or((1, "B"));
    format!("{} {unit}", bytes.div_ceil(scale))
}
