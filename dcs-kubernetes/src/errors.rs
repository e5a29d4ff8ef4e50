//! Turns kube's errors into ours.

use std::error::Error;
use std::{io, iter};

use dcs_core::StoreError;

pub(crate) fn store_error(error: kube::Error) -> StoreError {
    use kube::Error::{Api, Auth, BuildRequest, ProxyProtocolDisabled, ProxyProtocolUnsupported};
    match &error {
        Api(status) => {
            let message = status.message.clone();
            match status.code {
                401 => StoreError::Unauthenticated(format!("the API server says {message}")),
                403 => StoreError::PermissionDenied(message),
                400 | 404 | 413 | 422 => StoreError::InvalidSettings(message),
                code => StoreError::Unavailable(format!("HTTP {code}: {message}")),
            }
        }
        Auth(cause) => StoreError::Unauthenticated(describe(cause)),
        kube::Error::RustlsTls(cause) => StoreError::Tls(describe(cause)),
        BuildRequest(_) | ProxyProtocolDisabled { .. } | ProxyProtocolUnsupported { .. } => {
            StoreError::InvalidSettings(describe(&error))
        }
        _ => causes(&error)
            .find_map(certificate_error)
            .unwrap_or_else(|| StoreError::Unavailable(describe(error.source().unwrap_or(&error)))),
    }
}

/// Only a failed handshake proves that nothing was sent; other TLS errors leave a write in doubt.
fn certificate_error(cause: &(dyn Error + 'static)) -> Option<StoreError> {
    let error = cause.downcast_ref::<rustls::Error>()?;
    matches!(error, rustls::Error::InvalidCertificate(_))
        .then(|| StoreError::Tls(error.to_string()))
}

pub(crate) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// An error with each of its causes that adds something.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    causes(error).skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // `source` would skip the error that an `io::Error` wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}
