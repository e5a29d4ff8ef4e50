//! The `status` and `history` records: how far the cluster's log has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{DataId, Fields, Fork, Landmark, Name, Position, Timeline};

/// The `status` record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StatusRecord {
    /// The leader's last published position.
    #[serde(rename = "optime", skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// What the leader has seen on each member's disk, its own included.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub floors: BTreeMap<Name, Floor>,
    /// The embedder's fields, and those of other programs.
    #[serde(flatten)]
    pub other: Arc<Fields>,
}

/// An entry that one member is known to have had. Only a restore can take it away again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Floor {
    /// The entry.
    #[serde(flatten)]
    pub landmark: Landmark,
    /// The data that had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_id: Option<DataId>,
}

/// One row of the `history` record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Value>", into = "Vec<Value>")]
#[non_exhaustive]
pub struct HistoryRow {
    /// Which timeline ended, and where.
    pub fork: Fork,
    /// For people: the reason, the time and the new leader, as far as known.
    pub notes: Vec<Value>,
}

impl From<Fork> for HistoryRow {
    fn from(fork: Fork) -> Self {
        Self { fork, notes: Vec::new() }
    }
}

impl TryFrom<Vec<Value>> for HistoryRow {
    type Error = &'static str;

    fn try_from(row: Vec<Value>) -> Result<Self, Self::Error> {
        let mut items = row.into_iter();
        let mut number = || items.next().as_ref().and_then(Value::as_u64);
        let ended = number().and_then(|ended| u32::try_from(ended).ok());
        let (ended, at) =
            ended.zip(number()).ok_or("a row must start with a timeline and a position")?;
        Ok(Self { fork: Fork { ended: Timeline(ended), at: Position(at) }, notes: items.collect() })
    }
}

impl From<HistoryRow> for Vec<Value> {
    fn from(row: HistoryRow) -> Self {
        [json!(row.fork.ended), json!(row.fork.at)].into_iter().chain(row.notes).collect()
    }
}
