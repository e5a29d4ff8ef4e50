//! Creating a new cluster's data.

use std::time::Duration;

use ha_engine::{Condition, Report};
use postgres_protocol::escape::escape_identifier;

use super::conf::{self, Plan};
use super::context::Context;
use super::data_dir::{RECOVERY_SIGNAL, STANDBY_SIGNAL};
use super::error::{Error, Result};
use super::files::{self, blocking};
use super::pace::Pace;
use super::program::Program;
use super::server::Server;
use super::settings::{Bootstrap, Login, Restore};
use super::start::config_file_flag;

/// What `pg_rewind` calls on its source.
const REWIND_FUNCTIONS: [&str; 4] = [
    "pg_ls_dir(text, boolean, boolean)",
    "pg_stat_file(text, boolean)",
    "pg_read_binary_file(text)",
    "pg_read_binary_file(text, bigint, bigint, boolean)",
];

impl Server {
    pub async fn bootstrap(&self) -> Result<()> {
        let context = self.context();
        let no_section = || Error::Refused("this member has no bootstrap section".into());
        let how = &context.settings.bootstrap.as_ref().ok_or_else(no_section)?.0;
        let rules = first_rules(&context, how)?;
        let _pin = self.pin(Report::new(Condition::Empty));
        self.stop_unfinished().await?;
        self.make_room(false).await?;
        if let Err(error) = self.create(&context, how, rules).await {
            self.halt().await?;
            return Err(error);
        }
        let (control, data) = (self.control().await?, context.data());
        blocking(move || data.mark_unused(&control)).await?;
        self.finish_filling().await
    }

    async fn create(&self, context: &Context, how: &Bootstrap, rules: Rules) -> Result<()> {
        let settings = &context.settings;
        match &how.custom {
            Some(restore) => self.restore(context, restore).await?,
            None => {
                let initdb = context.tool("initdb").data_dir(&settings.data_dir).args(&how.initdb);
                initdb
                    .writing_to(&settings.data_dir)
                    .arg(format!("--username={}", settings.superuser.username))
                    .run()
                    .await?;
            }
        }
        let (owner, dirs) =
            (settings.owner, [settings.data_dir.clone(), settings.config_dir.clone()]);
        blocking(move || {
            let kept = files::read(&dirs[0].join(conf::HBA))?.filter(|_| rules.are_added);
            let text = [kept.unwrap_or_default(), rules.text.into_bytes()].concat();
            owner.create_dir(&dirs[1])?;
            let is_untouched = |dir: &std::path::PathBuf| {
                text.is_empty()
                    || (rules.are_added && dir != &dirs[0] && dir.join(conf::HBA).exists())
            };
            dirs.iter()
                .filter(|dir| !is_untouched(dir))
                .try_for_each(|dir| owner.write_durably(&dir.join(conf::HBA), &text).map(drop))
        })
        .await?;
        self.write_files(&Plan::default()).await?;
        // No login is needed for this, so a restored cluster's old passwords do not matter.
        let setup = single_user(context, &["-c", "exit_on_error=on"], &settings.announced.database);
        if settings.announced.database != "postgres" && how.custom.is_none() {
            let create =
                format!("CREATE DATABASE {}\n", escape_identifier(&settings.announced.database));
            if settings.announced.database != "template1" {
                single_user(context, &["-c", "exit_on_error=on"], "postgres")
                    .input(create)
                    .run()
                    .await?;
            }
        }
        setup.input(roles(context)).run().await?;

        if let Some(command) = &how.post_bootstrap {
            let run = self.launch(Plan::default(), false).await?;
            self.await_ready(&run, Duration::MAX).await?;
            let conninfo =
                run.address.get().ok_or(Error::NotReady)?.conninfo(&settings.superuser, &[]);
            context
                .script("post_bootstrap", command)
                .arg(conninfo)
                .writing_to(&settings.data_dir)
                .password_of(&settings.superuser)
                .run()
                .await?;
            self.retire().await?;
        }
        Ok(())
    }

    /// Runs a custom method, then recovers what it left until that is a stopped primary.
    async fn restore(&self, context: &Context, restore: &Restore) -> Result<()> {
        let (settings, script) = (&context.settings, &restore.script);
        let mut program = context.script("the bootstrap method", &script.command);
        if !script.no_params {
            let place = [
                format!("--scope={}", settings.scope),
                format!("--datadir={}", settings.data_dir.display()),
            ];
            program = program.args(place).args(&script.flags);
        }
        program.writing_to(&settings.data_dir).run().await?;

        let mut overrides = restore.recovery_conf.clone();
        let (data, owner, recovers) = (context.data(), settings.owner, !overrides.is_empty());
        let keeps_own = restore.keep_existing_recovery_conf && !recovers;
        let kept = blocking(move || {
            let had_signal = data.has(RECOVERY_SIGNAL)? || data.has(STANDBY_SIGNAL)?;
            data.remove_signals()?;
            files::remove(&data.path.join("postmaster.pid"))?;
            if recovers || (keeps_own && had_signal) {
                owner.write_durably(&data.path.join(RECOVERY_SIGNAL), b"")?;
            }
            conf::recovery_settings(&data.path)
        })
        .await?;
        overrides.extend(kept.into_iter().filter(|_| keeps_own));
        overrides.insert("recovery_target_action".into(), "promote".into());
        // Without readers, the server is ready only when recovery has ended.
        overrides.insert("hot_standby".into(), "off".into());

        let run = self.launch(Plan { overrides, ..Plan::default() }, true).await?;
        let pace = Pace::new();
        while self.check_alive(&run).and(self.phase(&run).await)? != super::postmaster::Phase::Ready
        {
            pace.pause().await;
        }
        self.retire().await
    }
}

/// A backend with no postmaster and no network, which runs the statements of its input.
pub fn single_user(context: &Context, settings: &[&str], database: &str) -> Program {
    let quiet = [
        "log_statement=none",
        "log_min_error_statement=panic",
        "log_error_verbosity=terse",
        "log_min_duration_statement=-1",
    ];
    context
        .tool("postgres")
        .arg("--single")
        .data_dir(&context.settings.data_dir)
        .arg(config_file_flag(context))
        .args(quiet.into_iter().flat_map(|setting| ["-c", setting]))
        .args(["-c", "log_destination=stderr"])
        .args(settings)
        .arg(database)
}

/// One statement a line. Passwords are hashed here, so that no error can show them.
fn roles(context: &Context) -> String {
    let settings = &context.settings;
    let role = |login: &Login, abilities: &str| {
        let name = escape_identifier(&login.username);
        // With `exit_on_error`, not even an exception handler survives an error.
        let text = postgres_protocol::escape::escape_literal(&name);
        let create =
            format!("BEGIN IF to_regrole({text}) IS NULL THEN CREATE ROLE {name}; END IF; END");
        let password = login
            .password
            .iter()
            .map(|password| postgres_protocol::password::scram_sha_256(password.0.as_bytes()));
        let password: String = password.map(|verifier| format!(" PASSWORD '{verifier}'")).collect();
        format!(
            "DO {}\nALTER ROLE {name} LOGIN {abilities}{password}\n",
            postgres_protocol::escape::escape_literal(&create)
        )
    };
    let mut script =
        role(&settings.superuser, "SUPERUSER") + &role(&settings.replication, "REPLICATION");
    if settings.rewind.username != settings.superuser.username {
        script += &role(&settings.rewind, "");
        let functions =
            REWIND_FUNCTIONS.map(|function| format!("pg_catalog.{function}")).join(", ");
        script += &format!(
            "GRANT EXECUTE ON FUNCTION {functions} TO {}\n",
            escape_identifier(&settings.rewind.username)
        );
    }
    script
}

/// A new cluster's `pg_hba.conf`, unless `postgresql.pg_hba` replaces it.
struct Rules {
    text: String,
    /// They follow those that `initdb` or the method left.
    are_added: bool,
}

fn first_rules(context: &Context, how: &Bootstrap) -> Result<Rules> {
    if let Some(lines) = &how.pg_hba {
        return Ok(Rules { text: conf::lines_file(lines), are_added: true });
    }
    if context.options.pg_hba.is_some() || how.custom.is_some() {
        return Ok(Rules { text: String::new(), are_added: true });
    }
    let logins = [
        ("superuser", &context.settings.superuser),
        ("replication", &context.settings.replication),
    ];
    if let Some((name, _)) = logins.iter().find(|(_, login)| login.password.is_none()) {
        return Err(Error::Refused(format!(
            "postgresql.authentication.{name}.password is required, unless pg_hba says who gets in without one"
        )));
    }
    Ok(Rules { text: conf::lines_file(&conf::PASSWORDS_ONLY), are_added: false })
}
