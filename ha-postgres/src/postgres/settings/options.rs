//! The keys of `postgresql` that may be local or dynamic.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::parameters::{self, Parameters};
use super::section::{Parsed, Section};

const CALLBACKS: [&str; 5] = ["on_start", "on_stop", "on_restart", "on_reload", "on_role_change"];

const RESERVED_BY_BASEBACKUP: [&str; 9] =
    ["pgdata", "format", "wal-method", "gzip", "dbname", "host", "port", "username", "password"];

/// A program and its arguments.
pub type Words = Vec<String>;

/// A user's way of filling the data directory.
#[derive(Clone, PartialEq)]
pub struct Script {
    pub command: Words,
    /// The keys that the agent does not know, as `--key=value`.
    pub flags: Vec<String>,
    pub no_params: bool,
    pub keep_data: bool,
}

impl Script {
    pub fn parse(section: &Section<'_>, own_keys: &[&str]) -> Parsed<Self> {
        let mut flags = Vec::new();
        for (key, value) in section.entries()? {
            if !["command", "no_params"].contains(&key) && !own_keys.contains(&key) {
                flags.extend(value.scalar()?.map(|value| format!("--{key}={value}")));
            }
        }
        Ok(Self {
            command: section.key("command").required(Section::command)?,
            flags,
            no_params: section.key("no_params").switch()?.unwrap_or(false),
            keep_data: section.key("keep_data").switch()?.unwrap_or(false),
        })
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Options {
    /// With those of `recovery_conf`, which a primary ignores.
    pub parameters: Parameters,
    pub pg_hba: Option<Vec<String>>,
    pub pg_ident: Option<Vec<String>>,
    pub custom_conf: Option<PathBuf>,
    pub bin_dir: Option<PathBuf>,
    /// Other names for PostgreSQL's programs.
    pub bin_name: BTreeMap<String, String>,
    pub pg_ctl_timeout: Duration,
    pub use_slots: bool,
    pub use_pg_rewind: bool,
    pub remove_on_rewind_failure: bool,
    pub remove_on_divergence: bool,
    pub callbacks: BTreeMap<&'static str, Words>,
    pub pre_promote: Option<Words>,
    pub before_stop: Option<Words>,
    pub basebackup: Vec<String>,
    /// The ways to clone, in order. One without a script is `basebackup`, or is not defined.
    pub methods: Vec<(String, Option<Script>)>,
}

impl Options {
    pub fn parse(section: &Section<'_>) -> Parsed<Self> {
        section.entries()?;
        let switch = |key, usual| Ok(section.key(key).switch()?.unwrap_or(usual));
        let mut callbacks = BTreeMap::new();
        section.key("callbacks").entries()?;
        for name in CALLBACKS {
            callbacks
                .extend(section.key("callbacks").key(name).command()?.map(|words| (name, words)));
        }
        let mut bin_name = BTreeMap::new();
        for (usual, name) in section.key("bin_name").entries()? {
            bin_name.extend(name.text()?.map(|name| (usual.to_owned(), name)));
        }
        let mut methods = Vec::new();
        for name in method_names(section)? {
            let method = section.key(&name);
            let is_script = name != "basebackup" && method.is_set();
            let script =
                is_script.then(|| Script::parse(&method, &["keep_data", "no_leader", "no_master"]));
            methods.push((name, script.transpose()?));
        }
        let mut parameters = parameters::parse(&section.key("parameters"))?;
        parameters.extend(parameters::parse(&section.key("recovery_conf"))?);
        // A standby that stopped at a target would never follow its leader.
        parameters.retain(|name, _| !name.starts_with("recovery_target") && name != "standby_mode");
        Ok(Self {
            parameters,
            pg_hba: section.key("pg_hba").lines()?,
            pg_ident: section.key("pg_ident").lines()?,
            custom_conf: section.key("custom_conf").text()?.map(PathBuf::from),
            bin_dir: section.key("bin_dir").file()?,
            pg_ctl_timeout: Duration::from_secs(
                section.key("pg_ctl_timeout").seconds()?.unwrap_or(60),
            ),
            use_slots: switch("use_slots", true)?,
            use_pg_rewind: switch("use_pg_rewind", false)?,
            remove_on_rewind_failure: switch("remove_data_directory_on_rewind_failure", false)?,
            remove_on_divergence: switch("remove_data_directory_on_diverged_timelines", false)?,
            bin_name,
            callbacks,
            pre_promote: section.key("pre_promote").command()?,
            before_stop: section.key("before_stop").command()?,
            basebackup: section.key("basebackup").flags_except(&RESERVED_BY_BASEBACKUP)?,
            methods,
        })
    }

    /// Lays the local section over the dynamic one, but for what must be the same everywhere.
    pub fn merge(dynamic: &Value, local: &Value) -> Parsed<Self> {
        let set = [dynamic, local].into_iter().filter_map(Value::as_object).flatten();
        let set = set.filter(|(_, value)| !value.is_null());
        let merged = set.map(|(key, value)| (key.clone(), value.clone())).collect();
        let parse = |value| Self::parse(&Section::new("postgresql", value));
        let (dynamic, mut local) = (parse(dynamic)?, parse(local)?);
        local.parameters.retain(|name, _| !parameters::is_cluster_wide(name));
        let mut parameters = parameters::defaults();
        parameters.extend(dynamic.parameters.into_iter().chain(local.parameters));
        Ok(Self { parameters, use_slots: dynamic.use_slots, ..parse(&Value::Object(merged))? })
    }

    /// One of PostgreSQL's programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin_dir
            .clone()
            .unwrap_or_default()
            .join(self.bin_name.get(name).map_or(name, String::as_str))
    }

    pub fn restore_command(&self) -> Option<&String> {
        self.parameters.get("restore_command").filter(|command| !command.is_empty())
    }
}

fn method_names(postgresql: &Section<'_>) -> Parsed<Vec<String>> {
    let names = postgresql.key("create_replica_methods").lines()?;
    let names = names.or(postgresql.key("create_replica_method").lines()?);
    Ok(names.unwrap_or_else(|| vec!["basebackup".into()]))
}
