//! Tells what a failed call means.

use std::error::Error;

use dcs_core::StoreError;
use dcs_core::backend::{causes, describe};
use kube::api::GetParams;
use kube::core::Request;

use crate::object::Api;

/// Makes a call, and believes a 403 only from a server that was ready before it was asked.
///
/// A starting API server forbids everything until it has loaded the roles, and a missing permission
/// would end a campaign. A forbidden write was not applied, so it is safe to send again.
pub(crate) async fn ask<T, F>(api: &Api, call: impl Fn() -> F) -> kube::Result<T>
where
    F: Future<Output = kube::Result<T>>,
{
    let mut forbidden = match call().await {
        Err(kube::Error::Api(status)) if status.code == 403 => status,
        answer => return answer,
    };
    let readyz = Request::new("").get("readyz", &GetParams::default());
    let client = api.clone().into_client();
    if client.request_text(readyz.map_err(kube::Error::BuildRequest)?).await.is_ok() {
        return call().await;
    }
    forbidden.code = 503;
    forbidden.message.insert_str(0, "the API server is not ready, and says: ");
    Err(kube::Error::Api(forbidden))
}

pub(crate) fn store_error(error: kube::Error) -> StoreError {
    use kube::Error::{Auth, BuildRequest, ProxyProtocolDisabled, ProxyProtocolUnsupported};
    match &error {
        kube::Error::Api(status) => {
            let message = status.message.clone();
            match status.code {
                401 => StoreError::Unauthenticated(format!("the API server says {message}")),
                403 => StoreError::PermissionDenied(message),
                400 | 404 | 413 | 422 => StoreError::InvalidSettings(message),
                code if message.is_empty() => StoreError::Unavailable(format!("HTTP {code}")),
                _ => StoreError::Unavailable(message),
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
