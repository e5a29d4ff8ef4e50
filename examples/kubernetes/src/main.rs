//! Leader election on a Lease. Start it twice with different ids, and stop the one that leads.

use clap::Parser;
use dcs_core::{Election, Term, Ttl};
use dcs_kubernetes::KubernetesLock;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::LevelFilter;

/// Campaigns for a Lease in the kubeconfig's or the pod's cluster, and releases it on SIGTERM or Ctrl-C.
#[derive(Parser)]
struct Args {
    /// The Lease's name
    #[arg(long, value_name = "NAME")]
    lock: String,
    /// This contender's name
    #[arg(long, value_name = "NAME")]
    id: String,
    /// How long the lock outlives its holder
    #[arg(long, value_name = "SECONDS", default_value = "10")]
    ttl: Ttl,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(std::io::stderr).init();
    let lock = KubernetesLock::connect(&args.lock).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    Election::new(lock, args.id).with_ttl(args.ttl).lead_until(shutdown, lead).await?;
    Ok(())
}

async fn lead(term: Term) {
    println!("leading token={}", term.token());
    let _cleanup = Cleanup;
    term.stopping().await;
}

/// Work that is overdue, as after a long pause, is dropped without being run again.
struct Cleanup;

impl Drop for Cleanup {
    fn drop(&mut self) {
        println!("stopped leading");
    }
}
