//! ZooKeeper's own rules for names.

use dcs_core::StoreError;
use dcs_core::layout::KeyPath;

/// A path that every store takes, and ZooKeeper too.
pub(crate) fn checked_path(path: &str) -> Result<KeyPath, StoreError> {
    let checked = KeyPath::new(path)?;
    check_characters(path).map(|()| checked)
}

/// The server refuses these, surrogate pairs among them.
pub(crate) fn check_characters(name: &str) -> Result<(), StoreError> {
    match name.chars().find(|c| matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)) {
        None => Ok(()),
        Some(refused) => Err(StoreError::IllegalName {
            name: name.into(),
            rule: format!("ZooKeeper does not take the character U+{:04X}", u32::from(refused)),
        }),
    }
}
