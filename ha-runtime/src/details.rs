//! What a service adds to the HTTP API.

use ha_engine::Fields;

/// What the HTTP API shows of a service beyond its [`Report`](ha_engine::Report).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Details {
    /// One lower-case word for the kind of service. It names the `patroni_<kind>_*` metrics and the
    /// `<kind>_version` filter of a restart.
    pub kind: &'static str,
    /// The running version, as numbers with dots between them.
    pub version: Option<String>,
    /// Any text that differs after each start. A scheduled restart lapses when it changes.
    pub started: Option<String>,
    /// Further fields for `GET /patroni`.
    pub fields: Fields,
    /// Further fields for a standby's `xlog` object there.
    pub log_fields: Fields,
    /// Further lines for `GET /metrics`.
    pub gauges: Vec<Gauge>,
}

impl Default for Details {
    fn default() -> Self {
        Self {
            kind: "service",
            version: None,
            started: None,
            fields: Fields::new(),
            log_fields: Fields::new(),
            gauges: Vec::new(),
        }
    }
}

/// One measurement for `GET /metrics`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gauge {
    /// Its whole Prometheus name.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// Its value now.
    pub value: f64,
}

impl Gauge {
    /// The figure `name`, which `help` explains.
    pub fn new(name: &'static str, help: &'static str, value: f64) -> Self {
        Self { name, help, value }
    }
}
