//! Turns the text that was typed into values, by what each key holds.

use ha_engine::{Fields, spelling};
use serde_json::Value;

use super::keys::{Keys, Kind, Others, ROOT};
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
            (Kind::Unused, _) => {
                self.idle.push(path.into());
                self.value(node, Kind::Plain, path)
            }
            (Kind::Plain, _) if path.starts_with("bootstrap.dcs.") => {
                self.value(node, Kind::Published, path)
            }
            (Kind::Plain, _) => self.value(node, Kind::Verbatim, path),
            (Kind::Verbatim, Shape::Map(_)) => {
                self.section(node, &[], Others::Any(&Kind::Verbatim), path)
            }
            (Kind::Published, Shape::Map(_)) => {
                self.section(node, &[], Others::Any(&Kind::Published), path)
            }
            (Kind::Map(inner), Shape::Map(_)) => self.section(node, &[], Others::Any(inner), path),
            (Kind::Section(keys), Shape::Map(_)) => {
                self.section(node, &[keys], Others::Unknown, path)
            }
            (Kind::Open(keys, others), Shape::Map(_)) => self.section(node, keys, others, path),
            (Kind::OpenList(keys), Shape::List(items)) => {
                let kind = Kind::Open(keys, Others::Unknown);
                let item = |(at, item)| self.value(item, kind, &format!("{path}.{at}"));
                items.iter().enumerate().map(item).collect()
            }
            (Kind::Parameter, Shape::Text(text)) => {
                decimal(text).map_or(text.as_str().into(), Value::from)
            }
            // The library names what is wrong with these.
            (Kind::Open(..) | Kind::OpenList(_) | Kind::Parameter, _) if path.contains('.') => {
                self.value(node, Kind::Verbatim, path)
            }
            (Kind::Map(_) | Kind::Section(_) | Kind::Open(..), _) => {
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

    fn section(&mut self, section: &Node, keys: &[Keys], others: Others, path: &str) -> Value {
        let (mut fields, listed) = (Fields::new(), || keys.iter().copied().flatten());
        for (key, node) in section.entries() {
            let inner = join(path, key);
            let kind = match (listed().find(|(name, _)| name == key), others) {
                (Some((_, kind)), _) | (None, Others::Any(kind)) => *kind,
                (None, Others::Methods(kind)) if is_method(section, key, node) => *kind,
                _ if path.is_empty() && only_holds_anchors(key, node) => continue,
                _ => {
                    let usable = listed().filter(|(_, kind)| !matches!(kind, Kind::Refused(_)));
                    let known: Vec<_> = usable.map(|(name, _)| *name).collect();
                    self.problems.push(Problem::unknown_key(&node.place, &inner, &known));
                    continue;
                }
            };
            let value = self.value(node, kind, &inner);
            if !value.is_null() || (!path.is_empty() && keeps_null(kind)) {
                fields.insert(key.clone(), value);
            }
        }
        fields.into()
    }
}

/// A slot with no settings, or a flag of a clone method, is a key with no value.
fn keeps_null(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, Open(..) | OpenList(_) | Verbatim | Published | Plain | Parameter | Unused)
}

fn is_method(section: &Node, key: &str, node: &Node) -> bool {
    let is_key = |name: &Node| matches!(&name.shape, Shape::Text(name) if name == key);
    let names_it = |list: &Node| matches!(&list.shape, Shape::List(it) if it.iter().any(is_key));
    let lists = ["create_replica_methods", "create_replica_method"].map(|list| section.get(list));
    let has_command = node.get("command").is_some_and(|it| !matches!(it.shape, Shape::Null));
    has_command || lists.into_iter().flatten().any(names_it)
}

fn only_holds_anchors(key: &str, node: &Node) -> bool {
    let misspelt = likely(key, ROOT.iter().map(|(name, _)| *name)).is_some();
    key.starts_with("x-") || (node.aliased && !misspelt)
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
