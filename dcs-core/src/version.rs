//! The value that a compare-and-swap compares.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::WriteError;

/// A backend's own mark for one state of a lock or record. Everyone else only compares it.
///
/// ```
/// # use dcs_core::Version;
/// #[derive(Debug, PartialEq)]
/// struct Revision(i64);
///
/// let version = Version::new(Revision(7));
/// assert_eq!(version.get(), Some(&Revision(7)));
/// assert_ne!(version, Version::new(Revision(8)));
/// ```
#[derive(Clone)]
pub struct Version(Arc<dyn Mark>);

trait Mark: Any + fmt::Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq + fmt::Debug + Send + Sync> Mark for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Version {
    /// Wraps whatever the backend needs for its conditional writes.
    pub fn new<T: Any + PartialEq + fmt::Debug + Send + Sync>(mark: T) -> Self {
        Self(Arc::new(mark))
    }

    /// The wrapped mark, or `None` if another kind of backend made this version.
    pub fn get<T: Any>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// The mark that a conditional write must compare. Another backend's version matches nothing.
    pub fn mark<T: Any>(&self) -> Result<&T, WriteError> {
        self.get().ok_or(WriteError::Refused)
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || Mark::equals(&*self.0, &*other.0 as &dyn Any)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
