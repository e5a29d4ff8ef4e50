//! Clients that try to write to every server all the time, whatever any agent says.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::sql::{RUNTIME, connect, query};
use super::{Cluster, History, Write};
use crate::{PATIENCE, wait_until};

/// The procedure paces itself with `commit_delay`, because `pg_sleep` would notice that the
/// postmaster has died, and a busy procedure does not.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS writes (id bigint);
    CREATE OR REPLACE FUNCTION timeline() RETURNS int LANGUAGE sql
        RETURN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int;
    CREATE OR REPLACE PROCEDURE commit_in_a_loop(first bigint, count int) LANGUAGE plpgsql AS $$
    DECLARE began timestamptz;
    BEGIN
        SET commit_siblings = 0;
        SET commit_delay = 10000;
        FOR n IN 0 .. count - 1 LOOP
            began = clock_timestamp();
            INSERT INTO writes VALUES (first + n);
            COMMIT;
            RAISE NOTICE '% % %', first + n, timeline(), (extract(epoch FROM began) * 1e6)::bigint;
        END LOOP;
    END $$";
const COMMITS_PER_CALL: u64 = 6_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a statement may stall before another session is tried. It doubles up to the second.
const STALL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(8));

/// How much to write.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Between two attempts on one server. It limits how exact a measured gap is.
    pub pause: Duration,
    /// Adds a client for each server that calls a procedure which commits in a loop.
    pub procedure: bool,
    /// The clients stop by themselves after about this many acknowledgements,
    pub max_rows: usize,
    /// or after this time.
    pub max_time: Duration,
}

impl Default for Load {
    fn default() -> Self {
        let (pause, max_time) = (Duration::from_millis(20), Duration::from_secs(900));
        Self { pause, procedure: false, max_rows: 200_000, max_time }
    }
}

/// Running clients. Dropping them stops them.
#[derive(Debug)]
pub struct Writers {
    ledger: Ledger,
    /// One bit for each member.
    avoided: Arc<AtomicU64>,
    _clients: JoinSet<()>,
}

impl Writers {
    /// Starts the default load.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_with(cluster, Load::default())
    }

    /// Creates the table on the primary, starts the clients, and waits for the first write.
    pub fn start_with(cluster: &Cluster, load: Load) -> Result<Self> {
        wait_until("the table", PATIENCE, || cluster.members[cluster.primary()?].sql(SCHEMA))?;
        let (ledger, mut clients) = (Ledger::default(), JoinSet::new());
        let (deadline, avoided) = (Instant::now() + load.max_time, Arc::default());
        for (member, addr) in cluster.members.iter().map(|member| member.sql_addr).enumerate() {
            let (ledger, avoided) = (ledger.clone(), Arc::clone(&avoided));
            let writer = Writer { member, addr, load, deadline, ledger, avoided };
            if load.procedure {
                clients.spawn_on(writer.clone().keep_calling(), RUNTIME.handle());
            }
            clients.spawn_on(writer.keep_inserting(), RUNTIME.handle());
        }
        let writers = Self { ledger, avoided, _clients: clients };
        writers.wait_for_write(|_| true)?;
        Ok(writers)
    }

    /// Waits for a write that is sent from now on and is `wanted`.
    pub fn wait_for_write(&self, wanted: impl Fn(&Write) -> bool) -> Result<Write> {
        self.wait_for_write_since(Instant::now(), wanted)
    }

    /// Waits for the first write that was sent after `time` and is `wanted`.
    pub fn wait_for_write_since(
        &self,
        time: Instant,
        wanted: impl Fn(&Write) -> bool,
    ) -> Result<Write> {
        wait_until("a write", PATIENCE, || {
            let writes = self.ledger.writes();
            let recent = &writes[writes.partition_point(|write| write.acknowledged <= time)..];
            let found = recent.iter().find(|write| write.sent > time && wanted(write));
            found.copied().with_context(|| format!("the last was {:?}", writes.last()))
        })
    }

    /// Leaves a member alone, or tries it again: an operator's own writable server is no agent's fault.
    pub fn avoid(&self, member: usize, is_avoided: bool) {
        match is_avoided {
            true => self.avoided.fetch_or(1 << member, Relaxed),
            false => self.avoided.fetch_and(!(1 << member), Relaxed),
        };
    }

    /// What has been acknowledged so far.
    pub fn history(&self) -> History {
        History { writes: self.ledger.writes().clone() }
    }

    /// Stops the clients.
    pub fn stop(self) -> History {
        self.history()
    }
}

#[derive(Clone, Debug, Default)]
struct Ledger(Arc<Mutex<Vec<Write>>>);

impl Ledger {
    fn writes(&self) -> MutexGuard<'_, Vec<Write>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn reserve_ids(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count, Relaxed)
}

#[derive(Clone)]
struct Writer {
    member: usize,
    addr: SocketAddr,
    load: Load,
    deadline: Instant,
    ledger: Ledger,
    avoided: Arc<AtomicU64>,
}

impl Writer {
    /// Pauses, and says whether the load goes on.
    async fn next_turn(&self) -> bool {
        sleep(self.load.pause).await;
        while self.avoided.load(Relaxed) >> self.member & 1 == 1 {
            sleep(self.load.pause).await;
        }
        Instant::now() < self.deadline && self.ledger.writes().len() < self.load.max_rows
    }

    fn record(&self, id: u64, timeline: u32, sent: Instant) {
        let (mut writes, member) = (self.ledger.writes(), self.member);
        writes.push(Write { id, member, timeline, sent, acknowledged: Instant::now() });
    }

    async fn keep_inserting(self) {
        let (mut session, mut patience) = (None, STALL.0);
        // A stalled statement may yet be acknowledged, and that counts like any other.
        let mut stalled = JoinSet::new();
        while self.next_turn().await {
            let client = match session.take() {
                Some(client) => Ok(client),
                None => connect(self.addr, CONNECT_TIMEOUT, |_| {}).await,
            };
            let Ok(client) = client else { continue };
            let mut insert = Box::pin(self.clone().insert(client));
            if let Ok(client) = timeout(patience, &mut insert).await {
                (session, patience) = (client, STALL.0);
            } else {
                stalled.spawn(async move { drop(insert.await) });
                patience = STALL.1.min(patience * 2);
            }
        }
    }

    /// Gives the session back if it is still open.
    async fn insert(self, client: Client) -> Option<Client> {
        let (id, sent) = (reserve_ids(1), Instant::now());
        let insert = format!("INSERT INTO writes VALUES ({id}) RETURNING timeline()");
        if let Ok(timeline) = query(&client, &insert).await {
            self.record(id, timeline.parse().expect("a timeline"), sent);
        }
        Some(client).filter(|client| !client.is_closed())
    }

    async fn keep_calling(self) {
        while self.next_turn().await {
            let writer = self.clone();
            let on_notice = move |notice: &str| writer.record_notice(notice);
            let Ok(client) = connect(self.addr, CONNECT_TIMEOUT, on_notice).await else { continue };
            while !client.is_closed() && self.next_turn().await {
                let first = reserve_ids(COMMITS_PER_CALL);
                let call = format!("CALL commit_in_a_loop({first}, {COMMITS_PER_CALL})");
                // A standby refuses it.
                let _ = query(&client, &call).await;
            }
        }
    }

    /// Only the server knows when a round of the loop began. It shares this machine's wall clock.
    fn record_notice(&self, notice: &str) {
        let numbers: Result<Vec<u64>, _> = notice.split(' ').map(str::parse).collect();
        if let Ok(&[id, timeline, began]) = numbers.as_deref() {
            let (now, began) =
                (Instant::now(), SystemTime::UNIX_EPOCH + Duration::from_micros(began));
            self.record(id, timeline as u32, now - began.elapsed().unwrap_or_default());
        }
    }
}
