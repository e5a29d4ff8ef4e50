//! The command line.

mod accept_data;
mod budget;
mod check;
mod cluster;
mod explain;
mod handover;
mod list;
mod pause;
mod table;

use std::fmt::Display;
use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use serde::Serialize;
use serde_json::json;

use crate::block_on;
use crate::config::{ConfigError, Source};
use cluster::Cluster;

/// Automatic failover for PostgreSQL, compatible with Patroni.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct CommandLine {
    /// Run a member with this file, or directory of files [default: the PATRONI_* variables]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Show the members
    List(Common),
    /// Show who could be promoted now, why the others could not, and the fencing in force
    Explain(explain::Explain),
    /// Hand a healthy primary's role to a standby, losing nothing
    Switchover(handover::Switchover),
    /// Promote a standby even if commits are lost, after showing what is at stake
    Failover(handover::Failover),
    /// Make one member's data the cluster's, as after a restore, and show what that may lose
    AcceptData(accept_data::AcceptData),
    /// Suspend automatic failover and fencing
    Pause(Common),
    /// End a pause
    Resume(Common),
    /// Check a member's configuration, without starting anything
    CheckConfig(check::CheckConfig),
    /// Check that an old primary is stopped before its lock expires
    FencingBudget(budget::FencingBudget),
}

#[derive(Args)]
struct Common {
    /// A member's file, or directory of files [default: the PATRONI_* variables]
    #[arg(short, long, alias = "config-file", value_name = "CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Common {
    fn on_cluster(
        &self,
        work: impl AsyncFnOnce(Cluster) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        let source = Source::new(self.config.clone());
        self.output.finish(block_on(async { work(Cluster::open(&source).await?).await }))
    }
}

#[derive(Args, Clone, Copy)]
struct Output {
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

impl Output {
    /// Prints one of the two. A reader that has gone, such as `head`, is no failure.
    fn print(self, data: &impl Serialize, text: impl Display) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(data)? } else { text.to_string() };
        match writeln!(io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Gives a program the failure as JSON too.
    fn finish(self, result: anyhow::Result<()>) -> anyhow::Result<ExitCode> {
        if let (Err(error), true) = (&result, self.json) {
            let mut report = json!({"ok": false, "error": format!("{error:#}")});
            if let Some(ConfigError(problems)) = error.downcast_ref() {
                let problems = problems.iter().map(|it| {
                    json!({"source": it.place.source, "line": it.place.line, "message": it.text})
                });
                report["problems"] = problems.collect();
            }
            self.print(&report, "")?;
        }
        result.map(|()| ExitCode::SUCCESS)
    }
}

/// Writes a line for the operator, apart from the output.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Asks the operator a question whose default answer is no.
fn confirm(question: impl Display) -> anyhow::Result<()> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().lock().take(80).read_line(&mut answer)?;
    let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    anyhow::ensure!(agrees, "nothing was changed; answer y, or pass --yes");
    Ok(())
}

pub fn run() -> anyhow::Result<ExitCode> {
    let CommandLine { config, command } = CommandLine::parse();
    match command {
        None => crate::member::run(Source::new(config)),
        Some(Command::List(args)) => args.on_cluster(async |it| list::run(&it, args.output)),
        Some(Command::Explain(args)) => args.common.on_cluster(async |it| args.run(&it).await),
        Some(Command::Switchover(args)) => args.common.on_cluster(async |it| args.run(&it).await),
        Some(Command::Failover(args)) => args.common.on_cluster(async |it| args.run(&it).await),
        Some(Command::AcceptData(args)) => args.common.on_cluster(async |it| args.run(it).await),
        Some(Command::Pause(args)) => {
            args.on_cluster(async |it| pause::set(it, true, args.output).await)
        }
        Some(Command::Resume(args)) => {
            args.on_cluster(async |it| pause::set(it, false, args.output).await)
        }
        Some(Command::CheckConfig(args)) => args.run(),
        Some(Command::FencingBudget(args)) => args.run(),
    }
}
