//! etcd's failures, in the terms that all stores share.

use std::error::Error as StdError;

use dcs_core::StoreError;
use dcs_core::backend::causes;
use etcd_client::Error;

/// Sorts a failure by its text: gRPC codes differ between etcd's versions, a cancelled watch has
/// none, and HTTP/2 flattens TLS errors to text.
pub(crate) fn classify(url: &str, cause: &str) -> StoreError {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
    let text = format!("etcd at {url}: {cause}");
    if says(&["authentication failed", "user name is empty"]) {
        StoreError::Unauthenticated(text)
    } else if says(&["etcdserver: permission denied"]) {
        StoreError::PermissionDenied(text)
    } else if says(&["authentication is not enabled"]) {
        StoreError::InvalidSettings(format!("{text}; leave out the user and password"))
    } else if says(&["request is too large", "message larger than max"]) {
        StoreError::InvalidSettings(format!("{text}; raise etcd's --max-request-bytes"))
    } else if says(&["certificate", "fatal alert", "corrupt message", "private key"]) {
        StoreError::Tls(text)
    } else {
        StoreError::Unavailable(text)
    }
}

/// Reinterprets the failure of a first request. In TLS 1.3 a server judges our certificate after
/// our side of the handshake is over, and HTTP/2 usually reports the hang-up instead of the alert.
pub(crate) fn of_first_request(url: &str, error: StoreError) -> StoreError {
    let hang_ups = ["connection closed", "connection reset", "broken pipe"];
    match error {
        StoreError::Unavailable(text)
            if url.starts_with("https:") && hang_ups.iter().any(|phrase| text.contains(phrase)) =>
        {
            StoreError::Tls(format!(
                "etcd at {url} hung up right after the handshake, as it does when the client \
                 certificate is missing or not trusted"
            ))
        }
        other => other,
    }
}

/// The innermost cause, because the layers above it only say "transport error".
pub(crate) fn cause(error: &Error) -> String {
    match error {
        Error::GRpcStatus(status) => status.source().map_or_else(|| status.message().into(), root),
        Error::TransportError(error) => root(error),
        other => other.to_string(),
    }
}

fn root(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
