//! The query by which a running server is observed, and the shape of its answer.

use ha_engine::{Position, Timeline};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::error::{Error, Result};
use super::run::{Line, Run};
use super::server::Server;
use super::wal::Geometry;

const FACTS: &str = "SELECT json_build_object(
    'identity', (SELECT (system_identifier + CASE WHEN system_identifier < 0 THEN 2::numeric ^ 64 ELSE 0 END)::numeric(20)
        FROM pg_control_system()),
    'version', current_setting('server_version_num')::int,
    'started', pg_postmaster_start_time(),
    'page', wal_block_size,
    'segment', bytes_per_wal_segment)::text FROM pg_control_init()";

/// Arguments are evaluated in order: a standby's positions come after the proof that they are final.
const OBSERVATION: &str = "SELECT json_build_object(
    'sync', current_setting('synchronous_standby_names'),
    'loaded', pg_conf_load_time(),
    'role', CASE WHEN pg_is_in_recovery() THEN json_build_object('standby', json_build_object(
        'conninfo', current_setting('primary_conninfo'),
        'restores', current_setting('restore_command') <> '',
        'processes', (SELECT coalesce(json_agg(json_build_object('pid', pid, 'kind', backend_type, 'wait', wait_event)), '[]')
            FROM pg_stat_get_activity(NULL) WHERE backend_type IN ('startup', 'walreceiver')),
        'link', (SELECT json_build_object('host', sender_host, 'port', sender_port,
                'streaming', status = 'streaming', 'has_heard', last_msg_send_time <> last_msg_receipt_time)
            FROM pg_stat_wal_receiver WHERE sender_host IS NOT NULL AND sender_port IS NOT NULL),
        'received', pg_last_wal_receive_lsn() - '0/0',
        'replayed', pg_last_wal_replay_lsn() - '0/0',
        'replayed_at', pg_last_xact_replay_timestamp(),
        'paused', pg_is_wal_replay_paused()))
    ELSE json_build_object('primary', json_build_object(
        'flushed', pg_current_wal_flush_lsn() - '0/0',
        'timeline', ('x' || left(pg_walfile_name(pg_current_wal_flush_lsn()), 8))::bit(32)::bigint,
        'checkpointed', (SELECT timeline_id FROM pg_control_checkpoint()))) END,
    'senders', (SELECT coalesce(json_agg(s), '[]') FROM (
        SELECT usename, application_name, client_addr, state, sync_state, sync_priority, flush_lsn - '0/0' AS flushed
        FROM pg_stat_replication ORDER BY application_name) s),
    'slots', (SELECT coalesce(json_agg(s), '[]') FROM (
        SELECT slot_name AS name, slot_type AS kind, database, plugin, active,
            temporary OR coalesce((to_json(slot) ->> 'failover')::bool, false) AS self_managed,
            restart_lsn - '0/0' AS restart, xmin IS NOT NULL AS holds_rows,
            coalesce(wal_status = 'lost', false) AS lost
        FROM pg_replication_slots slot) s))::text";

/// The startup process has run out of log and is waiting to look for more.
const IDLE: &str = "RecoveryRetrieveRetryInterval";
const PAUSED: &str = "RecoveryPause";
/// It may be about to get more, by settings that it has not replaced yet.
const FETCHING: [&str; 3] = ["RecoveryWalStream", "WalReceiverExit", "RestoreCommand"];

/// What stays the same while a postmaster lives.
#[derive(Deserialize)]
pub struct Facts {
    pub identity: u64,
    pub version: u32,
    pub started: jiff::Timestamp,
    page: u64,
    segment: u64,
}

#[derive(Deserialize)]
pub struct Observation {
    pub sync: String,
    pub loaded: String,
    pub role: Seen,
    pub senders: Vec<Sender>,
    pub slots: Vec<Slot>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seen {
    Primary { flushed: Position, timeline: Timeline, checkpointed: Timeline },
    Standby(Standby),
}

#[derive(Deserialize)]
pub struct Standby {
    pub conninfo: String,
    pub restores: bool,
    processes: Vec<Process>,
    link: Option<Link>,
    pub received: Option<Position>,
    pub replayed: Option<Position>,
    pub replayed_at: Option<jiff::Timestamp>,
    pub paused: bool,
}

#[derive(Deserialize)]
pub struct Process {
    pub pid: i32,
    kind: String,
    pub wait: Option<String>,
}

#[derive(Deserialize)]
struct Link {
    host: String,
    port: u16,
    streaming: bool,
    has_heard: Option<bool>,
}

#[derive(Deserialize, Serialize)]
pub struct Sender {
    usename: Option<String>,
    pub application_name: String,
    client_addr: Option<String>,
    pub state: Option<String>,
    sync_state: Option<String>,
    pub sync_priority: Option<u32>,
    #[serde(skip_serializing)]
    pub flushed: Option<Position>,
}

#[derive(Deserialize)]
pub struct Slot {
    pub name: String,
    pub kind: String,
    pub database: Option<String>,
    pub plugin: Option<String>,
    pub active: bool,
    /// PostgreSQL itself drops it, or copies it between members.
    pub self_managed: bool,
    pub restart: Option<Position>,
    pub holds_rows: bool,
    pub lost: bool,
}

impl Facts {
    pub fn geometry(&self) -> Option<Geometry> {
        Geometry::new(self.page, self.segment)
    }
}

impl Standby {
    pub fn startup(&self) -> Option<&Process> {
        self.processes.iter().find(|process| process.kind == "startup")
    }

    /// Also one that is still connecting, which `pg_stat_wal_receiver` hides.
    pub fn receiver(&self) -> Option<&Process> {
        self.processes.iter().find(|process| process.kind == "walreceiver")
    }

    /// A receiver calls itself streaming even while its request is being refused.
    pub fn is_streaming(&self) -> bool {
        let is_waiting =
            self.receiver().is_some_and(|its| its.wait.as_deref() == Some("WalReceiverMain"));
        self.link
            .as_ref()
            .is_some_and(|link| link.streaming && (is_waiting || link.has_heard == Some(true)))
    }

    /// Where the log comes from. While replay is held up, a receiver outlives its setting.
    pub fn upstream(&self, database: &str) -> Option<Address> {
        let set = Address::from_conninfo(&self.conninfo, database);
        match self.link.as_ref().map(|link| Address::new(&link.host, link.port, database)) {
            Some(linked) if set.as_ref().is_none_or(|set| !set.is_same_server(&linked)) => {
                Some(linked)
            }
            _ => set,
        }
    }

    pub fn has_no_source(&self) -> bool {
        self.conninfo.is_empty() && !self.restores && self.receiver().is_none()
    }

    /// Whether the positions cover all the log on the disk. After a restart they fall short until
    /// that has been replayed, which is also when a receiver is first started.
    pub fn knows_its_end(&self) -> bool {
        let wait = self.startup().and_then(|startup| startup.wait.as_deref());
        let has_backlog = self.received > self.replayed;
        match wait {
            Some(IDLE) => true,
            Some(PAUSED) => self.received >= self.replayed,
            wait => has_backlog && wait.is_some_and(|wait| !FETCHING.contains(&wait)),
        }
    }
}

fn decode<T: DeserializeOwned>(row: &tokio_postgres::Row) -> Result<T> {
    serde_json::from_str(row.try_get(0)?)
        .map_err(|_| Error::Malformed("PostgreSQL's account of its state"))
}

impl Server {
    pub async fn observe(&self, run: &Run, line: Line) -> Result<Observation> {
        let connection = self.line(run, line).await?;
        if run.facts.get().is_none() {
            let facts = decode(&connection.query_one(FACTS, &[]).await?)?;
            run.facts.get_or_init(|| facts);
        }
        let statement =
            connection.observation.get_or_try_init(|| connection.prepare(OBSERVATION)).await?;
        decode(&connection.query_one(statement, &[]).await?)
    }
}
