//! Keeps out of the files any parameter with which PostgreSQL would refuse to start.

use super::conf;
use super::context::Context;
use super::error::{Error, Result};
use super::files::{self, blocking};
use super::settings::parameters::{self, Parameters};

/// The parameters that were last asked for, and what could be used of them.
pub struct Vetted {
    asked: Parameters,
    usable: Parameters,
}

impl Default for Vetted {
    fn default() -> Self {
        Self { asked: parameters::defaults(), usable: parameters::defaults() }
    }
}

impl Vetted {
    /// The configured parameters. One that PostgreSQL rejects keeps its last good value, if any.
    pub async fn parameters(&mut self, context: &Context) -> Result<Parameters> {
        let asked = &context.options.parameters;
        if self.asked != *asked {
            let mut usable = asked.clone();
            while let Some(complaints) = complaints(context, &usable).await? {
                let before = usable.clone();
                for name in before.keys() {
                    let quoted = format!("\"{name}\"");
                    let Some(line) = complaints.iter().find(|line| line.contains(&quoted)) else {
                        continue;
                    };
                    tracing::error!("not applying postgresql.parameters.{name}: {line}");
                    usable.remove(name);
                    usable.extend(
                        self.usable
                            .get_key_value(name)
                            .map(|(name, value)| (name.clone(), value.clone())),
                    );
                }
                if usable == before {
                    tracing::error!(
                        "not applying postgresql.parameters: {}",
                        complaints.join("; ")
                    );
                    usable.clone_from(&self.usable);
                    break;
                }
            }
            *self = Self { asked: asked.clone(), usable };
        }
        Ok(self.usable.clone())
    }
}

async fn complaints(context: &Context, parameters: &Parameters) -> Result<Option<Vec<String>>> {
    // A directory of its own keeps `postgresql.auto.conf` out of it.
    let nowhere = context.settings.data_dir.join("global");
    let path = context.settings.data_dir.join("pgsql_tmp.trial.conf");
    let (owner, file, text) = (context.settings.owner, path.clone(), conf::render(parameters));
    blocking(move || owner.write(&file, text.as_bytes())).await?;
    let trial = context.tool("postgres").args(["-C", "port"]).data_dir(&nowhere).untranslated();
    let trial = trial.arg(format!("--config-file={}", path.display()));
    let mut lines = Vec::new();
    let outcome = trial
        .run_with(|line| lines.extend(line.split_once(":  ").map(|(_, text)| text.to_owned())))
        .await;
    blocking(move || files::remove(&path)).await?;
    match outcome {
        Err(Error::Program { status, .. }) if status.code().is_some() && !lines.is_empty() => {
            Ok(Some(lines))
        }
        outcome => outcome.map(|_| None),
    }
}
