//! TLS for test servers, with throwaway certificates.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

use crate::Host;

/// How clients connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Security {
    /// Without TLS.
    #[default]
    Plain,
    /// TLS with a server certificate.
    Tls,
    /// TLS, and clients must show a certificate too.
    ClientCerts,
}

/// The PEM files of a certificate and its PKCS #8 key.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate.
    pub cert: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

/// A new CA and what it has signed, in files that any user can read and that go when this is dropped.
///
/// No two of these trust each other, so a second one is the untrusted party.
#[derive(Debug)]
pub struct Certs {
    /// The CA's certificate, as PEM.
    pub ca: PathBuf,
    /// For `localhost` and 127.0.0.1. It also serves as a client certificate between servers.
    pub server: Identity,
    /// With the common name `client`.
    pub client: Identity,
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

impl Certs {
    /// Makes the CA, a server and a client.
    pub fn new() -> Result<Self> {
        Self::for_hosts(&[])
    }

    /// What servers on `hosts` need for that `security`.
    pub(crate) fn for_servers(security: Security, hosts: &[Host]) -> Result<Option<Self>> {
        (security != Security::Plain).then(|| Self::for_hosts(hosts)).transpose()
    }

    /// With a server certificate that is also valid for the addresses of `servers`.
    pub(crate) fn for_hosts(servers: &[Host]) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("certs-").tempdir()?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
        let mut params = named(&format!("CA in {}", dir.path().display()), Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let ca = dir.path().join("ca.crt");
        fs::write(&ca, issuer.pem())?;

        let mut hosts = vec!["localhost".to_owned(), "127.0.0.1".to_owned()];
        hosts.extend(servers.iter().map(|host| host.ip.to_string()));
        let server = sign(&issuer, dir.path(), "server", hosts)?;
        let client = sign(&issuer, dir.path(), "client", Vec::new())?;
        Ok(Self { ca, server, client, issuer, dir })
    }

    /// Signs one more certificate, valid for the given host names and addresses.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Result<Identity> {
        let hosts = hosts.iter().map(|&host| host.to_owned()).collect();
        sign(&self.issuer, self.dir.path(), common_name, hosts)
    }
}

fn named(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

fn sign(
    issuer: &CertifiedIssuer<'static, KeyPair>,
    dir: &Path,
    name: &str,
    hosts: Vec<String>,
) -> Result<Identity> {
    let mut params = named(name, hosts)?;
    params.extended_key_usages = vec![ServerAuth, ClientAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let files =
        Identity { cert: dir.join(format!("{name}.crt")), key: dir.join(format!("{name}.key")) };
    fs::write(&files.cert, params.signed_by(&key, issuer)?.pem())?;
    fs::write(&files.key, key.serialize_pem())?;
    Ok(files)
}
