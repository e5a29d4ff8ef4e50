//! Who may make changes, and over what.

use std::net::IpAddr;

use ha_engine::SyncMode;
use ha_runtime::api::{
    ApiConfig, Client, ClientConfig, ClientError, Credentials, Handover, ServerTls, VerifyClient,
};
use reqwest::Method;
use serde_json::json;
use testkit::Certs;

use super::fixture::{Cluster, assert_says, http, reply};

fn tls(certs: &Certs, verify_client: VerifyClient) -> Option<ServerTls> {
    let (cert_file, key_file) = (certs.server.cert.clone(), certs.server.key.clone());
    let mut tls = ServerTls::new(cert_file, key_file);
    tls.ca_file = Some(certs.ca.clone());
    tls.verify_client = verify_client;
    Some(tls)
}

fn client(trusting: &Certs, presenting: Option<&Certs>) -> Client {
    let cert_files = presenting.map(|certs| (certs.client.cert.clone(), certs.client.key.clone()));
    let ca_file = Some(trusting.ca.clone());
    let mut config = ClientConfig::default();
    config.ca_file = ca_file;
    config.cert_files = cert_files;
    Client::new(&config).unwrap()
}

#[tokio::test]
async fn without_credentials_a_browser_changes_nothing() {
    let a = Cluster::new(SyncMode::Off).start("a").await;
    for (header, value) in [("origin", "http://example.test"), ("sec-fetch-site", "same-origin")] {
        let request = a.request(Method::POST, "/reload").header(header, value);
        assert_says(reply(request).await, 403, "web page");
    }
    assert_eq!(a.post("/reload", json!({})).await.0, 202);
}

#[tokio::test]
async fn a_password_guards_changes_unlocks_sections_and_can_be_replaced() {
    let mut cluster = Cluster::new(SyncMode::Off);
    cluster.api.auth = Some(Credentials::new("änne", "pass: word"));
    cluster.api.extra_headers = vec![("X-Frame-Options".into(), "DENY".into())];
    let a = cluster.start("a").await;
    a.leads().await;
    let patch = |password, body| {
        reply(a.request(Method::PATCH, "/config").basic_auth("änne", Some(password)).json(&body))
    };
    let refusal = a.request(Method::POST, "/restart").send().await.unwrap();
    assert_eq!(refusal.status(), 401);
    assert!(refusal.headers().contains_key("www-authenticate"));
    assert_eq!(refusal.headers()["x-frame-options"], "DENY");
    assert_eq!((patch("pass", json!({"a": 1})).await.0, a.code("/config").await), (401, 200));

    assert_eq!(patch("pass: word", json!({"deep": {"x": 1, "y": [1]}})).await.0, 200);
    assert_eq!(patch("pass: word", json!({"deep": {"x": null, "y": [2], "z": {}}})).await.0, 200);
    assert_eq!(a.json("/config").await["deep"], json!({"y": [2], "z": {}}));
    assert!(!format!("{:?}", cluster.api).contains("pass: word"));

    let auth = Some(Credentials::new("änne", "new"));
    let mut config = cluster.api.clone();
    config.auth = auth;
    a.agent.reconfigure_api(config).unwrap();
    assert_eq!(patch("pass: word", json!({"a": 1})).await.0, 401);
    assert_eq!(patch("new", json!({"a": 1})).await.0, 200);
}

#[tokio::test]
async fn the_allowlist_takes_networks_and_host_names() {
    let mut cluster = Cluster::new(SyncMode::Off);
    cluster.api.allowlist = vec!["127.0.1.0/24".into(), "localhost".into()];
    let a = cluster.start("a").await;
    for (from, code) in [("127.0.1.7", 202), ("127.0.0.1", 202), ("127.0.2.7", 403)] {
        let client = http().local_address(from.parse::<IpAddr>().unwrap()).build().unwrap();
        assert_eq!(reply(client.post(a.url("/reload"))).await.0, code, "{from}");
        assert_eq!(reply(client.get(a.url("/liveness"))).await.0, 200);
    }
}

#[tokio::test]
async fn an_optional_certificate_is_needed_for_changes_only() {
    let (mut cluster, certs) = (Cluster::new(SyncMode::Off), Certs::new().unwrap());
    cluster.api.tls = tls(&certs, VerifyClient::Optional);
    let a = cluster.start("a").await;
    a.leads().await;
    let (url, patch, strangers) = (a.agent.api_url(), &json!({"a": 1}), Certs::new().unwrap());
    client(&certs, None).cluster(url).await.unwrap();
    let refused = client(&certs, None).patch_config(url, patch).await;
    assert!(matches!(refused, Err(ClientError::Refused { status: 403, .. })), "{refused:?}");
    assert!(client(&certs, Some(&strangers)).patch_config(url, patch).await.is_err());
    assert!(client(&strangers, None).cluster(url).await.unwrap_err().is_unreachable());
    client(&certs, Some(&certs)).patch_config(url, patch).await.unwrap();
}

#[tokio::test]
async fn members_work_together_behind_certificates_and_a_password() {
    let (mut cluster, certs) = (Cluster::new(SyncMode::Quorum), Certs::new().unwrap());
    cluster.api.tls = tls(&certs, VerifyClient::Required);
    cluster.api.auth = Some(Credentials::new("user", "password"));
    let [a, b, c] = cluster.three().await;
    assert!(client(&certs, None).cluster(a.agent.api_url()).await.is_err());

    let mut to = Handover::default();
    to.leader = Some("a".into());
    to.candidate = Some("b".into());
    let operator = Client::new(&cluster.api.client_config()).unwrap();
    operator.switchover(a.agent.api_url(), &to).await.unwrap();
    c.follows("b").await;
    assert!(!b.log().contains("gives no answer"));
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let (usual, certs) = (|| ApiConfig::new("127.0.0.1:8008"), Certs::new().unwrap());
    let [mut bad_range, mut bad_header, mut keyless] = [usual(), usual(), usual()];
    bad_range.allowlist = vec!["10.0.0.0/33".into()];
    bad_header.extra_headers = vec![("a".into(), "b\r\nc: d".into())];
    keyless.tls = Some(ServerTls::new(&certs.server.cert, &certs.ca));
    for (config, words) in [
        (ApiConfig::new("0.0.0.0:8008"), "set connect_address"),
        (ApiConfig::new("localhost"), "must be host:port"),
        (ApiConfig::new("http://localhost:8008"), "must be host:port"),
        (bad_range, "10.0.0.0/33"),
        (bad_header, "header"),
        (keyless, "ca.crt for TLS: it holds no unencrypted PEM key"),
    ] {
        let error = config.check().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let mut config = ApiConfig::new("*:8008");
    config.connect_address = Some("[::1]:8008".into());
    config.check().unwrap();
}
