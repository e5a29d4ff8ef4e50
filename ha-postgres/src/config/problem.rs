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

    /// To YAML, `password:secret` is one key, and so is the end of `{password: sec,ret}`.
    pub fn unknown_key(place: &Place, path: &str, known: &[&str]) -> Self {
        let is_plain = |c: &char| c.is_alphanumeric() || "_-.".contains(*c);
        let plain: String = path.chars().take_while(is_plain).take(200).collect();
        let (section, key) = plain.rsplit_once('.').unwrap_or(("", &plain));
        let beside_a_secret = known.iter().any(|name| ["password", "token"].contains(name));
        let keys = known.join(", ");
        let text = match likely(key, known.iter().copied()) {
            Some(likely) if likely == key => {
                format!("`{plain}` needs a colon and a plain space after it")
            }
            Some(likely) => format!("unknown key `{plain}`; did you mean `{likely}`?"),
            None if beside_a_secret => format!("unknown key in `{section}`, whose keys are {keys}"),
            None => format!("unknown key `{plain}`; the keys here are {keys}"),
        };
        Self::new(place, text)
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
