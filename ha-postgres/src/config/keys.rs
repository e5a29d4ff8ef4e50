//! Every key of Patroni's local configuration, and what becomes of it here.

use Kind::*;

use super::postgres_keys::{BOOTSTRAP, POSTGRESQL};

pub type Keys = &'static [(&'static str, Kind)];

/// What a key holds.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// Text that is never shown.
    Secret,
    /// Text for a server's address, which must hold no password.
    Address,
    Switch,
    /// A whole number from the first to the second.
    Integer(i64, i64),
    OneOf(&'static [&'static str]),
    /// A list of these, or one text with commas.
    List(&'static Kind),
    /// Keys of the user's choice, each holding this.
    Map(&'static Kind),
    Section(Keys),
    /// A section of which only the keys are checked here. Its nulls are kept.
    Open(&'static [Keys], Others),
    /// A list of such sections.
    OpenList(&'static [Keys]),
    /// Anything, with scalars as text. Whoever reads it checks it.
    Verbatim,
    /// Anything, with switches and numbers as JSON's, since other programs read it.
    Published,
    /// [`Published`] inside `bootstrap.dcs`, and elsewhere [`Verbatim`].
    Plain,
    /// Text or a number. `archive_command: "true"` is no switch, and PostgreSQL reads every spelling.
    Parameter,
    /// Accepted, and of no effect here.
    Idle,
    /// The same, but kept as [`Plain`], since Patroni's members may read it.
    Unused,
    /// A feature that is not implemented, and what to do instead.
    Refused(&'static str),
    /// A switch that is refused in this position.
    RefusedIf(bool, &'static str),
}

/// What a section makes of the keys that it does not list.
#[derive(Clone, Copy)]
pub enum Others {
    Unknown,
    Any(&'static Kind),
    /// Unknown, unless it has a `command` or `create_replica_methods` names it.
    Methods(&'static Kind),
}

const PORT: Kind = Integer(1, 65_535);
const LOGIN: Kind = Section(&[("username", Text), ("password", Secret)]);
pub const ENCRYPTED_KEY: Kind = Refused("an encrypted key is not supported; store it unencrypted");
const SRV: Kind = Refused("discovery through DNS SRV records is not supported; list etcd3.hosts");
const EXHIBITOR: Kind = Refused("Exhibitor is not supported; list the servers in zookeeper.hosts");

pub const STORES: [&str; 4] = ["etcd3", "consul", "zookeeper", "kubernetes"];

pub const ROOT: Keys = &[
    ("scope", Text),
    ("name", Text),
    ("namespace", Text),
    ("restapi", Section(RESTAPI)),
    ("ctl", Section(CTL)),
    ("etcd3", Section(ETCD3)),
    ("consul", Section(CONSUL)),
    ("zookeeper", Section(ZOOKEEPER)),
    ("kubernetes", Section(KUBERNETES)),
    ("postgresql", POSTGRESQL),
    ("bootstrap", BOOTSTRAP),
    ("tags", Open(&[&[("replicatefrom", Verbatim)]], Others::Any(&Published))),
    ("watchdog", Section(WATCHDOG)),
    ("log", Section(LOG)),
    ("ttl", Idle),
    ("loop_wait", Idle),
    ("retry_timeout", Idle),
    ("thread_pool_size", Idle),
    ("thread_stack_size", Idle),
    ("etcd", Refused("etcd v2 is not supported; use etcd3, which does not see v2's keys")),
    ("raft", Refused("Raft is not supported; use etcd3, consul, zookeeper or kubernetes")),
    ("exhibitor", EXHIBITOR),
    ("citus", Refused("Citus is not supported")),
];

const RESTAPI: Keys = &[
    ("listen", Address),
    ("connect_address", Address),
    ("authentication", LOGIN),
    ("auth", Secret),
    ("certfile", Text),
    ("keyfile", Text),
    ("cafile", Text),
    ("verify_client", OneOf(&["none", "optional", "required"])),
    ("allowlist", List(&Text)),
    ("allowlist_include_members", Switch),
    ("http_extra_headers", Map(&Secret)),
    ("https_extra_headers", Map(&Secret)),
    ("keyfile_password", ENCRYPTED_KEY),
    ("ciphers", Idle),
    ("request_queue_size", Idle),
    ("thread_pool_size", Idle),
    ("handshake_timeout", Idle),
    ("request_timeout", Idle),
    ("server_tokens", Idle),
];

const CTL: Keys = &[
    ("authentication", LOGIN),
    ("auth", Secret),
    ("insecure", Switch),
    ("cacert", Text),
    ("certfile", Text),
    ("keyfile", Text),
    ("keyfile_password", ENCRYPTED_KEY),
];

const ETCD3: Keys = &[
    ("host", Address),
    ("hosts", List(&Address)),
    ("url", Address),
    ("proxy", Address),
    ("port", PORT),
    ("protocol", OneOf(&["http", "https"])),
    ("username", Text),
    ("password", Secret),
    ("cacert", Text),
    ("cert", Text),
    ("key", Text),
    ("use_proxies", Idle),
    ("srv", SRV),
    ("srv_suffix", SRV),
];

const CONSUL: Keys = &[
    ("host", Address),
    ("url", Address),
    ("port", PORT),
    ("scheme", OneOf(&["http", "https"])),
    ("token", Secret),
    ("dc", Text),
    ("verify", Switch),
    ("cacert", Text),
    ("cert", Text),
    ("key", Text),
    ("checks", List(&Text)),
    ("consistency", Idle),
    (
        "register_service",
        RefusedIf(true, "registering a service is not supported; define it in Consul's agent"),
    ),
    ("service_tags", Idle),
    ("service_check_interval", Idle),
    ("service_check_tls_server_name", Idle),
];

const ZOOKEEPER: Keys = &[
    ("hosts", List(&Address)),
    ("use_ssl", Switch),
    ("cacert", Text),
    ("cert", Text),
    ("key", Text),
    ("auth_data", Map(&Secret)),
    ("set_acls", Map(&List(&Text))),
    ("verify", RefusedIf(false, "TLS without verification is not supported; give cacert")),
    ("key_password", ENCRYPTED_KEY),
    ("exhibitor", EXHIBITOR),
];

const KUBERNETES: Keys = &[
    ("namespace", Text),
    ("context", Text),
    ("labels", Map(&Text)),
    ("scope_label", Text),
    ("role_label", Text),
    ("leader_label_value", Text),
    ("follower_label_value", Text),
    ("standby_leader_label_value", Text),
    ("tmp_role_label", Text),
    ("bootstrap_labels", Map(&Text)),
    ("use_endpoints", Switch),
    ("pod_ip", Text),
    ("ports", List(&Section(&[("name", Text), ("port", PORT), ("protocol", Text)]))),
    ("bypass_api_service", Idle),
    ("retriable_http_codes", Idle),
    ("cacert", Refused("a separate CA is not supported; name it in a kubeconfig, in KUBECONFIG")),
];

const WATCHDOG: Keys = &[("mode", Text), ("device", Text), ("safety_margin", Integer(-1, 86_400))];

const LEVELS: &[&str] = &["DEBUG", "INFO", "WARN", "WARNING", "ERROR", "FATAL", "CRITICAL"];

const LOG: Keys = &[
    ("level", OneOf(LEVELS)),
    ("type", OneOf(&["plain", "json"])),
    ("format", Verbatim),
    ("dateformat", Text),
    ("static_fields", Map(&Published)),
    ("dir", Text),
    ("mode", Integer(0, 0o777)),
    ("file_num", Integer(0, 1_000)),
    ("file_size", Integer(0, i64::MAX)),
    ("max_queue_size", Idle),
    ("traceback_level", Idle),
    ("loggers", Idle),
    ("deduplicate_heartbeat_logs", Idle),
];
