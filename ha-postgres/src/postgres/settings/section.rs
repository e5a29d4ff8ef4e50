//! Reads one place in a configuration document, and names it in every error.

use std::path::PathBuf;

use ha_engine::spelling;
use serde_json::Value;

/// A key whose value cannot be used. It never quotes a value that may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {cause}")]
pub struct SettingError {
    /// The key's dotted path, such as `postgresql.listen`.
    pub path: String,
    /// What is wrong with it.
    pub cause: String,
}

pub type Parsed<T> = Result<T, SettingError>;

/// A value and its path. An absent key reads as `null`.
#[derive(Clone)]
pub struct Section<'a> {
    path: String,
    pub value: &'a Value,
}

impl<'a> Section<'a> {
    pub fn new(path: &str, value: &'a Value) -> Self {
        Self { path: path.to_owned(), value }
    }

    pub fn key(&self, key: &str) -> Self {
        Self { path: format!("{}.{key}", self.path), value: &self.value[key] }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn error(&self, cause: impl Into<String>) -> SettingError {
        SettingError { path: self.path.clone(), cause: cause.into() }
    }

    pub fn read<T>(
        &self,
        expected: &str,
        parse: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Parsed<Option<T>> {
        let parsed = self.is_set().then(|| parse(self.value));
        parsed
            .map(|parsed| parsed.ok_or_else(|| self.error(format!("must be {expected}"))))
            .transpose()
    }

    pub fn required<T>(&self, read: impl FnOnce(&Self) -> Parsed<Option<T>>) -> Parsed<T> {
        read(self)?.ok_or_else(|| self.error("is required"))
    }

    /// A mapping's keys and values.
    pub fn entries(&self) -> Parsed<Vec<(&'a str, Self)>> {
        let map = self.read("a mapping", Value::as_object)?;
        Ok(map.into_iter().flatten().map(|(key, _)| (key.as_str(), self.key(key))).collect())
    }

    pub fn items(&self) -> Parsed<Vec<Self>> {
        let list = self.read("a list", Value::as_array)?.into_iter().flatten().enumerate();
        Ok(list
            .map(|(index, value)| Self { path: format!("{}.{index}", self.path), value })
            .collect())
    }

    pub fn switch(&self) -> Parsed<Option<bool>> {
        self.read("true or false", spelling::boolean)
    }

    pub fn seconds(&self) -> Parsed<Option<u64>> {
        self.read("a time in seconds, 0 or more", |value| spelling::seconds(value)?.try_into().ok())
    }

    /// Any single value, as PostgreSQL would spell it.
    pub fn scalar(&self) -> Parsed<Option<String>> {
        self.read("a single value", |value| match value {
            Value::Bool(on) => Some(if *on { "on" } else { "off" }.to_owned()),
            Value::Number(number) => Some(number.to_string()),
            Value::String(text) if !text.contains('\0') => Some(text.clone()),
            _ => None,
        })
    }

    /// One line of text. Empty is the same as absent.
    pub fn text(&self) -> Parsed<Option<String>> {
        if self.value.is_boolean() {
            return Err(self.error("reads as true or false: put it in quotes"));
        }
        match self.scalar()? {
            Some(text) if text.contains(['\n', '\r']) => Err(self.error("must be one line")),
            text => Ok(text.filter(|text| !text.is_empty())),
        }
    }

    pub fn lines(&self) -> Parsed<Option<Vec<String>>> {
        let lines = self.items()?.iter().map(Self::text).collect::<Parsed<Vec<_>>>()?;
        let lines: Vec<_> = lines.into_iter().flatten().collect();
        Ok((!lines.is_empty()).then_some(lines))
    }

    /// Made absolute, since PostgreSQL's programs run in other directories.
    pub fn file(&self) -> Parsed<Option<PathBuf>> {
        let absolute = self.text()?.map(std::path::absolute).transpose();
        absolute.map_err(|cause| self.error(cause.to_string()))
    }

    /// A program and its arguments, split as a shell would but run without one.
    pub fn command(&self) -> Parsed<Option<Vec<String>>> {
        let words = self.read("a command whose quotes are closed", |value| {
            shlex::split(value.as_str()?).filter(|words| !words.iter().any(|w| w.contains('\0')))
        })?;
        Ok(words.filter(|words| !words.is_empty()))
    }

    /// A program's long options, from a list of `flag` and `{option: value}`, or from a mapping.
    pub fn flags(&self) -> Parsed<Vec<String>> {
        let groups = if self.value.is_object() { vec![self.clone()] } else { self.items()? };
        let mut flags = Vec::new();
        for group in groups {
            if !group.value.is_object() {
                flags.push(format!("--{}", group.required(Self::text)?.trim_start_matches('-')));
                continue;
            }
            for (name, option) in group.entries()? {
                flags.push(match option.scalar()? {
                    Some(value) if option.value != &Value::Bool(true) => {
                        format!("--{name}={value}")
                    }
                    _ => format!("--{name}"),
                });
            }
        }
        Ok(flags)
    }

    /// As [`flags`](Self::flags), without those that the agent must set itself.
    pub fn flags_except(&self, reserved: &[&str]) -> Parsed<Vec<String>> {
        let flags = self.flags()?;
        let is_given =
            |name: &&&str| flags.iter().any(|flag| flag[2..].split('=').next() == Some(**name));
        match reserved.iter().find(is_given) {
            Some(name) => {
                Err(self.error(format!("the option {name} is set by the agent: remove it")))
            }
            None => Ok(flags),
        }
    }
}
