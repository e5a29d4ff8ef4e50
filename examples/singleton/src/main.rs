//! Runs any command on the leader only, under the guard, with the token in its environment.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use dcs_core::{Election, Term, Ttl};
use dcs_etcd::EtcdLock;
use ha_runtime::guard::{self, Exit, Guard, GuardConfig, ServiceCommand, Signal};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, watch};

/// Runs a command on the leader only, with the term's fencing token in FENCING_TOKEN.
///
/// When a term ends the command gets SIGTERM, and 5% of the ttl later all its processes are killed.
/// When it exits by itself, the lock is released and its status is passed on.
#[derive(Parser)]
struct Args {
    /// An etcd server, as HOST:PORT. Repeat it for each
    #[arg(long, required = true)]
    endpoint: Vec<String>,
    /// The lock's name
    #[arg(long)]
    lock: String,
    /// This contender's name
    #[arg(long)]
    id: String,
    /// Seconds that the lock outlives its last renewal
    #[arg(long, default_value = "10")]
    ttl: Ttl,
    /// A private directory for this contender's guard
    #[arg(long)]
    run_dir: PathBuf,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn main() -> Result<ExitCode> {
    guard::run_if_guard();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    run(Args::parse())
}

#[tokio::main(flavor = "current_thread")]
async fn run(args: Args) -> Result<ExitCode> {
    // An arbitrary command may ignore any other signal.
    let guard = Guard::attach(GuardConfig::new(&args.run_dir, Signal::Kill)).await?;
    // A predecessor that crashed may have left its command, which need not be this one.
    guard.stop(Signal::Term, args.ttl.percent(5)).await?;

    let lock = EtcdLock::connect(&args.endpoint, &args.lock).await?;
    let election = Election::new(lock, &args.id).with_ttl(args.ttl).with_nonce(guard.nonce());
    let singleton =
        Arc::new(Singleton { args, guard, quitting: Default::default(), turn: Mutex::new(()) });

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        // The lock is released when this returns, so the command must be gone by then.
        singleton.quitting.send_replace(true);
        drop(singleton.turn.lock().await);
    };
    // On a task of its own, a term goes on to stop its command even if the election drops it.
    let work = |term| tokio::spawn(singleton.clone().serve(term));
    let exit = election.lead_until(shutdown, work).await?.transpose()?.flatten();
    let status = exit.and_then(|exit| exit.code.or(exit.signal.map(|signal| 128 + signal)));
    Ok(ExitCode::from(status.unwrap_or(0) as u8))
}

struct Singleton {
    args: Args,
    guard: Guard,
    quitting: watch::Sender<bool>,
    /// Held for as long as a term's command may be running.
    turn: Mutex<()>,
}

impl Singleton {
    async fn serve(self: Arc<Self>, term: Term) -> Option<Exit> {
        let _turn = self.turn.lock().await;
        self.run_command(term).await.unwrap_or_else(|error| {
            // The command may still run, so the lock is left to expire, and the guard to fence.
            tracing::error!("{error:#}");
            std::process::exit(1)
        })
    }

    /// Returns the command's exit if it ended by itself.
    async fn run_command(&self, term: Term) -> Result<Option<Exit>> {
        let Self { args, guard, .. } = self;
        let mut quitting = self.quitting.subscribe();
        while term.is_held() && !*quitting.borrow() {
            let command = ServiceCommand::new(&args.command[0])
                .args(&args.command[1..])
                .env("FENCING_TOKEN", term.token().to_string());
            let mut lease = term.lease();
            guard.arm(lease).await?;
            guard.spawn(command).await?;
            let renewals = async {
                while let Some(renewed) = term.renewed(lease).await {
                    lease = renewed;
                    guard.arm(lease).await?;
                }
                anyhow::Ok(())
            };
            let exit = tokio::select! {
                exit = guard.exited() => exit?,
                term_ended = renewals => {
                    term_ended?;
                    break;
                }
                _ = quitting.changed() => break,
            };
            // One that went down with its guard has no status, and is started again.
            if exit.is_some_and(|exit| !exit.fenced && exit.code.or(exit.signal).is_some()) {
                return Ok(exit);
            }
        }
        let stopped = guard.stop(Signal::Term, args.ttl.percent(5));
        // The election allows 13% of the ttl before it may release the lock.
        let stopped = tokio::time::timeout(args.ttl.percent(12), stopped).await;
        stopped.context("the command was not stopped in time")??;
        Ok(None)
    }
}
