//! What a run tells as it goes, and what it leaves behind for whoever must find the cause.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use testkit::network::Sandbox;

use crate::Args;
use crate::world::World;

/// Lines for the terminal and for a file, with times in UTC to lay beside the servers' logs.
#[derive(Clone)]
pub struct Journal(Arc<File>);

impl Journal {
    pub fn create(sandbox: &Sandbox) -> Result<Self> {
        Ok(Self(File::create(sandbox.scratch().join("journal"))?.into()))
    }

    pub fn note(&self, text: impl Display) {
        let line = format!("{} {text}\n", Timestamp::now().strftime("%H:%M:%S%.3f"));
        // A closed terminal is no reason to lose the run.
        let _ = io::stdout().write_all(line.as_bytes());
        let _ = (&*self.0).write_all(line.as_bytes());
    }
}

/// Copies every log and data directory out of the sandbox, with what each agent says now.
pub fn keep(sandbox: &Sandbox, world: &World, args: &Args) -> Result<PathBuf> {
    let time = Timestamp::now().strftime("%Y%m%dT%H%M%S");
    let folder = args.logs.join(format!("{}-{time}", args.name()));
    fs::create_dir_all(&folder)?;
    for member in &world.cluster.members {
        let answer = |path| match member.get(path) {
            Ok(reply) => format!("{path}: {}\n", reply.body),
            Err(error) => format!("{error:#}\n"),
        };
        let answers = ["/patroni", "/cluster", "/explain"].map(answer).concat();
        fs::write(folder.join(format!("{}.status", member.name)), answers)?;
        fs::write(folder.join(format!("{}.log", member.name)), member.log())?;
        fs::remove_file(&member.binary)?;
    }
    // Files come and go while the servers run, so a complaint from cp is expected.
    let mut copy = Command::new("cp");
    copy.args(["-R", "--sparse=always"]).arg(sandbox.scratch().join(".")).arg(&folder).output()?;
    Ok(folder)
}
