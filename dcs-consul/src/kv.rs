//! Reads and transactions of the key-value store.

use base64::prelude::{BASE64_STANDARD, Engine};
use dcs_core::layout::check_value;
use dcs_core::{StoreError, WriteError};
use reqwest::StatusCode;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::errors;
use crate::http::{Api, Reply, Request};

/// The key at `path`. Consul's have no leading slash.
pub(crate) fn key(path: &str) -> String {
    path.trim_start_matches('/').into()
}

/// One key.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Entry {
    pub(crate) key: String,
    #[serde(default, deserialize_with = "from_base64")]
    pub(crate) value: Vec<u8>,
    pub(crate) modify_index: u64,
    #[serde(default)]
    pub(crate) session: Option<String>,
}

impl Entry {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.value).into_owned()
    }
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
    BASE64_STANDARD.decode(text).map_err(serde::de::Error::custom)
}

/// The keys that one read found.
pub(crate) struct Listing {
    pub(crate) entries: Vec<Entry>,
    /// What a blocking query for later changes must quote.
    pub(crate) index: u64,
}

impl Listing {
    /// Reads every key whose name starts with `prefix`.
    pub(crate) fn request(prefix: &str) -> Request {
        read_key(prefix).query("recurse", "")
    }

    pub(crate) fn parse(reply: &Reply) -> Result<Self, StoreError> {
        // Without this check, any web server's 404 would pass for a free lock.
        let index = reply.index.ok_or_else(|| errors::unreadable("it has no X-Consul-Index"))?;
        let entries = if reply.status == StatusCode::OK { reply.json()? } else { Vec::new() };
        Ok(Self { entries, index })
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }
}

fn read_key(key: &str) -> Request {
    Request::get(format!("kv/{key}")).tolerate(StatusCode::NOT_FOUND)
}

/// Reads every key that starts with `prefix`, at one instant.
pub(crate) async fn list(api: &Api, prefix: &str) -> Result<Listing, StoreError> {
    Listing::parse(&api.fetch(Listing::request(prefix)).await?)
}

/// Reads every key that starts with one of `prefixes`, at one instant.
pub(crate) async fn list_all(api: &Api, prefixes: &[String]) -> Result<Vec<Entry>, StoreError> {
    // A `get` would fail the whole transaction if its key is absent.
    let read = |txn: Txn, prefix| txn.push(json!({ "Verb": "get-tree", "Key": prefix }));
    let request = prefixes.iter().fold(Txn::default(), read).request().query("consistent", "");
    let Outcome { results, .. } = api.fetch(request).await?.json()?;
    Ok(results.into_iter().flatten().map(|result| result.entry).collect())
}

/// Reads one key. A listing silently omits what the token may not read, but this fails.
pub(crate) async fn get(api: &Api, key: &str) -> Result<Option<Entry>, StoreError> {
    Ok(Listing::parse(&api.fetch(read_key(key)).await?)?.entries.pop())
}

/// Operations that are applied together or not at all.
#[derive(Default)]
pub(crate) struct Txn {
    ops: Vec<Value>,
    oversized: Option<StoreError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcome {
    results: Option<Vec<OpResult>>,
    errors: Option<Vec<OpError>>,
}

#[derive(Deserialize)]
struct OpResult {
    #[serde(rename = "KV")]
    entry: Entry,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OpError {
    op_index: usize,
    what: String,
}

impl Txn {
    /// Refuses the transaction unless `key` was last changed at `index`, or is absent for `None`.
    pub(crate) fn expect(self, key: &str, index: Option<u64>) -> Self {
        self.push(match index {
            Some(index) => json!({ "Verb": "check-index", "Key": key, "Index": index }),
            None => json!({ "Verb": "check-not-exists", "Key": key }),
        })
    }

    /// Stores `value` if `key` is as [expected](Self::expect), and always changes its index.
    pub(crate) fn swap(self, key: &str, index: Option<u64>, value: &str) -> Self {
        // Consul skips a write that changes nothing, so the flags take a number that is new.
        let op = json!({ "Verb": "set", "Key": key, "Flags": index.unwrap_or(0) });
        self.expect(key, index).push_with_value(op, value)
    }

    pub(crate) fn delete(self, key: &str) -> Self {
        self.push(json!({ "Verb": "delete", "Key": key }))
    }

    /// Creates `key` anew, whoever holds it, to last as long as `session`.
    pub(crate) fn seize(self, key: &str, value: &str, session: &str) -> Self {
        let op = json!({ "Verb": "lock", "Key": key, "Session": session });
        self.delete(key).push_with_value(op, value)
    }

    fn push_with_value(mut self, mut op: Value, value: &str) -> Self {
        self.oversized = self.oversized.or(check_value(value).err());
        op["Value"] = BASE64_STANDARD.encode(value).into();
        self.push(op)
    }

    fn push(mut self, op: Value) -> Self {
        self.ops.push(json!({ "KV": op }));
        self
    }

    /// Commits a transaction that stores a value, and returns its Raft index.
    pub(crate) async fn commit(self, api: &Api) -> Result<u64, WriteError> {
        Ok(self.apply(api).await?.ok_or_else(|| errors::unreadable("it has no results"))?)
    }

    /// Commits, and returns the latest index of any key that was checked or stored.
    pub(crate) async fn apply(self, api: &Api) -> Result<Option<u64>, WriteError> {
        if let Some(error) = self.oversized {
            return Err(error.into());
        }
        self.judge(&api.send(self.request().tolerate(StatusCode::CONFLICT)).await?)
    }

    fn request(&self) -> Request {
        let body = serde_json::to_vec(&self.ops).expect("JSON values can be written");
        Request::put("txn".into(), body)
    }

    fn judge(&self, reply: &Reply) -> Result<Option<u64>, WriteError> {
        let Outcome { results, errors } = reply.json()?;
        if reply.status == StatusCode::OK {
            let touched = results.unwrap_or_default();
            return Ok(touched.iter().map(|op| op.entry.modify_index).max());
        }
        let errors = errors.unwrap_or_default();
        let field = |error: &OpError, name| {
            self.ops.get(error.op_index).and_then(|op| op["KV"][name].as_str()).unwrap_or_default()
        };
        if let Some(denied) = errors.iter().find(|error| error.what.contains("Permission denied")) {
            let key = field(denied, "Key");
            return Err(StoreError::PermissionDenied(format!("write of Consul key {key}")).into());
        }
        if errors.iter().any(|error| field(error, "Verb").starts_with("check-")) {
            return Err(WriteError::Refused);
        }
        let causes: Vec<_> = errors.into_iter().map(|error| error.what).collect();
        let text = format!("Consul rolled the write back: {}", causes.join("; "));
        Err(WriteError::NotApplied(StoreError::Unavailable(text)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LISTING: &str = r#"[{"Key":"a/leader","Value":"YQ==","ModifyIndex":7,"Session":"s"}]"#;
    const ROLLBACK: &str = r#"{"Results":null,"Errors":[{"OpIndex":0,"What":"stale index"}]}"#;

    fn reply(status: StatusCode, body: impl Into<Vec<u8>>) -> Reply {
        Reply { status, index: Some(7), body: body.into() }
    }

    #[test]
    fn a_strangers_404_is_not_an_empty_store() {
        let page = Reply { index: None, ..reply(StatusCode::NOT_FOUND, "") };
        assert!(matches!(Listing::parse(&page), Err(StoreError::Unavailable(_))));
    }

    #[test]
    fn only_a_failed_check_is_a_refusal() {
        let rollback = reply(StatusCode::CONFLICT, ROLLBACK);
        assert_eq!(Txn::default().swap("a", None, "").judge(&rollback), Err(WriteError::Refused));
        let unchecked = Txn::default().seize("a", "", "s").judge(&rollback);
        assert!(matches!(unchecked, Err(WriteError::NotApplied(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_truncated_reply_decides_nothing(cut in 0..ROLLBACK.len()) {
            prop_assert!(Listing::parse(&reply(StatusCode::OK, &LISTING[..cut])).is_err());
            let outcome = Txn::default().judge(&reply(StatusCode::CONFLICT, &ROLLBACK[..cut]));
            prop_assert!(matches!(outcome, Err(WriteError::Unknown(_))));
        }

        #[test]
        fn a_damaged_reply_never_applies_a_write(at in 0..ROLLBACK.len(), byte: u8, n in 1..9000usize) {
            let damage = |text: &str| {
                [&text.as_bytes()[..at], &vec![byte; n], &text.as_bytes()[at..]].concat()
            };
            let rollback = reply(StatusCode::CONFLICT, damage(ROLLBACK));
            prop_assert!(Txn::default().swap("a", None, "b").judge(&rollback).is_err());
            if let Err(error) = Listing::parse(&reply(StatusCode::OK, damage(LISTING))) {
                prop_assert!(error.is_transient());
            }
        }
    }
}
