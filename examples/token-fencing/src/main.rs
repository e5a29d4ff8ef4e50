//! A leader can be paused between checking its term and writing, and no lock can prevent that.
//! The resource can: it remembers the highest fencing token, and refuses lower ones.

use std::sync::{Mutex, mpsc};
use std::thread;

use anyhow::{Result, ensure};
use dcs_core::memory::MemoryStore;
use dcs_core::{Election, Term, Token, Ttl};

/// The protected resource. In SQL: `UPDATE ledger SET entry = $1, token = $2 WHERE token <= $2`.
#[derive(Default)]
struct Ledger {
    entries: Mutex<Vec<(Token, String)>>,
}

impl Ledger {
    /// The comparison and the write are one atomic step.
    fn append(&self, token: Token, entry: &str) {
        let mut entries = self.entries.lock().expect("no writer panics");
        match entries.last() {
            Some((highest, _)) if token < *highest => {
                println!("ledger: refused {entry:?}: token {token} is older than {highest}");
            }
            _ => {
                println!("ledger: accepted {entry:?} with token {token}");
                entries.push((token, entry.into()));
            }
        }
    }
}

/// Stands for one process: it has a single thread, so blocking in `work` also stops its renewals.
#[tokio::main(flavor = "current_thread")]
async fn lead_once(store: &MemoryStore, name: &str, work: impl Fn(&Term)) -> Result<()> {
    let election = Election::new(store.client(), name).with_ttl(Ttl::from_secs(3)?);
    let done = tokio::sync::Notify::new();
    let work = async |term: Term| {
        println!("{name}: leading with token {}", term.token());
        work(&term);
        done.notify_one();
    };
    election.lead_until(done.notified(), work).await?;
    Ok(())
}

fn main() -> Result<()> {
    let (store, ledger) = (&MemoryStore::new(), &Ledger::default());
    let (pause, paused) = mpsc::channel();
    let (resume, resumed) = mpsc::channel::<()>();

    thread::scope(|scope| {
        let a = scope.spawn(move || {
            lead_once(store, "a", |term| {
                ledger.append(term.token(), "a's first entry");
                println!(
                    "a: is_held() is {}, but it is paused before its next write",
                    term.is_held()
                );
                let _ = pause.send(());
                let _ = resumed.recv();
                println!("a: wakes up and writes");
                ledger.append(term.token(), "a's late entry");
            })
        });
        paused.recv()?;
        let b = lead_once(store, "b", |term| ledger.append(term.token(), "b's entry"));
        drop(resume);
        b.and(a.join().expect("a does not panic"))
    })?;

    let entries = ledger.entries.lock().expect("no writer panics").len();
    ensure!(entries == 2, "the ledger has {entries} entries instead of 2");
    Ok(())
}
