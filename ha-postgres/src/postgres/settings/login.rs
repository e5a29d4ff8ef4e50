//! The roles that the agent logs in as.

use std::fmt;
use std::path::PathBuf;

use super::section::{Parsed, Section};

/// Keeps a value out of `Debug`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret<T>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

const SSL_MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const STRICTNESS: [&str; 3] = ["disable", "prefer", "require"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    pub password: Option<Secret<String>>,
    pub sslmode: String,
    pub sslcert: Option<PathBuf>,
    pub sslkey: Option<PathBuf>,
    pub sslrootcert: Option<PathBuf>,
    pub sslcrl: Option<PathBuf>,
    pub channel_binding: Option<String>,
    pub gssencmode: Option<String>,
}

impl Login {
    pub fn parse(section: &Section<'_>, usual_name: &str) -> Parsed<Self> {
        section.entries()?;
        let one_of = |key: &str, words: &[&str]| {
            section.key(key).read(&format!("one of {}", words.join(", ")), |value| {
                value.as_str().filter(|word| words.contains(word)).map(str::to_owned)
            })
        };
        for key in ["sslpassword", "sslcrldir", "sslnegotiation"] {
            if section.key(key).is_set() {
                return Err(section.key(key).error("is not supported"));
            }
        }
        let login = Self {
            username: section.key("username").text()?.unwrap_or_else(|| usual_name.into()),
            password: section.key("password").text()?.map(Secret),
            sslmode: one_of("sslmode", &SSL_MODES)?.unwrap_or_else(|| "prefer".into()),
            sslcert: section.key("sslcert").file()?,
            sslkey: section.key("sslkey").file()?,
            sslrootcert: section.key("sslrootcert").file()?,
            sslcrl: section.key("sslcrl").file()?,
            channel_binding: one_of("channel_binding", &STRICTNESS)?,
            gssencmode: one_of("gssencmode", &STRICTNESS)?,
        };
        if login.sslcert.is_some() != login.sslkey.is_some() {
            return Err(section.error("sslcert and sslkey must be given together"));
        }
        if login.sslmode.starts_with("verify") && login.sslrootcert.is_none() {
            return Err(section.key("sslrootcert").error("is required by this sslmode"));
        }
        Ok(login)
    }

    /// Its libpq keywords, without the password.
    pub fn keywords(&self) -> Vec<(&'static str, String)> {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let all = [
            ("user", Some(self.username.clone())),
            ("sslmode", Some(self.sslmode.clone())),
            ("sslcert", path(&self.sslcert)),
            ("sslkey", path(&self.sslkey)),
            ("sslrootcert", path(&self.sslrootcert)),
            ("sslcrl", path(&self.sslcrl)),
            ("channel_binding", self.channel_binding.clone()),
            ("gssencmode", self.gssencmode.clone()),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}
