//! A configuration as it was typed: a tree of text that remembers where each part came from.

use std::fmt;
use std::sync::Arc;

/// A file and line, or a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub source: Arc<str>,
    pub line: Option<u64>,
}

impl Place {
    pub fn whole(source: impl Into<Arc<str>>) -> Self {
        Self { source: source.into(), line: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// It has no `Debug`, since it holds passwords.
pub struct Node {
    pub place: Place,
    pub shape: Shape,
    /// An alias repeats this node, or something inside it.
    pub aliased: bool,
}

/// Scalars stay text. Only a key's meaning says whether `on` or `0123` is anything else.
pub enum Shape {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn new(place: Place, shape: Shape) -> Self {
        Self { place, shape, aliased: false }
    }

    /// A map's keys and values. Any other shape has none.
    pub fn entries(&self) -> &[(String, Node)] {
        if let Shape::Map(entries) = &self.shape { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// Where a dotted path was written or, if it was not, the nearest section around it.
    pub fn locate(&self, path: &str) -> &Place {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        let whole = self.get(path).map(|node| &node.place);
        whole.or_else(|| Some(self.get(first)?.locate(rest))).unwrap_or(&self.place)
    }

    /// Lays `later` over this: maps merge, a null removes a key, and all else is replaced.
    pub fn overlay(&mut self, later: Node) {
        match (&mut self.shape, later.shape) {
            (Shape::Map(ours), Shape::Map(theirs)) => {
                for (key, node) in theirs {
                    match ours.iter_mut().find(|(name, _)| *name == key) {
                        Some((_, earlier)) => earlier.overlay(node),
                        None => ours.push((key, node)),
                    }
                }
            }
            (_, shape) => *self = Self { shape, ..later },
        }
    }
}
