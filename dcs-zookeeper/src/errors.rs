//! ZooKeeper's failures as [`StoreError`]s.

use dcs_core::{StoreError, WriteError};
use zookeeper_client::{Error, MultiWriteError};

/// A failed call on or below `path`.
pub(crate) fn from_call(path: &str, error: Error) -> StoreError {
    match error {
        // The server takes any digest password, and turns a wrong one into another identity.
        Error::NoAuth => StoreError::PermissionDenied(format!(
            "a digest password is wrong or missing, or else the access list of ZooKeeper node \
             {path} or of its parent does not admit this client"
        )),
        Error::AuthFailed => StoreError::Unauthenticated(format!("ZooKeeper: {error}")),
        Error::InvalidAcl => StoreError::InvalidSettings(format!(
            "ZooKeeper refuses the access list for {path}: check each entry's scheme and id, and \
             authenticate if one names the creator"
        )),
        Error::QuotaExceeded | Error::BadArguments(_) | Error::NoChildrenForEphemerals => {
            StoreError::InvalidSettings(format!("ZooKeeper node {path}: {error}"))
        }
        Error::Unimplemented => {
            StoreError::InvalidSettings("ZooKeeper 3.6 or later is needed".into())
        }
        _ => StoreError::Unavailable(format!("ZooKeeper node {path}: {error}")),
    }
}

/// A failed multi on or below `path`.
pub(crate) fn from_multi(path: &str, error: MultiWriteError) -> WriteError {
    match error {
        MultiWriteError::OperationFailed { source, .. } => match source {
            Error::BadVersion | Error::NoNode | Error::NodeExists => WriteError::Refused,
            _ => WriteError::NotApplied(from_call(path, source)),
        },
        MultiWriteError::RequestFailed { source } => from_call(path, source).into(),
    }
}
