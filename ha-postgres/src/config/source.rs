//! Where a configuration comes from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::environment::{CONFIGURATION, Environment};
use super::node::{Node, Place, Shape};
use super::problem::Problem;
use super::yaml;

const MAX_FILES: usize = 100;

/// A file or a directory with variables laid over it, or variables alone.
#[derive(Clone)]
pub struct Source {
    pub path: Option<PathBuf>,
    pub environment: Environment,
}

impl Source {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, environment: Environment::new(std::env::vars_os()) }
    }

    pub(super) fn read(&self) -> Result<Node, Problem> {
        let mut root = match (&self.path, self.environment.configuration()) {
            (Some(path), _) if path.is_dir() => directory(path)?,
            (Some(path), _) => file(path)?,
            (None, Some(text)) => sections(text, &Place::whole(CONFIGURATION))?,
            (None, None) => Node::new(Place::whole("PATRONI_* variables"), Shape::Map(Vec::new())),
        };
        self.environment.lay_over(&mut root)?;
        if root.entries().is_empty() {
            let text = "there are no settings; give a configuration file, or see --help";
            return Err(Problem::new(&root.place, text));
        }
        Ok(root)
    }
}

fn place(path: &Path) -> Place {
    Place::whole(path.display().to_string())
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Problem {
    move |cause| Problem::new(&place(path), format_args!("cannot read it: {cause}"))
}

fn file(path: &Path) -> Result<Node, Problem> {
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(unreadable(path))?;
    file.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable(path))?;
    sections(&bytes, &place(path))
}

fn directory(path: &Path) -> Result<Node, Problem> {
    let mut files = Vec::new();
    for entry in path.read_dir().map_err(unreadable(path))? {
        let file = entry.map_err(unreadable(path))?.path();
        if file.extension().is_some_and(|it| it == "yml" || it == "yaml") && file.is_file() {
            files.push(file);
        }
    }
    if files.len() > MAX_FILES {
        return Err(Problem::new(&place(path), format_args!("it has over {MAX_FILES} YAML files")));
    }
    files.sort();
    let mut root = Node::new(place(path), Shape::Map(Vec::new()));
    for path in files {
        root.overlay(file(&path)?);
    }
    Ok(root)
}

fn sections(bytes: &[u8], place: &Place) -> Result<Node, Problem> {
    let root = yaml::parse(bytes, place)?;
    match root.shape {
        Shape::Map(_) => Ok(root),
        Shape::Null => Ok(Node::new(root.place, Shape::Map(Vec::new()))),
        _ => Err(Problem::new(place, "it must consist of `key: value` lines")),
    }
}
