//! Turns the text that was typed into values, by what each key holds.

use ha_engine::{Fields, spelling};
use serde_json::Value;

use super::keys::{Keys, Kind, REFUSED_INSIDE, ROOT};
use super::node::{Node, Shape};
use super::problem::{Problem, join, likely};

/// What was noticed on the way through a document.
#[derive(Default)]
pub struct Reading {
    pub problems: Vec<Problem>,
    /// The keys that were given and have no effect.
    pub idle: Vec<String>,
}

impl Reading {
    /// The value of `node`. It is null if the key is unset, has no effect, or is at fault.
    pub fn value(&mut self, node: &Node, kind: Kind, path: &str) -> Value {
        self.convert(node, kind, path).unwrap_or_else(|fault| {
            self.problems.push(Problem::new(&node.place, format_args!("{path}: {fault}")));
            Value::Null
        })
    }

    fn convert(&mut self, node: &Node, kind: Kind, path: &str) -> Result<Value, String> {
        Ok(match (kind, &node.shape) {
            (_, Shape::Null) => Value::Null,
            (Kind::Refused(why), _) => return Err(why.into()),
            (Kind::Idle, _) => {
                self.idle.push(path.into());
                Value::Null
            }
            (Kind::Verbatim | Kind::Published, Shape::Map(entries)) => {
                self.map(entries, kind, path)
            }
            (Kind::Map(inner), Shape::Map(entries)) => self.map(entries, *inner, path),
            (Kind::Section(keys), Shape::Map(entries)) => self.section(entries, keys, path),
            (Kind::Map(_) | Kind::Section(_), _) => {
                return Err("it must be a section of `key: value` lines".into());
            }
            (Kind::Verbatim | Kind::Published, Shape::List(items)) => {
                items.iter().map(|item| self.value(item, kind, path)).collect()
            }
            (Kind::List(inner), Shape::List(items)) => {
                let values = items.iter().map(|item| self.value(item, *inner, path));
                values.filter(|value| !value.is_null()).collect()
            }
            (Kind::List(inner), Shape::Text(text)) => {
                let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
                items.map(|item| scalar(item, *inner)).collect::<Result<_, _>>()?
            }
            (Kind::List(_), _) => return Err("it must be a list".into()),
            (_, Shape::Text(text)) => scalar(text, kind)?,
            _ => return Err("it must be one value; quote text that has `: `, `{` or `[`".into()),
        })
    }

    fn map(&mut self, entries: &[(String, Node)], kind: Kind, path: &str) -> Value {
        let mut fields = Fields::new();
        for (key, node) in entries {
            let path = join(path, key);
            let kind = exception(&path, node).unwrap_or(kind);
            let value = self.value(node, kind, &path);
            // A slot with no settings, or a flag of a clone method, is a key with no value.
            if !value.is_null() || matches!(kind, Kind::Verbatim | Kind::Published) {
                fields.insert(key.clone(), value);
            }
        }
        fields.into()
    }

    fn section(&mut self, entries: &[(String, Node)], keys: Keys, path: &str) -> Value {
        let mut fields = Fields::new();
        for (key, node) in entries {
            let inner = join(path, key);
            if let Some((_, kind)) = keys.iter().find(|(name, _)| name == key) {
                fields.insert(key.clone(), self.value(node, *kind, &inner));
            } else if !(path.is_empty() && only_holds_anchors(key, node)) {
                let usable = keys.iter().filter(|(_, kind)| !matches!(kind, Kind::Refused(_)));
                let known: Vec<_> = usable.map(|(name, _)| *name).collect();
                self.problems.push(Problem::unknown_key(&node.place, &inner, &known));
            }
        }
        fields.retain(|_, value| !value.is_null());
        fields.into()
    }
}

fn only_holds_anchors(key: &str, node: &Node) -> bool {
    let misspelt = likely(key, ROOT.iter().map(|(name, _)| *name)).is_some();
    key.starts_with("x-") || (node.aliased && !misspelt)
}

/// The parts of an open section that are not read like the rest of it.
fn exception(path: &str, node: &Node) -> Option<Kind> {
    let (section, key) = path.rsplit_once('.')?;
    let (_, parameter) = path.split_once("postgresql.parameters.").unwrap_or_default();
    let in_slots = ["bootstrap.dcs.slots", "bootstrap.dcs.ignore_slots"];
    if let Some((_, refused)) = REFUSED_INSIDE.iter().find(|(name, _)| *name == path) {
        Some(*refused)
    } else if !parameter.is_empty() || section.ends_with("postgresql.recovery_conf") {
        // `archive_command: "true"` is no switch, and PostgreSQL reads every spelling itself.
        let number = matches!(&node.shape, Shape::Text(text) if decimal(text).is_some());
        Some(if number { Kind::Published } else { Kind::Verbatim })
    } else if path == "bootstrap.dcs" {
        Some(Kind::Published)
    } else {
        let holds_names = in_slots.contains(&path) || (section, key) == ("tags", "replicatefrom");
        let runs = ["command", "callbacks", "pre_promote", "before_stop"].contains(&key);
        (holds_names || runs).then_some(Kind::Verbatim)
    }
}

/// A number that loses nothing by being one, apart from YAML's `_` between digits.
fn decimal(text: &str) -> Option<i64> {
    let digits = text.replace('_', "");
    let number = digits.parse::<i64>().ok().filter(|number| number.to_string() == digits);
    number.filter(|_| !text.starts_with('_') && !text.ends_with('_'))
}

fn scalar(text: &str, kind: Kind) -> Result<Value, String> {
    let typed = Value::from(text);
    let must_be = |what: &str| format!("{text:.60?} is not {what}");
    let switch = || spelling::boolean(&typed).ok_or_else(|| must_be("true or false"));
    Ok(match kind {
        Kind::Address if text.contains(['@', '?']) => {
            return Err("it must be an address alone; give credentials in their own keys".into());
        }
        Kind::Address => text.trim().into(),
        Kind::Switch => switch()?.into(),
        Kind::RefusedIf(position, why) if switch()? == position => return Err(why.into()),
        Kind::RefusedIf(..) => Value::Null,
        Kind::Integer(least, most) => {
            let number = decimal(text).or_else(|| spelling::integer(&typed));
            let number = number.filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| must_be(&format!("a whole number from {least} to {most}")))?.into()
        }
        Kind::OneOf(words) => {
            let word = words.iter().find(|word| word.eq_ignore_ascii_case(text.trim()));
            (*word.ok_or_else(|| must_be(&format!("one of {}", words.join(", "))))?).into()
        }
        Kind::Published => {
            decimal(text).map(Value::from).or(switch().ok().map(Value::from)).unwrap_or(typed)
        }
        Kind::Section(_) | Kind::Map(_) => return Err("it must be a list of sections".into()),
        _ => typed,
    })
}
