//! Numbers and switches as people write them in settings and tags.

use serde_json::Value;

/// A switch: a boolean, or `on`, `yes`, `true`, `1` and their opposites in any case.
pub fn boolean(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(switch) => Some(*switch),
        Value::Number(number) => number.as_u64().filter(|n| *n <= 1).map(|n| n == 1),
        Value::String(text) => match text.trim().to_ascii_lowercase().as_str() {
            "on" | "yes" | "true" | "1" => Some(true),
            "off" | "no" | "false" | "0" => Some(false),
            _ => None,
        },
        _ => None,
    }
}

/// A whole number, quoted or not. Text may be hexadecimal (`0x1f`) or octal (`0600`).
pub fn integer(value: &Value) -> Option<i64> {
    quantity(value, &[])
}

/// A size in bytes: a whole number, optionally in `B`, `kB`, `MB`, `GB` or `TB` of 1024.
pub fn bytes(value: &Value) -> Option<i64> {
    quantity(value, &[("kB", 1 << 10), ("MB", 1 << 20), ("GB", 1 << 30), ("TB", 1 << 40), ("B", 1)])
}

/// A time in seconds: a whole number, optionally in `s`, `min`, `h` or `d`.
pub fn seconds(value: &Value) -> Option<i64> {
    quantity(value, &[("min", 60), ("s", 1), ("h", 3_600), ("d", 86_400)])
}

fn quantity(value: &Value, units: &[(&str, i64)]) -> Option<i64> {
    let text = match value {
        Value::String(text) => text.trim(),
        Value::Number(number) => {
            let whole = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 9e15);
            return number.as_i64().or(whole.map(|n| n as i64));
        }
        _ => return None,
    };
    whole_number(text).or_else(|| {
        let (digits, scale) =
            units.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))?;
        whole_number(digits.trim_end())?.checked_mul(*scale)
    })
}

fn whole_number(text: &str) -> Option<i64> {
    match text.strip_prefix('0') {
        Some(rest) if rest.starts_with(['x', 'X']) => i64::from_str_radix(&rest[1..], 16).ok(),
        Some(_) => i64::from_str_radix(text, 8).ok(),
        None => text.parse().ok(),
    }
}
