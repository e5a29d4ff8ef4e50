//! What the configuration says about PostgreSQL.

mod bootstrap;
mod dynamic;
mod login;
mod options;
pub(super) mod parameters;
mod section;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use ha_engine::Fields;
use serde_json::Value;

use super::address::Address;
use super::files::Owner;
pub(super) use bootstrap::{Bootstrap, Restore};
pub(super) use dynamic::SlotPolicy;
pub use dynamic::{add_new_cluster_defaults, check_config};
pub(super) use login::{Login, Secret};
pub(super) use options::{Options, Script};
pub use section::SettingError;
use section::{Parsed, Section};

/// The data directory's copy of the `config` record.
pub(super) const SAVED_CONFIG: &str = "patroni.dynamic.json";

/// One member's local settings for PostgreSQL.
#[derive(Clone, Debug)]
pub struct PostgresSettings {
    pub(super) name: String,
    pub(super) scope: String,
    pub(super) listen_hosts: Vec<String>,
    pub(super) port: u16,
    pub(super) announced: Address,
    pub(super) proxy: Option<Address>,
    pub(super) data_dir: PathBuf,
    pub(super) config_dir: PathBuf,
    pub(super) pgpass: PathBuf,
    pub(super) use_unix_socket: bool,
    pub(super) superuser: Login,
    pub(super) replication: Login,
    pub(super) rewind: Login,
    pub(super) owner: Owner,
    // Commands and parameters may hold secrets too.
    pub(super) bootstrap: Option<Secret<Bootstrap>>,
    pub(super) section: Secret<Value>,
}

impl PostgresSettings {
    /// Reads the `postgresql` and `bootstrap` sections. Without the latter, which is then `null`,
    /// the member never creates a cluster.
    pub fn new(
        name: &str,
        scope: &str,
        postgresql: &Value,
        bootstrap: &Value,
    ) -> Result<Self, SettingError> {
        let section = Section::new("postgresql", postgresql);
        Options::parse(&section)?;
        parameters::refuse_standby_names(&section)?;
        // Checked, but of no effect: the agent opens no replication connection to its own server.
        section.key("use_unix_socket_repl").switch()?;
        let old_logins = ["superuser", "replication", "pg_rewind"].map(|key| section.key(key));
        if let Some(login) = old_logins.iter().find(|login| login.is_set()) {
            return Err(login.error("is an old layout: move it under postgresql.authentication"));
        }

        let database = section.key("database").text()?.unwrap_or_else(|| "postgres".into());
        let listen = section.key("listen");
        let (hosts, port) = listen.required(host_and_port)?;
        let unbracketed = |host: &str| host.trim().trim_matches(['[', ']']).to_owned();
        let listen_hosts: Vec<_> = hosts.split(',').map(unbracketed).collect();
        let address = |key: &str| {
            let given = host_and_port(&section.key(key))?;
            Ok(given.map(|(host, port)| Address::new(&unbracketed(&host), port, &database)))
        };
        let announced = address("connect_address")?;
        let announced =
            announced.unwrap_or_else(|| Address::new(&listen_hosts[0], port, &database));
        if announced.is_wildcard() || Address::from_url(&announced.url()).is_err() {
            let cause = "must be the host:port at which other members reach this server";
            return Err(section.key("connect_address").error(cause));
        }

        let logins = section.key("authentication");
        logins.entries()?;
        let superuser = Login::parse(&logins.key("superuser"), "postgres")?;
        let rewind = match logins.key("rewind") {
            rewind if rewind.is_set() => Login::parse(&rewind, &superuser.username)?,
            _ => superuser.clone(),
        };
        let data_dir = section.key("data_dir").required(Section::file)?;
        if data_dir.file_name().is_none() {
            return Err(section.key("data_dir").error("must end in a directory's name"));
        }
        let pgpass =
            section.key("pgpass").file()?.or(env::home_dir().map(|home| home.join("pgpass")));
        let bootstrap = Some(Section::new("bootstrap", bootstrap)).filter(Section::is_set);
        Ok(Self {
            name: name.to_owned(),
            scope: scope.to_owned(),
            listen_hosts,
            port,
            announced,
            proxy: address("proxy_address")?,
            config_dir: section.key("config_dir").file()?.unwrap_or_else(|| data_dir.clone()),
            data_dir,
            pgpass: pgpass.ok_or_else(|| {
                section.key("pgpass").error("is required without a home directory")
            })?,
            use_unix_socket: section.key("use_unix_socket").switch()?.unwrap_or(false),
            superuser,
            replication: Login::parse(&logins.key("replication"), "replicator")?,
            rewind,
            owner: Owner::default(),
            bootstrap: bootstrap.as_ref().map(Bootstrap::parse).transpose()?.map(Secret),
            section: Secret(postgresql.clone()),
        })
    }

    /// Runs every program as this user and gives it every file, for a caller that is root.
    pub fn run_as(self, uid: u32, gid: u32) -> Self {
        Self { owner: Owner(Some((uid, gid))), ..self }
    }

    /// Where other members reach this server. It has no credentials.
    pub fn conn_url(&self) -> String {
        self.announced.url()
    }

    /// The data directory.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Whether this member may create the cluster.
    pub fn can_bootstrap(&self) -> bool {
        self.bootstrap.is_some()
    }

    /// The last `config` record that this member, or Patroni before it, saved. This blocks.
    pub fn saved_config(&self) -> io::Result<Option<Fields>> {
        let path = self.data_dir.join(SAVED_CONFIG);
        match fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)) {
            Ok(document) => Ok(Some(document)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
        }
    }
}

fn host_and_port(section: &Section<'_>) -> Parsed<Option<(String, u16)>> {
    section.read("host:port, with a port from 1 to 65535", |value| {
        let text = value.as_str()?.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.trim().parse().ok()?),
            _ => (text, 5432),
        };
        let is_plain = !host.is_empty() && !host.contains(char::is_control);
        (is_plain && port != 0).then(|| (host.to_owned(), port))
    })
}
