//! What agent and guard say to each other.
//!
//! A frame is a 16-bit version, a 32-bit length and that much JSON. A guard outlives upgrades of
//! its agent, so within a version fields and requests may only be added: unknown fields are
//! ignored and unknown requests refused. Requests are answered in order.

use std::ffi::OsString;
use std::time::Duration;

use dcs_core::{Lease, Mono, Nonce, Ttl};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Event, Exit, ProcessId, Refusal, Service, Signal};

pub const VERSION: u16 = 1;
/// Room for the 2 MiB of arguments and environment that Linux allows by default, in JSON.
const MAX_BODY: usize = 12 << 20;
const HEADER: usize = 6;

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// Comes first. A guard keeps the first nonce that it is offered.
    Hello {
        nonce: Nonce,
        stop_signal: Signal,
    },
    Arm(WireLease),
    Disarm,
    /// Comes with three descriptors: standard input, output and error.
    Spawn(Launch),
    Adopt(ProcessId),
    /// Takes over from a guard that died, even if only orphans of its service are left.
    Inherit {
        service: Service,
        image: Option<Image>,
    },
    Signal(Signal),
    Stop {
        signal: Signal,
        grace: Duration,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub dir: Option<OsString>,
    pub user: Option<(u32, u32)>,
}

/// What a process shares with its forks, and with no other process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// Where code and stack begin, which the kernel draws at random for each `exec`.
    pub addresses: (u64, u64),
    /// A hash of the working directory, for hosts that have switched that randomness off.
    pub dir: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WireLease {
    renewed_at: u64,
    ttl: Ttl,
}

impl From<Lease> for WireLease {
    fn from(lease: Lease) -> Self {
        Self { renewed_at: lease.renewed_at.as_nanos(), ttl: lease.ttl }
    }
}

impl From<WireLease> for Lease {
    fn from(lease: WireLease) -> Self {
        Self { renewed_at: Mono::from_nanos(lease.renewed_at), ttl: lease.ttl }
    }
}

/// Everything that the guard sends: its whole state, and why it speaks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub cause: Cause,
    pub nonce: Nonce,
    pub guard_pid: u32,
    pub lease: Option<WireLease>,
    pub service: Option<Service>,
    pub image: Option<Image>,
    pub last_exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Done,
    Refused(Refusal),
    Event(Event),
}

#[derive(Debug, PartialEq, Eq)]
pub enum FrameError {
    Version(u16),
    TooLarge,
    /// The frame was skipped, and the next can be read.
    Malformed,
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    let body = serde_json::to_vec(message).map_err(|_| FrameError::Malformed)?;
    if body.len() > MAX_BODY {
        return Err(FrameError::TooLarge);
    }
    Ok([&VERSION.to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), &body].concat())
}

/// Takes the first frame off `buffer`, if all of it has arrived.
pub fn decode<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> Result<Option<T>, FrameError> {
    let Some(&[v0, v1, ref length @ ..]) = buffer.first_chunk::<HEADER>() else { return Ok(None) };
    let (version, length) = (u16::from_be_bytes([v0, v1]), u32::from_be_bytes(*length) as usize);
    if version != VERSION {
        return Err(FrameError::Version(version));
    }
    if length > MAX_BODY {
        return Err(FrameError::TooLarge);
    }
    let Some(body) = buffer.get(HEADER..HEADER + length) else { return Ok(None) };
    let message = serde_json::from_slice(body).map_err(|_| FrameError::Malformed);
    buffer.drain(..HEADER + length);
    message.map(Some)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(body: &[u8]) -> Vec<u8> {
        [&VERSION.to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), body].concat()
    }

    /// Guards in the field read these bytes. Changing one takes a new version.
    const REQUESTS: [&str; 8] = [
        r#"{"Hello":{"nonce":"00000000000000ff","stop_signal":"Quit"}}"#,
        r#"{"Arm":{"renewed_at":5000000000,"ttl":10}}"#,
        r#""Disarm""#,
        r#"{"Spawn":{"program":{"Unix":[97]},"args":[],"env":[],"dir":null,"user":[1,2]}}"#,
        r#"{"Adopt":{"pid":7,"started":9}}"#,
        r#"{"Inherit":{"service":{"process":{"pid":7,"started":9},"adopted":true},"image":{"addresses":[1,2],"dir":3}}}"#,
        r#"{"Signal":"Hup"}"#,
        r#"{"Stop":{"signal":"Int","grace":{"secs":1,"nanos":0}}}"#,
    ];
    const REPORT: &str = r#"{"cause":{"Event":{"Exited":{"pid":7,"code":0,"signal":null,"fenced":true}}},"nonce":"00000000000000ff","guard_pid":6,"lease":null,"service":null,"image":null,"last_exit":null}"#;

    fn survives<T: Serialize + DeserializeOwned>(body: &str) {
        let message: T = decode(&mut frame(body.as_bytes())).unwrap().unwrap();
        assert_eq!(encode(&message).unwrap(), frame(body.as_bytes()));
    }

    #[test]
    fn version_one_stays_as_it_is() {
        REQUESTS.into_iter().for_each(survives::<Request>);
        survives::<Report>(REPORT);
    }

    #[test]
    fn a_later_release_may_add_fields_and_requests() {
        let mut buffer =
            [frame(br#""Dance""#), frame(br#"{"Arm":{"renewed_at":1,"ttl":3,"new":1}}"#)].concat();
        assert!(matches!(decode::<Request>(&mut buffer), Err(FrameError::Malformed)));
        assert!(matches!(decode(&mut buffer), Ok(Some(Request::Arm(_)))));
    }

    #[test]
    fn deep_nesting_is_an_error() {
        let body = format!(r#"{{"Adopt":{{"new":{}"#, "[".repeat(100_000));
        assert!(matches!(
            decode::<Request>(&mut frame(body.as_bytes())),
            Err(FrameError::Malformed)
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_header_alone_shows_a_wrong_version_or_size(version in 0..3u16, length in 1..u32::MAX) {
            let mut header = [&version.to_be_bytes()[..], &length.to_be_bytes()].concat();
            let expected = match (version, length as usize) {
                (VERSION, ..=MAX_BODY) => Ok(None),
                (VERSION, _) => Err(FrameError::TooLarge),
                _ => Err(FrameError::Version(version)),
            };
            prop_assert_eq!(decode::<Report>(&mut header), expected);
        }

        #[test]
        fn a_truncated_frame_is_left_to_grow(which in 0..REQUESTS.len(), cut: prop::sample::Index) {
            let whole = frame(REQUESTS[which].as_bytes());
            let mut part = whole[..cut.index(whole.len())].to_vec();
            prop_assert!(matches!(decode::<Request>(&mut part), Ok(None)));
            prop_assert_eq!(part.len(), cut.index(whole.len()));
        }

        #[test]
        fn a_damaged_body_costs_only_its_own_frame(
            which in 0..=REQUESTS.len(),
            at: prop::sample::Index,
            noise in prop::collection::vec(any::<u8>(), 0..40),
        ) {
            let mut body = REQUESTS.get(which).unwrap_or(&REPORT).as_bytes().to_vec();
            let at = at.index(body.len());
            body.splice(at..=at, noise);
            let mut buffer = [frame(&body), frame(&body), frame(br#""Disarm""#)].concat();
            let _ = (decode::<Request>(&mut buffer), decode::<Report>(&mut buffer));
            prop_assert!(matches!(decode(&mut buffer), Ok(Some(Request::Disarm))));
        }
    }
}
