//! How one line of the log looks: `log.type`, `format`, `dateformat` and `static_fields`.

use std::fmt::Write;

use ha_engine::Fields;
use jiff::Timestamp;
use jiff::fmt::strtime;
use serde_json::Value;
use tracing::{Level, Metadata};

use crate::config::Invalid;

const USUAL_FORMAT: &str = "%(asctime)s %(levelname)s: %(message)s";
const USUAL_DATE_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.3fZ";

/// The attributes of Python's log records that mean something here.
const ATTRIBUTES: &str = "asctime created msecs levelname levelno message name module filename \
                          pathname funcName lineno process processName thread threadName";

#[derive(Clone)]
pub struct Layout {
    parts: Vec<Part>,
    /// The fields that every line has, if lines are JSON.
    json: Option<Fields>,
    date_format: String,
}

#[derive(Clone)]
enum Part {
    Text(String),
    Attribute { name: String, label: String },
}

impl Layout {
    pub fn read(log: &Value) -> Result<Self, Invalid> {
        let json = log["type"] == "json";
        let parts = match &log["format"] {
            Value::Null => template(USUAL_FORMAT),
            Value::String(format) => template(format),
            Value::Array(fields) if json => fields.iter().map(field).collect(),
            _ => Err("it must be text such as %(message)s or, for JSON, a list of fields".into()),
        };
        let date_format = log["dateformat"].as_str().unwrap_or(USUAL_DATE_FORMAT).to_owned();
        strtime::format(&date_format, Timestamp::UNIX_EPOCH)
            .map_err(|cause| Invalid::new("log.dateformat", cause))?;
        Ok(Self {
            parts: parts.map_err(|cause| Invalid::new("log.format", cause))?,
            json: json.then(|| log["static_fields"].as_object().cloned().unwrap_or_default()),
            date_format,
        })
    }

    pub fn line(&self, metadata: &Metadata<'_>, message: &str) -> String {
        let now = Timestamp::now();
        let value = |name: &str| self.attribute(name, now, metadata, message);
        if let Some(mut fields) = self.json.clone() {
            for part in &self.parts {
                if let Part::Attribute { name, label } = part {
                    fields.insert(label.clone(), value(name));
                }
            }
            return format!("{}\n", Value::from(fields));
        }
        let mut line = String::new();
        for part in &self.parts {
            let _ = match part {
                Part::Text(text) => line.write_str(text),
                Part::Attribute { name, .. } => match value(name) {
                    Value::String(text) => line.write_str(&on_one_line(&text)),
                    number => write!(line, "{number}"),
                },
            };
        }
        line + "\n"
    }

    fn attribute(&self, name: &str, now: Timestamp, at: &Metadata<'_>, message: &str) -> Value {
        let (level, number) = match *at.level() {
            Level::ERROR => ("ERROR", 40),
            Level::WARN => ("WARNING", 30),
            Level::INFO => ("INFO", 20),
            _ => ("DEBUG", 10),
        };
        match name {
            "asctime" => strtime::format(&self.date_format, now).unwrap_or_default().into(),
            "created" => (now.as_millisecond() as f64 / 1000.0).into(),
            "msecs" => format!("{:03}", now.subsec_millisecond()).into(),
            "levelname" => level.into(),
            "levelno" => number.into(),
            "message" => message.into(),
            "filename" | "pathname" => at.file().into(),
            "lineno" => at.line().into(),
            "process" => std::process::id().into(),
            "processName" => "ha-postgres".into(),
            "thread" | "threadName" => std::thread::current().name().unwrap_or_default().into(),
            _ => at.target().into(),
        }
    }
}

/// Keeps text from a peer or the store from forging lines, or steering a terminal.
pub fn on_one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn attribute(name: &str, label: &str) -> Result<Part, String> {
    if !ATTRIBUTES.split(' ').any(|known| known == name) {
        return Err(format!("{name:.40?} is none of these fields: {ATTRIBUTES}"));
    }
    Ok(Part::Attribute { name: name.into(), label: label.into() })
}

/// A field's name, or `{name: label}`.
fn field(entry: &Value) -> Result<Part, String> {
    let renamed = entry.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
    match (entry, renamed) {
        (Value::String(name), _) => attribute(name, name),
        (_, Some((name, Value::String(label)))) => attribute(name, label),
        _ => Err("each entry must be a field's name, or `name: label`".into()),
    }
}

/// Text with `%(name)s` in it. Widths, as in `%(levelname)-8s`, are passed over.
fn template(format: &str) -> Result<Vec<Part>, String> {
    let text = |text: &str| Part::Text(text.replace("%%", "%"));
    let mut pieces = format.split("%(");
    let mut parts = vec![text(pieces.next().unwrap_or_default())];
    for piece in pieces {
        let field = piece.split_once(')').and_then(|(name, rest)| {
            Some((name, rest.split_once(|c: char| c.is_ascii_alphabetic())?.1))
        });
        let (name, rest) = field.ok_or("a field must be written as %(name)s")?;
        parts.extend([attribute(name, name)?, text(rest)]);
    }
    if parts.len() == 1 {
        return Err("it names no field, such as %(message)s".into());
    }
    Ok(parts)
}
