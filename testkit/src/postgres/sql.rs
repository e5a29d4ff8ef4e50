//! Sessions of the superuser, on a runtime of their own, so that callers need none.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, SimpleQueryMessage};

use crate::PATIENCE;

/// The password of `postgres` and of `replicator`. The default `pg_hba` does not ask for it.
pub const PASSWORD: &str = "test-secret";

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime")
});

/// Runs statements in a new session, and returns a line for each row with `|` between its columns.
pub fn sql(addr: SocketAddr, statements: &str) -> Result<String> {
    let (reply, outcome) = mpsc::channel();
    let text = statements.to_owned();
    RUNTIME.spawn(async move {
        let run = async {
            let client = connect(addr, Duration::from_secs(5), |_| {}).await?;
            timeout(PATIENCE, query(&client, &text)).await?
        };
        let _ = reply.send(run.await);
    });
    outcome.recv()?.with_context(|| format!("{statements:.200} on {addr}"))
}

pub(super) async fn connect(
    addr: SocketAddr,
    limit: Duration,
    on_notice: impl Fn(&str) + Send + 'static,
) -> Result<Client> {
    let mut config = Config::new();
    config.hostaddr(addr.ip()).port(addr.port()).user("postgres").password(PASSWORD);
    // Writers try every standby all the time, and its refusals would drown the log.
    config.application_name("testkit").options("-c log_min_messages=fatal");
    let (client, mut connection) = timeout(limit, config.connect(NoTls)).await??;
    tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notice(notice) = message {
                on_notice(notice.message());
            }
        }
    });
    Ok(client)
}

pub(super) async fn query(client: &Client, statements: &str) -> Result<String> {
    let mut lines = Vec::new();
    for message in client.simple_query(statements).await? {
        if let SimpleQueryMessage::Row(row) = message {
            let columns: Vec<_> = (0..row.len()).map(|i| row.get(i).unwrap_or_default()).collect();
            lines.push(columns.join("|"));
        }
    }
    Ok(lines.join("\n"))
}
