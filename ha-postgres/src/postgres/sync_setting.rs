//! `synchronous_standby_names`, written and read.

use std::collections::BTreeSet;

use ha_engine::{Name, SyncMode, SyncRule};

use super::names::application_name;

/// A standby that never connects. Unlike `*`, no stray client can answer for it.
pub const NOBODY: &str = "__patroni_strict_sync_replica_placeholder__";

pub fn render(rule: &SyncRule, mode: SyncMode) -> String {
    let SyncRule { standbys, acks } = rule;
    let quote = |name: &Name| format!("\"{}\"", application_name(name).replace('"', "\"\""));
    let mut names: Vec<_> = standbys.iter().map(quote).collect();
    if *acks > names.len() {
        names.push(NOBODY.into());
    }
    let is_plain = standbys.is_empty() || (mode == SyncMode::On && *acks == names.len());
    match (acks, names.join(",")) {
        (0, _) => String::new(),
        (1, names) if is_plain => names,
        (_, names) if is_plain => format!("{acks} ({names})"),
        (_, names) => format!("ANY {acks} ({names})"),
    }
}

/// The rule that a setting guarantees, in application names. One that cannot be understood, or lets
/// an unnamed standby stand in for a named one, guarantees nothing.
///
/// `FIRST n` waits for n particular standbys of its list, and so for at least any n.
pub fn parse(setting: &str) -> SyncRule {
    let rule = || {
        let tokens = tokens(setting)?;
        let (acks, list) = match tokens.as_slice() {
            [Token::Method, Token::Number(acks), Token::Mark('('), list @ .., Token::Mark(')')]
            | [Token::Number(acks), Token::Mark('('), list @ .., Token::Mark(')')] => {
                (acks.parse::<u16>().ok().filter(|acks| *acks > 0)?.into(), list)
            }
            list => (1, list),
        };
        let names = list.split(|token| *token == Token::Mark(',')).map(|name| match name {
            [Token::Name(name) | Token::Number(name)] => Some(Name::from(name.as_str())),
            _ => None,
        });
        let mut standbys = names.collect::<Option<BTreeSet<_>>>()?;
        standbys.remove(NOBODY);
        if standbys.remove("*") {
            return standbys.is_empty().then_some(SyncRule { standbys, acks: 1 });
        }
        Some(SyncRule { standbys, acks })
    };
    rule().unwrap_or_default()
}

#[derive(PartialEq)]
enum Token {
    Method,
    Number(String),
    Name(String),
    Mark(char),
}

fn tokens(setting: &str) -> Option<Vec<Token>> {
    let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let mut chars = setting.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = chars.next() {
        let mut text = String::from(first);
        tokens.push(match first {
            '(' | ')' | ',' => Token::Mark(first),
            '*' => Token::Name(text),
            '"' => {
                text.clear();
                loop {
                    match chars.next()? {
                        '"' if chars.next_if_eq(&'"').is_none() => break Token::Name(text),
                        c => text.push(c),
                    }
                }
            }
            '0'..='9' => {
                text.extend(std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)));
                Token::Number(text)
            }
            _ if first.is_ascii_whitespace() => continue,
            _ if is_letter(first) => {
                let goes_on = |c: &char| is_letter(*c) || c.is_ascii_digit() || *c == '$';
                text.extend(std::iter::from_fn(|| chars.next_if(goes_on)));
                let is_method = ["any", "first"].iter().any(|word| text.eq_ignore_ascii_case(word));
                if is_method { Token::Method } else { Token::Name(text) }
            }
            _ => return None,
        });
    }
    Some(tokens)
}
