//! Consul's failures as [`StoreError`]s.

use dcs_core::backend::describe;
use dcs_core::{StoreError, WriteError};
use reqwest::{StatusCode, Url};

/// How much of an error page is quoted.
const QUOTED_CHARS: usize = 300;

/// A request that got no reply.
pub(crate) fn from_transport(endpoint: &Url, error: reqwest::Error) -> WriteError {
    let (unsent, error) = (error.is_connect(), error.without_url());
    let text = format!("Consul at {endpoint}: {}", describe(&error));
    let cause = match crate::tls::is_tls_failure(&error) {
        true => StoreError::Tls(text),
        false => StoreError::Unavailable(text),
    };
    if unsent { WriteError::NotApplied(cause) } else { WriteError::Unknown(cause) }
}

/// A reply with a status that the caller has no use for.
pub(crate) fn from_status(url: &Url, status: StatusCode, body: &[u8], sent: usize) -> StoreError {
    let body = String::from_utf8_lossy(body);
    let quote: String = body.trim().chars().take(QUOTED_CHARS).collect();
    let (server, path) = (url.origin().ascii_serialization(), url.path());
    let text = format!("Consul at {server} answered {path} with {status}: {quote}");
    // Errors that crossed an RPC hop arrive as 500, so the words count for more than the status.
    match status {
        _ if quote.contains("ACL not found") => StoreError::Unauthenticated(text),
        _ if quote.contains("Permission denied") => StoreError::PermissionDenied(text),
        _ if quote.contains("Invalid Session TTL") => StoreError::InvalidSettings(format!(
            "{text}; set min_session_ttl to the servers' session_ttl_min"
        )),
        StatusCode::UNAUTHORIZED => StoreError::Unauthenticated(text),
        StatusCode::FORBIDDEN => StoreError::PermissionDenied(text),
        StatusCode::BAD_REQUEST => StoreError::InvalidSettings(text),
        StatusCode::PAYLOAD_TOO_LARGE => {
            let last_number = quote.rsplit(|c: char| !c.is_ascii_digit()).find(|s| !s.is_empty());
            match last_number.and_then(|digits| digits.parse().ok()) {
                Some(limit) => StoreError::TooLarge { size: sent, limit },
                None => StoreError::InvalidSettings(text),
            }
        }
        _ => StoreError::Unavailable(text),
    }
}

/// The cause of a failed call that is safe to repeat, so that its outcome does not matter.
pub(crate) fn cause(error: WriteError) -> StoreError {
    match error {
        WriteError::NotApplied(cause) | WriteError::Unknown(cause) => cause,
        WriteError::Refused => StoreError::Unavailable(error.to_string()),
    }
}

/// A reply that is not what Consul sends.
pub(crate) fn unreadable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("the reply is not Consul's: {cause}"))
}
