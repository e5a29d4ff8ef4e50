//! `/config`, `/history` and `GET /failsafe`, and how the API changes a record.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use dcs_core::drive::within;
use dcs_core::{RecordName, Snapshot, StoreError, WriteError, clock};
use ha_engine::records::{RecordValue, Stored};
use ha_engine::{Config, Fields, Status};
use serde_json::{Value, json};

use super::access::Trust;
use super::routes::{Api, Refusal, Shared, parse, records_of, refuse};
use crate::agent::check_config;

type Document = Result<Json<Value>, Refusal>;

pub(super) async fn config(State(api): Shared) -> Document {
    let status = api.agent.status();
    Ok(Json(json!(readable(&records_of(&status)?.config, RecordName::Config)?.document())))
}

pub(super) async fn history(State(api): Shared) -> Document {
    let status = api.agent.status();
    match &records_of(&status)?.history {
        None => Ok(Json(json!([]))),
        rows => Ok(Json(json!(readable(rows, RecordName::History)?))),
    }
}

pub(super) async fn failsafe(State(api): Shared) -> Document {
    let status = api.agent.status();
    Ok(Json(json!(readable(&records_of(&status)?.failsafe, RecordName::Failsafe)?)))
}

fn readable<T>(record: &Option<Stored<T>>, name: RecordName) -> Result<&T, Refusal> {
    match record.as_ref().map(|record| record.value.as_deref()) {
        Some(Ok(value)) => Ok(value),
        Some(Err(fault)) => refuse(StatusCode::BAD_GATEWAY, fault.to_string()),
        None => refuse(StatusCode::BAD_GATEWAY, format!("there is no {name} record")),
    }
}

pub(super) async fn patch(State(api): Shared, trust: Extension<Trust>, body: Bytes) -> Document {
    let patch = settings_in(&body)?;
    let edit = move |stored: Option<&Fields>| {
        let Some(mut document) = stored.cloned() else {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, "there is no config record to patch");
        };
        merge(&mut document, patch);
        Ok(document)
    };
    change_config(&api, trust.0, edit).await
}

pub(super) async fn put(State(api): Shared, trust: Extension<Trust>, body: Bytes) -> Document {
    let document = settings_in(&body)?;
    change_config(&api, trust.0, |_| Ok(document)).await
}

fn settings_in(body: &[u8]) -> Result<Fields, Refusal> {
    let fields: Fields = parse(body)?;
    if fields.is_empty() {
        return refuse(StatusCode::BAD_REQUEST, "the body must be a JSON object with settings");
    }
    Ok(fields)
}

async fn change_config(
    api: &Api,
    trust: Trust,
    edit: impl FnOnce(Option<&Fields>) -> Result<Fields, Refusal> + Send + 'static,
) -> Document {
    let resource = api.agent.shared.resource.clone();
    // From the stored text, so that a record which the engine refuses can be repaired.
    let written = api.rewrite(RecordName::Config, move |store| {
        let text = store.records.get(&RecordName::Config).map(|record| record.value.as_bytes());
        let stored: Option<Fields> = text.and_then(|text| parse(text).ok());
        let document = edit(stored.as_ref())?;
        if trust == Trust::Address {
            check_only_scalars_change(&stored.unwrap_or_default(), &document)?;
        }
        let invalid = |cause| (StatusCode::BAD_REQUEST, format!("nothing was changed: {cause}"));
        let config = Config::from_document(document).map_err(|cause| invalid(cause.to_string()))?;
        check_config(&*resource, &config).map_err(invalid)?;
        let document = json!(config.document());
        Ok((RecordValue::Config(Arc::new(config)), document))
    });
    written.await.map(Json)
}

/// Merges as RFC 7386 does: objects deeply, `null` deletes, anything else replaces.
fn merge(document: &mut Fields, patch: Fields) {
    for (key, value) in patch {
        match (value, document.remove(&key)) {
            (Value::Null, _) => {}
            (Value::Object(patch), old) => {
                let mut inner = match old {
                    Some(Value::Object(inner)) => inner,
                    _ => Fields::new(),
                };
                merge(&mut inner, patch);
                document.insert(key, inner.into());
            }
            (value, _) => drop(document.insert(key, value)),
        }
    }
}

/// Sections can name commands to run, so changing one takes more than the right address.
fn check_only_scalars_change(old: &Fields, new: &Fields) -> Result<(), Refusal> {
    let mut sections =
        old.iter().chain(new).filter(|(_, value)| value.is_object() || value.is_array());
    match sections.find(|(key, _)| old.get(*key) != new.get(*key)) {
        None => Ok(()),
        Some((key, _)) => refuse(
            StatusCode::FORBIDDEN,
            format!(
                "without credentials only top-level scalar settings can be changed, and {key} is \
                 none: configure authentication for the API, or edit the record in the store"
            ),
        ),
    }
}

impl Api {
    /// Replaces a record by compare-and-swap with what `edit` makes of a new read of the store.
    /// Returns once this member's status shows that, so that the caller's next read does too.
    pub async fn rewrite<T: Send + 'static>(
        &self,
        name: RecordName,
        edit: impl FnOnce(&Snapshot) -> Result<(RecordValue, T), Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let _turn = self.store_turn.lock().await;
        let (shared, before) = (&self.agent.shared, self.agent.status());
        let (store, patience) = (shared.cluster.clone(), before.config.settings().ttl.duration());
        let call = shared.runtime.spawn(async move {
            let by = clock::now() + patience;
            let read = within(by, store.load()).await.map_err(unavailable)?;
            let (value, result) = edit(&read)?;
            let old = read.records.get(&name);
            if old.is_some_and(|old| old.value == value.encode()) {
                return Ok((None, result));
            }
            let old = old.map(|record| record.version.clone());
            match within(by, store.write(name, &value.encode(), old.as_ref())).await {
                Ok(_) => Ok((Some(old), result)),
                Err(lost @ WriteError::Refused) => refuse(StatusCode::CONFLICT, lost.to_string()),
                Err(WriteError::NotApplied(large @ StoreError::TooLarge { .. })) => {
                    refuse(StatusCode::PAYLOAD_TOO_LARGE, large.to_string())
                }
                Err(error) => Err(unavailable(error)),
            }
        });
        let (replaced, result) = match tokio::time::timeout(patience * 2, call).await {
            Ok(Ok(result)) => result?,
            _ => return Err(unavailable("outcome unknown: the agent's loop is not running")),
        };
        if let Some(replaced) = replaced {
            let version = |status: &Status| status.cluster.as_ref()?.version(name).cloned();
            let stale = [replaced, version(&before)];
            let shown = self.agent.wait_for(|status| !stale.contains(&version(status)));
            let _ = tokio::time::timeout(patience / 2, shown).await;
        }
        Ok(result)
    }
}

fn unavailable(cause: impl ToString) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}
