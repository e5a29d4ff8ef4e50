//! What backends share when they connect.

use std::future::pending;
use std::{fs, io};

use dcs_core::StoreError;
use dcs_core::backend::{Pem, describe, first_to_answer};

fn down(index: usize) -> StoreError {
    StoreError::Unavailable(format!("{index} is down"))
}

#[tokio::test]
async fn a_dead_and_a_silent_server_are_passed_over() {
    let probe = |index| async move {
        match index {
            0 => Err(down(index)),
            1 => pending().await,
            _ => Ok(index),
        }
    };
    assert_eq!(first_to_answer(4, probe).await, Ok(2));
}

#[tokio::test]
async fn a_rejection_says_more_than_the_outages_beside_it() {
    let outages = first_to_answer(2, |index| async move { Err::<(), _>(down(index)) }).await;
    assert_eq!(outages, Err(StoreError::Unavailable("0 is down; 1 is down".into())));

    let rejection = || StoreError::Unauthenticated("no".into());
    let probe =
        |index| async move { Err::<(), _>(if index == 1 { rejection() } else { down(index) }) };
    assert_eq!(first_to_answer(3, probe).await, Err(rejection()));
}

#[test]
fn a_pem_file_is_read_as_people_save_it_or_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, b"\xef\xbb\xbf-----BEGIN CERTIFICATE-----\r\n# Latin-1: \xe9").unwrap();
    assert!(Pem::Certificate.read(file.path()).unwrap().starts_with("-----BEGIN"));
    let error = Pem::PrivateKey.read(file.path()).unwrap_err().to_string();
    assert!(error.contains(&format!("{}: it holds no PRIVATE KEY", file.path().display())));
}

#[test]
fn each_cause_is_told_once() {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot send")]
    struct Outer(#[source] io::Error);
    assert_eq!(describe(&Outer(io::Error::other("bad record"))), "cannot send: bad record");
}
