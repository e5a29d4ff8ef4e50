//! The handle that a leader's work holds.

use tokio::sync::watch;

use crate::machine::Tenure;
use crate::{Lease, Mono, Token, clock};

/// One term of leadership. It is cheap to clone, and once it has ended it never resumes.
#[derive(Clone, Debug)]
pub struct Term {
    token: Token,
    deadlines: watch::Sender<Deadlines>,
}

#[derive(Clone, Copy, Debug)]
struct Deadlines {
    lease: Lease,
    /// The lease's own, unless the term was cut short.
    stop_at: Mono,
    kill_at: Mono,
    resigned: bool,
}

impl Deadlines {
    fn of(lease: Lease) -> Self {
        Self { lease, stop_at: lease.stop_at(), kill_at: lease.kill_at(), resigned: false }
    }

    /// Stops now, and leaves the work as long as an expiry would.
    fn cut_short(&mut self) {
        let now = clock::now();
        self.stop_at = self.stop_at.min(now);
        self.kill_at = self.kill_at.min(now + (self.lease.kill_at() - self.lease.stop_at()));
    }
}

impl Term {
    /// The fencing token. Send it with each write, so that the resource can refuse older ones.
    pub fn token(&self) -> Token {
        self.token
    }

    /// Whether the term is running. It reads the clock, so it is right even after a long pause.
    pub fn is_held(&self) -> bool {
        // The clock is read under the lock, so that no renewal can revive a term seen to be over.
        let deadlines = self.deadlines.borrow();
        clock::now() < deadlines.stop_at
    }

    /// Waits for the end of the term. The work then has at most 13% of `ttl` until it is dropped.
    pub async fn stopping(&self) {
        self.reach(|deadlines| deadlines.stop_at).await;
    }

    /// The latest lease, whose deadlines a guard outside this process can enforce.
    pub fn lease(&self) -> Lease {
        self.deadlines.borrow().lease
    }

    /// Waits for a lease other than `known`. Returns `None` once the term has ended.
    pub async fn renewed(&self, known: Lease) -> Option<Lease> {
        let mut changes = self.deadlines.subscribe();
        tokio::select! {
            biased;
            () = self.stopping() => None,
            latest = changes.wait_for(|now| now.lease != known) => latest.ok().map(|now| now.lease),
        }
    }

    /// Ends the term. The lock is released once the work is gone, and this process stands aside for
    /// half a `ttl` before it campaigns again.
    pub fn resign(&self) {
        self.deadlines.send_modify(|deadlines| {
            deadlines.cut_short();
            deadlines.resigned = true;
        });
    }

    pub(super) fn new(tenure: Tenure) -> Self {
        Self { token: tenure.token, deadlines: watch::Sender::new(Deadlines::of(tenure.lease)) }
    }

    pub(super) fn extend(&self, lease: Lease) {
        self.deadlines.send_if_modified(|deadlines| {
            let extends = lease != deadlines.lease && clock::now() < deadlines.stop_at;
            if extends {
                *deadlines = Deadlines::of(lease);
            }
            extends
        });
    }

    /// Ends the term, and leaves the work time to stop.
    pub(super) fn end(&self) {
        self.deadlines.send_modify(Deadlines::cut_short);
    }

    /// Ends the term, and has the work dropped at once.
    pub(super) fn kill(&self) {
        self.deadlines.send_modify(|deadlines| {
            (deadlines.stop_at, deadlines.kill_at) = (Mono::ZERO, Mono::ZERO);
        });
    }

    pub(super) fn was_resigned(&self) -> bool {
        self.deadlines.borrow().resigned
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.deadlines.borrow().kill_at <= clock::now()
    }

    pub(super) async fn overdue(&self) {
        self.reach(|deadlines| deadlines.kill_at).await;
    }

    async fn reach(&self, which: fn(&Deadlines) -> Mono) {
        let mut changes = self.deadlines.subscribe();
        loop {
            let deadline = {
                let deadlines = changes.borrow_and_update();
                Some(which(&deadlines)).filter(|deadline| clock::now() < *deadline)
            };
            let Some(deadline) = deadline else { return };
            tokio::select! {
                _ = changes.changed() => {}
                () = clock::sleep_until(deadline) => {}
            }
        }
    }
}
