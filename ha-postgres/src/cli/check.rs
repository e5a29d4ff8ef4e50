//! `check-config`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use super::Common;
use crate::config::{Document, Source};

#[derive(Args)]
pub struct CheckConfig {
    /// The same as --config
    #[arg(conflicts_with = "config")]
    file: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl CheckConfig {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.common.output.finish(self.check())
    }

    fn check(&self) -> anyhow::Result<()> {
        let source = Source::new(self.file.clone().or(self.common.config.clone()));
        let mut document = Document::load(&source)?;
        let mut member = document.member()?;
        member.recall_settings(&mut document.warnings)?;
        let (name, scope, store) = (&member.name, &member.scope, member.store.describe());
        let warnings: String =
            document.warnings.iter().map(|it| format!("warning: {it}\n")).collect();
        let report = json!({
            "ok": true,
            "store": store,
            "warnings": document.warnings,
            "config": document.shown(),
        });
        let text = format!("{warnings}The configuration is valid: {name} of {scope}, on {store}.");
        self.common.output.print(&report, text)
    }
}
