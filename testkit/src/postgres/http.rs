//! Plain HTTP requests to a test's own servers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::PATIENCE;

/// A server's answer.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: String,
}

impl Reply {
    /// Fails unless the status is one of success.
    pub fn ok(self) -> Result<Self> {
        ensure!((200..300).contains(&self.status), "status {}: {}", self.status, self.body);
        Ok(self)
    }

    /// The body, whatever the status.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {}", self.body))
    }
}

/// Makes one request. A `GET` has 5 s to be answered, any other [`PATIENCE`].
pub fn request(addr: SocketAddr, method: &str, path: &str, body: Option<&Value>) -> Result<Reply> {
    let exchange = || -> Result<Reply> {
        let brief = Duration::from_secs(5);
        let mut stream = TcpStream::connect_timeout(&addr, brief)?;
        stream.set_read_timeout(Some(if method == "GET" { brief } else { PATIENCE }))?;
        let body = body.map(Value::to_string).unwrap_or_default();
        // In HTTP/1.0 the reply comes in one piece and ends with the connection.
        let head = format!("{method} {path} HTTP/1.0\r\nHost: {addr}\r\n");
        stream
            .write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("no reply")?;
        let status = head.split(' ').nth(1).context("no status")?.parse()?;
        Ok(Reply { status, body: body.into() })
    };
    exchange().with_context(|| format!("{method} http://{addr}{path}"))
}
