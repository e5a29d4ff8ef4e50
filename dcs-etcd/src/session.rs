//! The requests that we send to one etcd member.

use std::sync::Arc;
use std::time::Duration;

use dcs_core::{StoreError, Ttl};
use etcd_client::{
    Client, Error, KeyValue, ResponseHeader, Txn, TxnOpResponse, WatchOptions, WatchStream,
};

use crate::EtcdConfig;
use crate::errors::{cause, classify};

/// Room for the records and 500 members of a cluster, each at its largest.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// The id of an etcd lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LeaseId(pub(crate) i64);

/// The Raft term that a member was in when it answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RaftTerm(u64);

/// The answer to a keep-alive.
#[derive(Clone, Copy)]
pub(crate) struct KeptAlive {
    pub(crate) lease: LeaseId,
    /// What its countdown starts from.
    pub(crate) ttl: Duration,
    pub(crate) term: RaftTerm,
}

/// The answer to a transaction.
pub(crate) struct Outcome {
    /// Whether its comparisons held.
    pub(crate) succeeded: bool,
    pub(crate) revision: i64,
    pub(crate) term: RaftTerm,
    /// What its reads found.
    pub(crate) found: Vec<KeyValue>,
}

/// A logged-in client of one member.
#[derive(Clone)]
pub(crate) struct Session {
    client: Arc<Client>,
    url: Arc<str>,
}

impl Session {
    /// Reaches the member only if there are credentials to present.
    pub(crate) async fn open(config: &EtcdConfig, url: Arc<str>) -> Result<Self, StoreError> {
        match Client::connect([&*url], Some(config.options_for(&url)?)).await {
            Ok(client) => Ok(Self { client: Arc::new(client), url }),
            // Nothing but the certificates can keep a checked URL from becoming a channel.
            Err(error @ Error::TransportError(_)) => Err(StoreError::Tls(cause(&error))),
            Err(error) => Err(classify(&url, &cause(&error))),
        }
    }

    pub(crate) async fn txn(&self, txn: Txn) -> Result<Outcome, StoreError> {
        let mut kv = self.client.kv_client().max_decoding_message_size(MAX_REPLY_BYTES);
        let reply = kv.txn(txn).await.map_err(|error| self.failed(&error))?;
        let header = self.header(reply.header())?;
        let found = reply.op_responses().into_iter().flat_map(|response| match response {
            TxnOpResponse::Get(mut range) => range.take_kvs(),
            _ => Vec::new(),
        });
        Ok(Outcome {
            succeeded: reply.succeeded(),
            revision: header.revision(),
            term: RaftTerm(header.raft_term()),
            found: found.collect(),
        })
    }

    pub(crate) async fn grant(&self, ttl: Ttl) -> Result<LeaseId, StoreError> {
        let granted = self.client.lease_client().grant(ttl.as_secs().cast_signed(), None).await;
        granted.map(|lease| LeaseId(lease.id())).map_err(|error| self.failed(&error))
    }

    pub(crate) async fn revoke(&self, lease: LeaseId) -> Result<(), StoreError> {
        match self.client.lease_client().revoke(lease.0).await {
            Err(error) if !is_lease_gone(&error) => Err(self.failed(&error)),
            _ => Ok(()),
        }
    }

    /// Restarts a lease's countdown. `None` if it has expired.
    pub(crate) async fn keep_alive(&self, lease: LeaseId) -> Result<Option<KeptAlive>, StoreError> {
        let exchange = async {
            // The client sends a first keep-alive itself, but keeps its answer from us.
            let (mut keeper, mut replies) = self.client.lease_client().keep_alive(lease.0).await?;
            keeper.keep_alive().await?;
            drop(keeper);
            let reply = replies.message().await?;
            // A stream that is not read to its end is reset, and many resets close the connection.
            replies.message().await?;
            Ok(reply)
        };
        match exchange.await {
            Ok(Some(reply)) if reply.ttl() <= 0 => Ok(None),
            Ok(reply) => {
                let header = self.header(reply.as_ref().and_then(|reply| reply.header()))?;
                let seconds = reply.as_ref().map_or(0, |reply| reply.ttl().unsigned_abs());
                let (ttl, term) = (Duration::from_secs(seconds), RaftTerm(header.raft_term()));
                Ok(Some(KeptAlive { lease, ttl, term }))
            }
            Err(error) if is_lease_gone(&error) => Ok(None),
            Err(error) => Err(self.failed(&error)),
        }
    }

    /// A lower bound on the time since a lease's last keep-alive. `None` if it has expired.
    pub(crate) async fn idle(&self, lease: LeaseId) -> Result<Option<Duration>, StoreError> {
        let reply = self.client.lease_client().time_to_live(lease.0, None).await;
        let reply = reply.map_err(|error| self.failed(&error))?;
        // etcd rounds the remaining time down, and a new leader adds to it.
        let idle = reply.granted_ttl().saturating_sub(reply.ttl().saturating_add(1));
        Ok((reply.ttl() >= 0).then(|| Duration::from_secs(idle.try_into().unwrap_or(0))))
    }

    /// Watches the keys that start with `prefix`, from before this returns.
    pub(crate) async fn watch(&self, prefix: &str) -> Result<WatchStream, StoreError> {
        let mut client = self.client.watch_client().max_decoding_message_size(MAX_REPLY_BYTES);
        let opened = client.watch(prefix, Some(WatchOptions::new().with_prefix())).await;
        let mut stream = opened.map_err(|error| self.failed(&error))?;
        match stream.message().await.map_err(|error| self.failed(&error))? {
            Some(first) if first.canceled() => Err(classify(&self.url, first.cancel_reason())),
            Some(_) => Ok(stream),
            None => Err(classify(&self.url, "the watch was closed")),
        }
    }

    fn header<'a>(
        &self,
        header: Option<&'a ResponseHeader>,
    ) -> Result<&'a ResponseHeader, StoreError> {
        header.ok_or_else(|| classify(&self.url, "its answer is incomplete"))
    }

    fn failed(&self, error: &Error) -> StoreError {
        classify(&self.url, &cause(error))
    }
}

fn is_lease_gone(error: &Error) -> bool {
    cause(error).contains("lease not found")
}
