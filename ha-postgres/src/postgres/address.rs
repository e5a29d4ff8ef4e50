//! Where a server is, as a URL and as a libpq connection string.

use percent_encoding::percent_decode_str;
use url::Url;

use super::error::{Error, Result};
use super::settings::Login;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name, an IP address without brackets, or a socket's directory.
    pub host: String,
    pub port: u16,
    pub database: String,
}

impl Address {
    pub fn new(host: &str, port: u16, database: &str) -> Self {
        Self { host: host.to_owned(), port, database: database.to_owned() }
    }

    pub fn from_url(url: &str) -> Result<Self> {
        let parse = || {
            let url = Url::parse(url).ok().filter(|url| url.scheme().starts_with("postgres"))?;
            let decode = |text| percent_decode_str(text).decode_utf8().ok();
            let host = decode(url.host_str()?.trim_matches(['[', ']']))?;
            let database = decode(url.path().trim_start_matches('/'))?;
            let database = if database.is_empty() { "postgres" } else { &database };
            // libpq reads a comma as a list of hosts, and these two as a local socket.
            let is_one_host = !host.is_empty() && !host.contains([',', '/', '@']);
            let is_plain = !host.contains(char::is_control) && !database.contains(char::is_control);
            (is_one_host && is_plain)
                .then(|| Self::new(&host, url.port().unwrap_or(5432), database))
        };
        parse().ok_or(Error::Malformed("a member's conn_url"))
    }

    /// Reads `primary_conninfo`, which may have keywords that only libpq knows.
    pub fn from_conninfo(conninfo: &str, usual_database: &str) -> Option<Self> {
        if conninfo.starts_with("postgres") {
            return Self::from_url(conninfo).ok();
        }
        let mut address = Self::new("", 5432, usual_database);
        let mut rest = conninfo.trim_start();
        while !rest.is_empty() {
            let (key, after) = rest.split_once('=')?;
            let after = after.trim_start();
            let (mut value, quoted) = (String::new(), after.starts_with('\''));
            let mut chars = after[usize::from(quoted)..].chars();
            while let Some(c) = chars.next() {
                match c {
                    '\\' => value.extend(chars.next()),
                    '\'' if quoted => break,
                    c if c.is_whitespace() && !quoted => break,
                    c => value.push(c),
                }
            }
            match key.trim() {
                "host" => address.host = value,
                "port" => address.port = value.parse().ok()?,
                "dbname" => address.database = value,
                _ => {}
            }
            rest = chars.as_str().trim_start();
        }
        (!address.host.is_empty()).then_some(address)
    }

    pub fn url(&self) -> String {
        let Self { host, port, database } = self;
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        format!("postgres://{host}:{port}/{}", escape(database))
    }

    pub fn is_wildcard(&self) -> bool {
        ["*", "0.0.0.0", "::"].contains(&self.host.as_str())
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        (&self.host, self.port) == (&other.host, other.port)
    }

    /// [`conninfo`](Self::conninfo) for a program that copies. It mostly waits for data, so without
    /// keepalives it would hang for hours if the source's host were reset.
    pub fn conninfo_to_copy(&self, login: &Login, more: &[(&'static str, &str)]) -> String {
        let patience = [
            ("connect_timeout", "10"),
            ("keepalives_idle", "5"),
            ("keepalives_interval", "5"),
            ("keepalives_count", "6"),
        ];
        let all = patience.iter().chain(more).map(|&(key, value)| (key, value.to_owned()));
        self.conninfo(login, &all.collect::<Vec<_>>())
    }

    /// A connection string for `login`, without its password.
    pub fn conninfo(&self, login: &Login, more: &[(&'static str, String)]) -> String {
        let place = [
            ("host", self.host.clone()),
            ("port", self.port.to_string()),
            ("dbname", self.database.clone()),
        ];
        let keywords = place.into_iter().chain(login.keywords()).chain(more.iter().cloned());
        keywords
            .map(|(key, value)| format!("{key}={}", quote(&value)))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn escape(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

fn quote(value: &str) -> String {
    if value.is_empty() || value.contains(|c: char| c.is_whitespace() || c == '\'' || c == '\\') {
        format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
    } else {
        value.to_owned()
    }
}
