//! The keys of `postgresql` and `bootstrap`.
//!
//! Their values are judged by the library, which also reads them from the store's `config` record.

use ha_engine::Config;

use super::keys::Kind::{self, *};
use super::keys::{ENCRYPTED_KEY, Keys, Others};

const OLD_LOGIN: Kind = Refused("this old layout is not supported; use postgresql.authentication");
const PARAMETERS: Kind = Open(&[], Others::Any(&Parameter));

pub const POSTGRESQL: Kind = Open(&[OPTIONS, LOCAL_ONLY], Others::Methods(&CLONE_METHOD));

/// These may be local or shared.
const OPTIONS: Keys = &[
    ("basebackup", Plain),
    ("before_stop", Verbatim),
    ("bin_dir", Plain),
    ("bin_name", Plain),
    ("callbacks", Open(&[&all(CALLBACKS, Verbatim)], Others::Unknown)),
    ("create_replica_method", Plain),
    ("create_replica_methods", Plain),
    ("custom_conf", Plain),
    ("parameters", PARAMETERS),
    ("pg_ctl_timeout", Plain),
    ("pg_hba", Plain),
    ("pg_ident", Plain),
    ("pre_promote", Verbatim),
    ("recovery_conf", PARAMETERS),
    ("remove_data_directory_on_diverged_timelines", Plain),
    ("remove_data_directory_on_rewind_failure", Plain),
    ("use_pg_rewind", Plain),
];

const CALLBACKS: [&str; 5] = ["on_start", "on_stop", "on_restart", "on_reload", "on_role_change"];

const CLONE_METHOD: Kind = Open(
    &[&[("command", Verbatim), ("no_leader", Unused), ("no_master", Unused)]],
    Others::Any(&Plain),
);

const LOCAL_ONLY: Keys = &[
    ("use_slots", Unused),
    ("authentication", Open(&[&all(ROLES, Open(&[LOGIN], Others::Unknown))], Others::Unknown)),
    ("config_dir", Verbatim),
    ("connect_address", Verbatim),
    ("data_dir", Verbatim),
    ("database", Verbatim),
    ("listen", Verbatim),
    ("name", Verbatim),
    ("pgpass", Verbatim),
    ("proxy_address", Verbatim),
    ("scope", Unused),
    ("use_unix_socket", Verbatim),
    ("use_unix_socket_repl", Unused),
    ("krbsrvname", Refused("Kerberos is not supported for the agent's own logins")),
    ("superuser", OLD_LOGIN),
    ("replication", OLD_LOGIN),
    ("pg_rewind", OLD_LOGIN),
];

pub const ROLES: [&str; 3] = ["superuser", "replication", "rewind"];

pub const LOGIN: Keys = &[
    ("username", Verbatim),
    ("password", Verbatim),
    ("sslmode", Verbatim),
    ("sslcert", Verbatim),
    ("sslkey", Verbatim),
    ("sslrootcert", Verbatim),
    ("sslcrl", Verbatim),
    ("channel_binding", Verbatim),
    ("gssencmode", Verbatim),
    ("sslpassword", ENCRYPTED_KEY),
    ("sslcrldir", Refused("a directory of revocation lists is not supported; use sslcrl")),
    ("sslnegotiation", Refused("choosing the negotiation is not supported; remove it")),
];

pub const BOOTSTRAP: Kind = Open(
    &[
        &[("dcs", Open(&[&all(Config::KEYS, Published), SHARED], Others::Unknown))],
        &all(["initdb", "method", "pg_hba", "post_bootstrap", "post_init"], Verbatim),
        &[("users", Refused("creating users is not supported; do it in post_bootstrap"))],
    ],
    Others::Methods(&Verbatim),
);

/// The shared settings, besides the engine's.
const SHARED: Keys = &[
    ("postgresql", Open(&[OPTIONS, &[("use_slots", Published)]], Others::Methods(&CLONE_METHOD))),
    ("slots", Open(&[], Others::Any(&SLOT))),
    ("ignore_slots", OpenList(&[&all(["name", "type", "database", "plugin"], Verbatim)])),
    ("member_slots_ttl", Published),
    ("standby_cluster", Published),
    ("citus", Published),
    // Only Patroni's members act on these two.
    ("loop_wait", Published),
    ("retry_timeout", Published),
];

const SLOT: Kind =
    Open(&[&all(["type", "database", "plugin", "cluster_type"], Verbatim)], Others::Unknown);

const fn all<const N: usize>(names: [&str; N], kind: Kind) -> [(&str, Kind); N] {
    let (mut keys, mut at) = ([("", kind); N], 0);
    while at < N {
        keys[at].0 = names[at];
        at += 1;
    }
    keys
}
