//! Kubernetes' rules for names. kube puts names into URLs and selectors unescaped.

use dcs_core::StoreError;

pub(crate) fn check_dns_name(name: &str) -> Result<(), StoreError> {
    let rule = "use at most 253 lowercase letters, digits, '-' and '.', \
                with a letter or digit at each end and beside each '.'";
    check(is_dns_name(name), name, rule)
}

pub(crate) fn check_dns_label(name: &str) -> Result<(), StoreError> {
    let rule = "use at most 63 lowercase letters, digits and '-', with no '-' at either end";
    check(name.len() <= 63 && is_dns_part(name), name, rule)
}

pub(crate) fn check_label_key(key: &str) -> Result<(), StoreError> {
    let legal = match key.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_label_word(name),
        None => is_label_word(key),
    };
    let rule = "a label's key is an optional DNS name and '/', then at most 63 letters, digits, \
                '-', '_' and '.', with a letter or digit at each end";
    check(legal, key, rule)
}

pub(crate) fn check_label_value(value: &str) -> Result<(), StoreError> {
    let rule = "a label's value is at most 63 letters, digits, '-', '_' and '.', \
                with a letter or digit at each end";
    check(value.is_empty() || is_label_word(value), value, rule)
}

pub(crate) fn check(legal: bool, name: &str, rule: &str) -> Result<(), StoreError> {
    if legal {
        Ok(())
    } else {
        Err(StoreError::IllegalName { name: name.into(), rule: rule.into() })
    }
}

fn is_dns_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_part)
}

fn is_dns_part(part: &str) -> bool {
    is_word(part, "-") && !part.contains(|c: char| c.is_ascii_uppercase())
}

fn is_label_word(word: &str) -> bool {
    word.len() <= 63 && is_word(word, "-_.")
}

/// Letters and digits, with `joiners` allowed between them.
fn is_word(word: &str, joiners: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(plain)
        && word.ends_with(plain)
        && word.chars().all(|c| plain(c) || joiners.contains(c))
}
