//! Stays with one member, and moves to the next when a call fails.
//!
//! The client crate's own balancer picks a member at random for each call, dead or alive.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dcs_core::StoreError;
use dcs_core::backend::first_to_answer;
use etcd_client::{Txn, TxnOp};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::timeout;

use crate::EtcdConfig;
use crate::errors::{classify, of_first_request};
use crate::session::Session;

/// Shared, so that many calls wait for one login, and a slow login outlives a call that gives up.
type Opening = Shared<BoxFuture<'static, Result<Session, StoreError>>>;

pub(crate) struct Pool {
    pub(crate) config: Arc<EtcdConfig>,
    urls: Vec<Arc<str>>,
    state: Mutex<State>,
}

struct State {
    /// Grows by one with each move, and selects the member.
    turn: usize,
    sessions: Vec<Option<Opening>>,
}

impl Pool {
    /// Starts with the first member that serves a read.
    pub(crate) async fn connect(config: EtcdConfig) -> Result<Self, StoreError> {
        let urls: Vec<Arc<str>> = config.urls()?.into_iter().map(Arc::from).collect();
        let state = Mutex::new(State { turn: 0, sessions: vec![None; urls.len()] });
        let pool = Self { config: Arc::new(config), urls, state };
        let (index, opening) = first_to_answer(pool.urls.len(), |index| pool.probe(index)).await?;
        let mut state = pool.state();
        (state.turn, state.sessions[index]) = (index, Some(opening));
        drop(state);
        Ok(pool)
    }

    async fn probe(&self, index: usize) -> Result<(usize, Opening), StoreError> {
        let opening = self.open(index);
        let read = Txn::new().and_then([TxnOp::get("/", None)]);
        let answer = async { opening.clone().await?.txn(read).await };
        match within(&self.config, &self.urls[index], answer).await {
            // To be denied, we must have been recognised.
            Ok(_) | Err(StoreError::PermissionDenied(_)) => Ok((index, opening)),
            Err(error) => Err(of_first_request(&self.urls[index], error)),
        }
    }

    /// Runs `requests` on the current member, which is left if they fail or are dropped.
    pub(crate) async fn call<T, F>(&self, requests: impl FnOnce(Session) -> F) -> F::Output
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        self.attempt(requests, true).await
    }

    /// The same, for a call that is routinely dropped because it is no longer needed.
    pub(crate) async fn call_optional<T, F>(&self, requests: impl FnOnce(Session) -> F) -> F::Output
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        self.attempt(requests, false).await
    }

    async fn attempt<T, F>(&self, requests: impl FnOnce(Session) -> F, leave: bool) -> F::Output
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let (turn, opening) = self.current();
        let mut attempt = Attempt { pool: self, turn, leave };
        let result = async { requests(opening.await?).await }.await;
        // Every member would deny the same.
        attempt.leave = !matches!(result, Ok(_) | Err(StoreError::PermissionDenied(_)));
        result
    }

    fn current(&self) -> (usize, Opening) {
        let mut state = self.state();
        let index = state.turn % self.urls.len();
        (state.turn, state.sessions[index].get_or_insert_with(|| self.open(index)).clone())
    }

    fn open(&self, index: usize) -> Opening {
        let (config, url) = (self.config.clone(), self.urls[index].clone());
        async move { within(&config, &url, Session::open(&config, url.clone())).await }
            .boxed()
            .shared()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One call. Of all those that began in the same turn, only the first to fail moves the pool.
struct Attempt<'a> {
    pool: &'a Pool,
    turn: usize,
    leave: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        if self.leave && state.turn == self.turn {
            state.turn = self.turn.wrapping_add(1);
            // The connection may be dead without knowing it, so the next visit makes a new one.
            let session = &mut state.sessions[self.turn % self.pool.urls.len()];
            session.take_if(|opening| opening.peek().is_some());
        }
    }
}

async fn within<T>(
    config: &EtcdConfig,
    url: &str,
    answer: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let limit = config.connect_timeout;
    let silence = |_| classify(url, &format!("no answer within {limit:?}"));
    timeout(limit, answer).await.map_err(silence)?
}
