//! YAML text as a [`Node`].

use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, Location, NonFiniteFloatPolicy, Spanned};

use super::node::{Node, Place, Shape};
use super::problem::Problem;

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Counted after aliases are expanded.
const MAX_NODES: usize = 50_000;

/// Reads one document, in UTF-8 or, after a byte order mark, UTF-16.
pub fn parse(bytes: &[u8], origin: &Place) -> Result<Node, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(origin, "it is larger than the limit of 1 MiB"));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        let place = Place { line: line.map(|index| index as u64 + 1), ..origin.clone() };
        return Err(Problem::new(&place, "this is not UTF-8; save the file as UTF-8"));
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: 4 * MAX_BYTES,
        },
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        reject_unsupported_tags: true,
        with_snippet: false,
    };
    let raw: Spanned<Raw> = serde_saphyr::from_str_with_options(&text, options)
        .map_err(|error| syntax_problem(&error, &text, origin))?;
    let mut source = Source { text: &text, origin, uses: HashMap::new() };
    source.count(&raw);
    Ok(source.node(raw, None))
}

/// The library's messages may quote a word of the input, which could be part of a password.
fn syntax_problem(error: &Error, text: &str, origin: &Place) -> Problem {
    let line = error.location().map(|at| at.line()).filter(|line| *line > 0);
    let typed = line.and_then(|line| text.lines().nth(line as usize - 1)).unwrap_or_default();
    let secret = [typed, &origin.source].map(str::to_lowercase).iter().any(|words| {
        ["password", "token", "auth_data", "digest"].iter().any(|word| words.contains(word))
    });
    // The parser notices one only on the line after it.
    let mut lines = (1..=line.unwrap_or(0)).zip(text.lines());
    let no_break = lines.find(|(_, line)| line.contains(":\u{a0}") || line.starts_with('\u{a0}'));
    if let Some((line, _)) = no_break {
        let place = Place { line: Some(line), ..origin.clone() };
        return Problem::new(&place, "invalid YAML: replace the no-break space with a plain one");
    }
    let mut inner = error;
    while let Error::AliasError { error, .. } = inner {
        inner = error;
    }
    let cause = match inner {
        Error::DuplicateMappingKey { .. } => "this key is given twice".into(),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => format!(
            "it is past a limit, such as {MAX_DEPTH} levels of nesting or {MAX_NODES} values"
        ),
        _ if secret => "check the indentation, and put the value in quotes".into(),
        _ => error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
    };
    Problem::new(&Place { line, ..origin.clone() }, format_args!("invalid YAML: {cause}"))
}

struct Source<'a> {
    text: &'a str,
    origin: &'a Place,
    /// How often each scalar, known by its offset, stands in the expanded document.
    uses: HashMap<u64, u32>,
}

impl Source<'_> {
    fn count(&mut self, raw: &Spanned<Raw>) {
        match &raw.value {
            Raw::List(items) => items.iter().for_each(|item| self.count(item)),
            Raw::Map(entries) => entries.iter().for_each(|(_, value)| self.count(value)),
            _ => *self.uses.entry(raw.defined.span().offset()).or_default() += 1,
        }
    }

    fn node(&self, raw: Spanned<Raw>, at: Option<Location>) -> Node {
        let span = raw.defined.span();
        let shape = match raw.value {
            Raw::Null => Shape::Null,
            Raw::Text(text) => Shape::Text(text),
            Raw::Resolved(value) => {
                let range = span.byte_offset().zip(span.byte_len());
                let typed = range.and_then(|(at, n)| self.text.get(at as usize..(at + n) as usize));
                Shape::Text(typed.map_or(value, |typed| typed.trim_matches(['"', '\'']).into()))
            }
            Raw::List(items) => {
                let item = |item: Spanned<Raw>| (Some(item.defined), item);
                Shape::List(items.into_iter().map(item).map(|(at, it)| self.node(it, at)).collect())
            }
            Raw::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, _)| {
                    (key.value, self.node(value, Some(key.defined)))
                };
                Shape::Map(entries.into_iter().map(entry).collect())
            }
        };
        let aliased = match &shape {
            Shape::List(items) => items.iter().any(|item| item.aliased),
            Shape::Map(entries) => entries.iter().any(|(_, value)| value.aliased),
            _ => self.uses.get(&span.offset()).is_some_and(|uses| *uses > 1),
        };
        Node {
            place: Place { line: at.map(|at| at.line()), ..self.origin.clone() },
            shape,
            aliased,
        }
    }
}

enum Raw {
    Null,
    Text(String),
    /// A number or a boolean, whose spelling only the source still has.
    Resolved(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! resolved {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Resolved(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a map")
    }

    resolved!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
    resolved!(visit_i128: i128, visit_u128: u128);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        let infinite = matches!(text, ".inf" | "-.inf" | ".nan");
        Ok(if infinite { Raw::Resolved(text.into()) } else { Raw::Text(text.into()) })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Raw::Map)
    }
}
