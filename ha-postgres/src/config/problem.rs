//! What is wrong with a configuration, and where.

use std::fmt;

use super::node::Place;

/// More are the echo of one mistake.
const MOST_SHOWN: usize = 20;

/// One fault. The text never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub place: Place,
    pub text: String,
}

impl Problem {
    pub fn new(place: &Place, text: impl fmt::Display) -> Self {
        Self { place: place.clone(), text: text.to_string() }
    }

    pub fn unknown_key(place: &Place, path: &str, known: &[&str]) -> Self {
        let (section, key) = path.rsplit_once('.').unwrap_or(("", path));
        // `password:secret`, with no space, is one key to YAML.
        let name: String =
            key.chars().take_while(|c| c.is_alphanumeric() || "_-".contains(*c)).take(60).collect();
        let hint = match likely(&name, known.iter().copied()) {
            _ if name != key => "; put a colon and a space between a key and its value".into(),
            Some(likely) => format!("; did you mean `{likely}`?"),
            None => format!("; the keys here are {}", known.join(", ")),
        };
        Self::new(place, format_args!("unknown key `{}`{hint}", join(section, &name)))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.text)
    }
}

/// Every fault that was found, one a line.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError(pub Vec<Problem>);

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.0.iter().take(MOST_SHOWN).map(Problem::to_string).collect();
        if self.0.len() > MOST_SHOWN {
            lines.push(format!("and {} more", self.0.len() - MOST_SHOWN));
        }
        f.write_str(&lines.join("\n"))
    }
}

/// A setting that cannot be used, before its place is known.
#[derive(Debug)]
pub struct Invalid {
    pub path: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(path: impl Into<String>, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }

    pub fn missing(path: &str) -> Self {
        Self::new(path, "it is required, and is missing")
    }
}

pub fn join(section: &str, key: &str) -> String {
    if section.is_empty() { key.into() } else { format!("{section}.{key}") }
}

/// The name that `typed` is probably a slip for.
pub fn likely<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distances = known.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    distances.filter(|(slips, name)| *slips <= (name.len() / 3).clamp(1, 3)).min().map(|it| it.1)
}
