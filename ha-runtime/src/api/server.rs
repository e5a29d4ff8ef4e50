//! The API's thread and its connections. Whatever callers do here costs the loop nothing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use dcs_core::clock;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tracing::Instrument;

use super::ApiError;
use super::access::Caller;
use super::routes::{Api, router};
use crate::Handle;

/// Well below the usual limit of 1,024 files, which the store's connections need too.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// For a handshake, for a request's headers, and for an idle connection.
pub(super) const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// The running API. Dropping it closes the port soon; [`close`](Self::close) waits for that.
pub(crate) struct Server {
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

/// How much a connection is worth when one has to go.
#[derive(Default)]
pub(super) struct Usage {
    last_request_at: AtomicU64,
    /// An admitted change is being carried out.
    pub changing: AtomicBool,
}

impl Usage {
    fn touch(&self) {
        self.last_request_at.store(clock::now().as_nanos(), Relaxed);
    }
}

struct Connection {
    task: AbortHandle,
    known: bool,
    usage: Arc<Usage>,
}

impl Server {
    pub fn start(listener: std::net::TcpListener, agent: Handle) -> Result<Self, ApiError> {
        let address = agent.api_url().to_owned();
        Self::spawn(listener, agent).map_err(|cause| ApiError::Listen { address, cause })
    }

    pub async fn close(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }

    fn spawn(listener: std::net::TcpListener, agent: Handle) -> std::io::Result<Self> {
        let ((stop, stopping), (done, stopped)) = (oneshot::channel::<()>(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let serving = async move {
            let api = Arc::new(Api::new(agent));
            tokio::select! {
                _ = stopping => {}
                () = accept(listener, api.clone()) => {}
                () = api.gate.follow_members() => {}
                () = super::restart::keep_schedule(&api.agent) => {}
            }
        };
        let serving = serving.in_current_span();
        std::thread::Builder::new().name("ha-api".into()).spawn(move || {
            runtime.block_on(serving);
            // A name lookup that hangs must not hold up the agent's end.
            runtime.shutdown_background();
            let _ = done.send(());
        })?;
        Ok(Self { stop, stopped })
    }
}

/// Never turns a caller away: at the limit it closes the connection that is worth least, so that
/// those who hold connections open cannot shut out a member's question.
async fn accept(listener: TcpListener, api: Arc<Api>) {
    let (router, mut tasks, mut open) = (router(api.clone()), JoinSet::new(), HashMap::new());
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            // Out of files, most likely. Only time cures that.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        while let Some(ended) = tasks.try_join_next_with_id() {
            open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        if open.len() >= MAX_CONNECTIONS {
            let worth = |it: &Connection| {
                (it.usage.changing.load(Relaxed), it.known, it.usage.last_request_at.load(Relaxed))
            };
            let least = open.iter().min_by_key(|(_, it)| worth(it)).map(|(id, _)| *id);
            if let Some(evicted) = least.and_then(|id| open.remove(&id)) {
                evicted.task.abort();
            }
        }
        let (address, usage) = (from.ip().to_canonical(), Arc::new(Usage::default()));
        usage.touch();
        let greeting = greet(stream, address, usage.clone(), api.clone(), router.clone());
        let task = tasks.spawn(greeting.in_current_span());
        open.insert(task.id(), Connection { task, known: api.gate.knows(address), usage });
        // Lets each newcomer be read before the next can push it out.
        tokio::task::yield_now().await;
    }
}

async fn greet(stream: TcpStream, address: IpAddr, usage: Arc<Usage>, api: Arc<Api>, to: Router) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = api.agent.shared.policy().tls.clone() else {
        return serve(stream, Caller { address, certified: false }, usage, to).await;
    };
    // Boxed, so that a plain connection does not carry room for a TLS session.
    Box::pin(async move {
        if let Ok(Ok(stream)) = timeout(HEADER_TIMEOUT, tls.accept(stream)).await {
            let certified = stream.get_ref().1.peer_certificates().is_some();
            serve(stream, Caller { address, certified }, usage, to).await;
        }
    })
    .await;
}

async fn serve<S>(stream: S, caller: Caller, usage: Arc<Usage>, router: Router)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        usage.touch();
        if !request.method().is_safe() {
            request.extensions_mut().insert((caller, usage.clone()));
        }
        router.call(request)
    });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        // Health checkers may close their side as soon as the request is sent.
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
