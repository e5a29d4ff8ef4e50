//! The `PATRONI_*` variables.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::keys::{Kind, ROOT};
use super::node::{Node, Place, Shape};
use super::postgres_keys::{LOGIN, ROLES};
use super::problem::{Problem, join, likely};
use super::yaml;

const PREFIX: &str = "PATRONI_";
/// Holds a whole file.
pub const CONFIGURATION: &str = "PATRONI_CONFIGURATION";

/// The variables that start with `PATRONI_`. An empty one counts as unset.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, OsString>);

impl Environment {
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let named = variables.into_iter().filter_map(|(k, v)| Some((k.into_string().ok()?, v)));
        // Kubernetes sets PATRONI_ETCD3_PORT=tcp://... for a Service called patroni-etcd3.
        let link = |name: &str, value: &OsString| {
            name.ends_with("_PORT") && value.as_encoded_bytes().starts_with(b"tcp://")
        };
        Self(named.filter(|(k, v)| k.starts_with(PREFIX) && !v.is_empty() && !link(k, v)).collect())
    }

    pub fn configuration(&self) -> Option<&[u8]> {
        self.0.get(CONFIGURATION).map(|text| text.as_encoded_bytes())
    }

    /// Lays each known variable over `root`.
    pub fn lay_over(&self, root: &mut Node) -> Result<(), Problem> {
        for (name, path, kind) in known() {
            let Some(value) = self.0.get(&name) else { continue };
            let place = Place::whole(name);
            let text = value.to_str().ok_or_else(|| Problem::new(&place, "it is not UTF-8"))?;
            let inside = |node, key: &str| {
                Node::new(place.clone(), Shape::Map(vec![(key.to_owned(), node)]))
            };
            root.overlay(path.rsplit('.').fold(read(text, kind, &place)?, inside));
        }
        Ok(())
    }

    /// Warns of names that are nearly ours. Images set others, such as `PATRONI_VERSION`.
    pub fn near_misses(&self) -> Vec<String> {
        let known: Vec<_> = known().into_iter().map(|(name, ..)| name).collect();
        let names = || known.iter().map(String::as_str).chain([CONFIGURATION]);
        let miss = |name: &String| {
            let meant = likely(&name[PREFIX.len()..], names().map(|name| &name[PREFIX.len()..]))?;
            Some(format!("{name} is not read; did you mean {PREFIX}{meant}?"))
        };
        self.0.keys().filter(|name| names().all(|it| it != *name)).filter_map(miss).collect()
    }
}

/// Lists and maps are YAML whose outer brackets may be left out.
fn read(text: &str, kind: Kind, place: &Place) -> Result<Node, Problem> {
    let start = text.trim_start();
    let list = || if start.starts_with(['[', '-']) { text.into() } else { format!("[{text}]") };
    let yaml = match kind {
        // As YAML, `[::1]:2379` is an error, and `::1` a map.
        Kind::List(Kind::Address | Kind::Text) if is_bare_list(start) => None,
        Kind::List(_) => Some(list()),
        Kind::Verbatim if !text.contains("%(") => Some(list()),
        Kind::Map(_) if start.starts_with('{') => Some(text.into()),
        Kind::Map(_) => Some(format!("{{{text}}}")),
        _ => None,
    };
    match yaml {
        Some(yaml) => yaml::parse(yaml.as_bytes(), place),
        None => Ok(Node::new(place.clone(), Shape::Text(text.into()))),
    }
}

fn is_bare_list(text: &str) -> bool {
    let bracketed = text.starts_with('[') && text.trim_end().ends_with(']');
    !bracketed && !text.starts_with('-') && !text.contains(['\'', '"'])
}

/// Each variable's name, the dotted key that it sets, and what that holds. Later ones win.
fn known() -> Vec<(String, String, Kind)> {
    let mut all = Vec::new();
    let mut add = |name: &str, path: &str, kind| {
        all.push((format!("{PREFIX}{}", name.replace('.', "_").to_uppercase()), path.into(), kind));
    };
    add("loglevel", "log.level", Kind::Text);
    add("logformat", "log.format", Kind::Verbatim);
    add("log_datefmt", "log.dateformat", Kind::Text);
    for &(section, kind) in ROOT {
        let mut add_texts = |keys: &str| {
            let paths = keys.split(' ').map(|key| join(section, key));
            paths.for_each(|path| add(&path, &path, Kind::Text));
        };
        match kind {
            Kind::Text | Kind::Idle => add(section, section, kind),
            Kind::Refused(_) => {
                add_texts("host hosts url proxy srv self_addr partner_addrs group database");
            }
            Kind::Section(keys) => {
                for &(key, kind) in keys {
                    add(&join(section, key), &join(section, key), kind);
                }
            }
            _ if section == "postgresql" => {
                add_texts(
                    "listen connect_address proxy_address config_dir data_dir pgpass bin_dir",
                );
            }
            _ => {}
        }
    }
    for program in PROGRAMS.split(' ') {
        let path = join("postgresql.bin_name", program);
        add(&format!("postgresql_bin_{program}"), &path, Kind::Text);
    }
    for key in ["username", "password"] {
        for section in ["restapi", "ctl"] {
            add(&join(section, key), &format!("{section}.authentication.{key}"), Kind::Text);
        }
    }
    for (key, _) in LOGIN {
        for role in ROLES {
            add(&join(role, key), &format!("postgresql.authentication.{role}.{key}"), Kind::Text);
        }
    }
    all
}

const PROGRAMS: &str = "pg_ctl initdb pg_controldata pg_basebackup postgres pg_isready pg_rewind";
