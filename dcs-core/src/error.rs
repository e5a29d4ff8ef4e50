//! What can go wrong in a call to a store.

/// Why a store gave no usable answer. The text names the cause and never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// No answer, no quorum, or an error that the backend does not recognise. Trying again may help.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The store did not accept the credentials.
    #[error("the store rejected the credentials: {0}; check the user, password or token")]
    Unauthenticated(String),
    /// The credentials lack a permission.
    #[error("permission denied: {0}; check the credentials, and that they have this access")]
    PermissionDenied(String),
    /// A certificate could not be loaded or was not trusted, on either side.
    #[error("TLS failed: {0}; check the CA, the certificate and its key")]
    Tls(String),
    /// The connection settings cannot work.
    #[error("invalid store settings: {0}")]
    InvalidSettings(String),
    /// A lock, scope or member name that the store cannot hold, or that would escape its prefix.
    #[error("illegal name {name:?}: {rule}")]
    IllegalName {
        /// The name as given.
        name: String,
        /// The rule that it breaks.
        rule: String,
    },
    /// A value above the store's limit. Nothing was written.
    #[error("a value of {size} bytes is too large: the limit is {limit}")]
    TooLarge {
        /// The value's size in bytes.
        size: usize,
        /// The most that is accepted.
        limit: usize,
    },
    /// A stored record that cannot be read. It is left as it is.
    #[error("the record {key} is malformed: {cause}; repair or delete it")]
    Malformed {
        /// Where the record is.
        key: String,
        /// What is wrong with it.
        cause: String,
    },
}

impl StoreError {
    /// The error for a call that got no answer in its time.
    pub fn timed_out() -> Self {
        Self::Unavailable("the call timed out".into())
    }

    /// Whether the same call may succeed later without anyone's help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

/// Why a conditional write is not known to be applied. "No" and "don't know" are different answers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The expected version was no longer current. Read again.
    #[error("refused: the record has changed since it was read")]
    Refused,
    /// Certainly not applied, for another reason.
    #[error(transparent)]
    NotApplied(StoreError),
    /// It may have been applied, or may be yet.
    #[error("outcome unknown: {0}")]
    Unknown(StoreError),
}

impl From<StoreError> for WriteError {
    /// Errs on the side of doubt: only an error that states a rejection counts as not applied.
    fn from(error: StoreError) -> Self {
        if error.is_transient() { Self::Unknown(error) } else { Self::NotApplied(error) }
    }
}
