//! The `restapi` and `ctl` sections.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ha_runtime::api::{ApiConfig, ClientConfig, Credentials, ServerTls, VerifyClient};
use serde::Deserialize;

use super::{Document, Invalid};

/// The keys of both sections.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    listen: String,
    connect_address: Option<String>,
    authentication: Option<Login>,
    /// The old form, `user:password`.
    auth: Option<String>,
    certfile: Option<PathBuf>,
    keyfile: Option<PathBuf>,
    cafile: Option<PathBuf>,
    cacert: Option<PathBuf>,
    insecure: bool,
    verify_client: String,
    allowlist: Vec<String>,
    allowlist_include_members: bool,
    http_extra_headers: BTreeMap<String, String>,
    https_extra_headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Login {
    username: String,
    password: String,
}

impl Keys {
    fn credentials(&self, section: &str) -> Result<Option<Credentials>, Invalid> {
        match (&self.authentication, self.auth.as_ref().map(|auth| auth.split_once(':'))) {
            (Some(login), _) => Ok(Some(Credentials::new(&login.username, &login.password))),
            (None, Some(Some((user, password)))) => Ok(Some(Credentials::new(user, password))),
            (None, Some(None)) => {
                Err(Invalid::new(format!("{section}.auth"), "give user:password"))
            }
            (None, None) => Ok(None),
        }
    }
}

/// A certificate and its key, which may be in the same file.
pub fn certificate(
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    key_path: &str,
) -> Result<Option<(PathBuf, PathBuf)>, Invalid> {
    match (cert, key) {
        (Some(cert), key) => Ok(Some((cert.clone(), key.unwrap_or(cert)))),
        (None, Some(_)) => Err(Invalid::new(key_path, "a key needs its certificate")),
        (None, None) => Ok(None),
    }
}

pub(super) fn read(document: &Document) -> Result<ApiConfig, Invalid> {
    let (server, ctl): (Keys, Keys) = (document.section("restapi")?, document.section("ctl")?);
    let auth = server.credentials("restapi")?;
    let verify_client = match server.verify_client.as_str() {
        "optional" => VerifyClient::Optional,
        "required" => VerifyClient::Required,
        _ => VerifyClient::None,
    };
    let tls = certificate(server.certfile, server.keyfile, "restapi.keyfile")?;
    let tls = tls.map(|(cert_file, key_file)| {
        let mut tls = ServerTls::new(cert_file, key_file);
        tls.ca_file = server.cafile.clone();
        tls.verify_client = verify_client;
        tls
    });
    if tls.is_none() && verify_client != VerifyClient::None {
        return Err(Invalid::new("restapi.verify_client", "it needs TLS; set certfile"));
    }
    let mut extra_headers = server.http_extra_headers;
    if tls.is_some() {
        extra_headers.extend(server.https_extra_headers);
    }
    let mut client = ClientConfig::default();
    client.auth = ctl.credentials("ctl")?;
    client.ca_file = ctl.cacert.or(server.cafile);
    client.cert_files = certificate(ctl.certfile, ctl.keyfile, "ctl.keyfile")?;
    client.insecure = ctl.insecure;
    let mut config = ApiConfig::new(server.listen);
    config.connect_address = server.connect_address;
    config.tls = tls;
    config.auth = auth;
    config.allowlist = server.allowlist;
    config.allowlist_include_members = server.allowlist_include_members;
    config.extra_headers = extra_headers.into_iter().collect();
    config.client = client;
    Ok(config)
}
