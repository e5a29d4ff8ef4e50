//! The `bootstrap` section: how a new cluster's data is made.

use super::options::{Script, Words};
use super::parameters::{self, Parameters};
use super::section::{Parsed, Section};

#[derive(Clone, PartialEq)]
pub struct Bootstrap {
    pub initdb: Vec<String>,
    pub custom: Option<Restore>,
    pub pg_hba: Option<Vec<String>>,
    pub post_bootstrap: Option<Words>,
}

/// A custom method, such as restoring a backup.
#[derive(Clone, PartialEq)]
pub struct Restore {
    pub script: Script,
    pub recovery_conf: Parameters,
    pub keep_existing_recovery_conf: bool,
}

impl Bootstrap {
    pub fn parse(section: &Section<'_>) -> Parsed<Self> {
        section.entries()?;
        if section.key("users").is_set() {
            return Err(section
                .key("users")
                .error("is not supported: create roles in post_bootstrap"));
        }
        let method = section.key("method").text()?.filter(|name| name != "initdb");
        let custom = method.map(|name| {
            let (method, keep) = (section.key(&name), "keep_existing_recovery_conf");
            Ok(Restore {
                script: Script::parse(&method, &["recovery_conf", keep])?,
                recovery_conf: parameters::parse(&method.key("recovery_conf"))?,
                keep_existing_recovery_conf: method.key(keep).switch()?.unwrap_or(false),
            })
        });
        let reserved = ["pgdata", "username", "pwfile", "pwprompt", "sync-only"];
        let mut initdb = section.key("initdb").flags_except(&reserved)?;
        // A cluster's first data must survive a power cut like any later commit.
        initdb.retain(|flag| flag != "--no-sync" && flag != "--nosync");
        Ok(Self {
            initdb,
            custom: custom.transpose()?,
            pg_hba: section.key("pg_hba").lines()?,
            post_bootstrap: section
                .key("post_bootstrap")
                .command()?
                .or(section.key("post_init").command()?),
        })
    }
}
