//! What a member is called inside PostgreSQL.

/// PostgreSQL cuts names to this many bytes.
const LONGEST: usize = 63;

/// The name of a member's replication slot, by Patroni's rule.
pub fn slot_name(member: &str) -> String {
    let spelt = member
        .to_lowercase()
        .chars()
        .map(|c| match c {
            'a'..='z' | '0'..='9' | '_' => c.to_string(),
            '-' | '.' => "_".into(),
            other => format!("u{:04}", u32::from(other)),
        })
        .collect::<String>();
    spelt.chars().take(LONGEST).collect()
}

/// A member's `application_name`: its own name, unless PostgreSQL would garble that and then never
/// match it with `synchronous_standby_names`.
pub fn application_name(member: &str) -> String {
    let is_kept = member.len() <= LONGEST
        && member != "*"
        && member.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_kept { member.to_owned() } else { slot_name(member) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_get_a_form_that_postgresql_keeps() {
        assert_eq!(slot_name("PG-1.eu é"), "pg_1_euu0032u0233");
        assert_eq!(slot_name(&"x".repeat(99)).len(), 63);
        assert_eq!(application_name("it's \"one\""), "it's \"one\"");
        assert_eq!(application_name("é"), "u0233");
        assert_eq!(application_name("*"), "u0042");
    }
}
