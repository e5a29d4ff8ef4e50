//! `ha-postgres`: one member of a PostgreSQL cluster, and the commands that operate one.

mod cli;
mod config;
mod logging;
mod member;
mod store;

use std::process::ExitCode;

fn main() -> ExitCode {
    ha_runtime::guard::run_if_guard();
    cli::run().unwrap_or_else(|error| {
        cli::tell(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// A member mostly waits, so one thread is enough, and the cheapest.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A read of a dead disk would otherwise hold up the exit for ever.
    runtime.shutdown_background();
    result
}
