//! Slow, huge and many requests.

use ha_engine::{Activity, SyncMode};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::fixture::{Cluster, Member};

async fn send(to: &Member, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(to.url("/").authority()).await.unwrap();
    // The server may refuse the rest.
    let _ = stream.write_all(bytes).await;
    stream
}

async fn status_line(mut stream: TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line[9..]).into()
}

#[tokio::test]
async fn oversized_and_malformed_requests_are_refused() {
    let a = Cluster::new(SyncMode::Off).start("a").await;
    a.leads().await;
    let size = (256 << 10) + 1;
    let body =
        format!("PUT /config HTTP/1.1\r\ncontent-length: {size}\r\n\r\n{}", " ".repeat(size));
    let header = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(64 << 10));
    let nested =
        format!("PUT /config HTTP/1.0\r\ncontent-length: 5005\r\n\r\n{{\"a\":{}", "[".repeat(5000));
    for (request, code) in [
        (body.as_str(), "413"),
        (&header, "431"),
        (&nested, "400"),
        ("\0\x01\x02\r\n\r\n", "400"),
        ("OPTIONS / HTTP/1.0\r\n\r\n", "200"),
    ] {
        assert_eq!(status_line(send(&a, request.as_bytes()).await).await, code);
    }
}

#[tokio::test]
async fn connections_that_are_held_open_do_not_keep_a_promise_from_the_primary() {
    let cluster = Cluster::new(SyncMode::Quorum);
    let [a, b, _c] = cluster.three().await;
    let unfinished: [&[u8]; 2] =
        [b"GET / HT", b"POST /reload HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"];
    let mut held = Vec::new();
    for request in unfinished.iter().cycle().take(300) {
        held.push(send(&b, request).await);
    }
    assert_eq!(b.code("/replica").await, 200);
    let closed = tokio::time::timeout(testkit::PATIENCE / 9, held[0].read(&mut [0])).await;
    assert!(matches!(closed, Ok(Ok(0) | Err(_))), "the oldest connection was kept");

    cluster.store.set_outage(true);
    a.until("go on in failsafe", |status| status.activity == Activity::Failsafe).await;
    a.renews(4).await;
    assert_eq!(a.service.count("stop"), 0);
}

#[tokio::test]
async fn a_flood_of_costly_reads_does_not_cost_the_term() {
    let [a, _b, _c] = Cluster::new(SyncMode::Quorum).three().await;
    let token = a.agent.status().token;
    let flood =
        ["/patroni", "/explain", "/metrics", "/cluster"].repeat(8).into_iter().map(|path| {
            let request = a.request(Method::GET, path);
            async move {
                for _ in 0..50 {
                    assert_eq!(super::fixture::reply(request.try_clone().unwrap()).await.0, 200);
                }
            }
        });
    tokio::join!(futures_util::future::join_all(flood), a.renews(4));
    assert_eq!((a.agent.status().token, a.service.count("stop")), (token, 0));
}
