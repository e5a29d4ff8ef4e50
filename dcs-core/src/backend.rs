//! What backends share when they connect: choosing a server, reading PEM files and wording errors.

use std::error::Error;
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs, io, iter};

use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::StoreError;

/// How long a silent server keeps the next one waiting.
const HEAD_START: Duration = Duration::from_millis(200);

/// Probes the servers `0..count` in order, and returns the first success, or else [`all_failed`].
///
/// The next probe starts when one fails, or beside it after 200 ms. Each must bound its own time.
pub async fn first_to_answer<T, Probe: Future<Output = Result<T, StoreError>>>(
    count: usize,
    mut probe: impl FnMut(usize) -> Probe,
) -> Result<T, StoreError> {
    let (mut untried, mut probes, mut failures) = (0..count, FuturesUnordered::new(), Vec::new());
    loop {
        probes.extend(untried.next().map(&mut probe));
        tokio::select! {
            biased;
            outcome = probes.next() => match outcome {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(failure)) => failures.push(failure),
                None => return Err(all_failed(failures)),
            },
            () = tokio::time::sleep(HEAD_START), if !untried.is_empty() => {}
        }
    }
}

/// One error for several servers: the first that waiting cannot cure, or else all the causes.
pub fn all_failed(failures: impl IntoIterator<Item = StoreError>) -> StoreError {
    let mut outages = Vec::new();
    for failure in failures {
        let StoreError::Unavailable(outage) = failure else { return failure };
        outages.push(outage);
    }
    StoreError::Unavailable(outages.join("; "))
}

/// What a PEM file must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pem {
    /// At least one certificate.
    Certificate,
    /// A private key.
    PrivateKey,
}

impl Pem {
    /// Reads such a file, without the byte order mark that would hide its first section.
    ///
    /// TLS libraries take a file with no section for an empty list. This fails, and names the file.
    pub fn read(self, path: &Path) -> Result<String, StoreError> {
        let label = match self {
            Self::Certificate => "CERTIFICATE",
            Self::PrivateKey => "PRIVATE KEY",
        };
        let bytes = fs::read(path).map_err(|cause| Self::unusable(path, cause))?;
        // The text between sections may be in any encoding.
        let text = String::from_utf8_lossy(&bytes);
        if !text.contains(&format!("{label}-----")) {
            return Err(Self::unusable(path, format_args!("it holds no {label} in PEM format")));
        }
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    /// The error for a file that cannot be read, or that a TLS library refuses.
    pub fn unusable(path: &Path, why: impl fmt::Display) -> StoreError {
        StoreError::Tls(format!("cannot use {}: {why}", path.display()))
    }
}

/// An error and then its causes, with those inside an [`io::Error`], which `source` would skip.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// An error's text, followed by that of each cause that adds something.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    causes(error).skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
