//! The task that takes and renews the lock, apart from the work so that blocking cannot starve it.

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tracing::{Instrument, info, warn};

use super::Term;
use super::driver::Driver;
use crate::machine::{Ending, Intent};
use crate::{Mono, StoreError, Ttl, clock};

/// The latest term or permanent error, if there is one.
type Offer = Option<Result<Term, StoreError>>;

/// The work's side of a campaign. Dropping it says that no work is running, and releases the lock.
pub(super) struct Campaign {
    offers: watch::Receiver<Offer>,
    finished: mpsc::UnboundedSender<Term>,
    task: JoinHandle<()>,
}

impl Campaign {
    pub(super) fn start(driver: Driver, ttl: Ttl, span: tracing::Span) -> Self {
        let (offer, offers) = watch::channel(None);
        let (finished, finished_terms) = mpsc::unbounded_channel();
        let campaigner = Campaigner { driver, ttl, offer, term: None, failing: false };
        let task = tokio::spawn(campaigner.run(finished_terms).instrument(span));
        Self { offers, finished, task }
    }

    pub(super) async fn next_term(&mut self) -> Result<Term, StoreError> {
        while self.offers.changed().await.is_ok() {
            if let Some(offer) = self.offers.borrow_and_update().clone() {
                return offer;
            }
        }
        Err(StoreError::Unavailable("the backend panicked, or the runtime is stopping".into()))
    }

    /// Says that the work of `term` is gone.
    pub(super) fn finish(&self, term: Term) {
        // If the task has ended, `next_term` says so.
        let _ = self.finished.send(term);
    }

    /// Releases the lock, and waits until that is done or given up.
    pub(super) async fn close(self) {
        drop(self.finished);
        if let Err(Ok(panic)) = self.task.await.map_err(|error| error.try_into_panic()) {
            std::panic::resume_unwind(panic);
        }
    }
}

struct Campaigner {
    driver: Driver,
    ttl: Ttl,
    offer: watch::Sender<Offer>,
    term: Option<Term>,
    failing: bool,
}

impl Campaigner {
    async fn run(mut self, mut finished: mpsc::UnboundedReceiver<Term>) {
        let mut campaign_at = Mono::ZERO;
        loop {
            if campaign_at <= clock::now() {
                campaign_at = Mono::NEVER;
                self.driver.machine.set_intent(Intent::Campaign);
            }
            tokio::select! {
                biased;
                term = finished.recv() => {
                    let Some(term) = term else { break };
                    // A later term's work may be starting already, so only this term is given up.
                    if self.term.as_ref().is_some_and(|held| held.token() == term.token()) {
                        self.driver.machine.set_intent(Intent::Release);
                        let aside = if term.was_resigned() { 50 } else { 0 };
                        campaign_at = clock::now() + self.ttl.percent(aside);
                    }
                }
                () = self.driver.step(campaign_at) => {}
            }
            self.publish();
        }
        self.release().await;
    }

    async fn release(&mut self) {
        self.driver.machine.set_intent(Intent::Release);
        self.publish();
        let give_up_at = clock::now() + self.ttl.percent(50);
        while self.driver.machine.may_hold() {
            if give_up_at <= clock::now() {
                return warn!("could not release the lock, so a successor waits for it to expire");
            }
            self.driver.step(give_up_at).await;
        }
    }

    /// Brings the term's handle, the offer and the log up to date with the machine.
    fn publish(&mut self) {
        let machine = &self.driver.machine;
        let tenure = machine.tenure(clock::now());

        if let Some(term) = self.term.take_if(|term| tenure.is_none_or(|t| t.token != term.token()))
        {
            let token = term.token();
            let ending = machine.last_ending().filter(|(ended, _)| *ended == token);
            let ending = ending.map_or(&Ending::Expired, |(_, ending)| ending);
            match ending {
                Ending::Superseded { .. } => term.kill(),
                Ending::Expired | Ending::Released => term.end(),
            }
            self.offer.send_replace(None);
            match tenure {
                Some(_) => info!(%token, "stopped leading: the lock was deleted and made anew"),
                None => info!(%token, "stopped leading: {ending}"),
            }
        }
        match (tenure, &self.term, machine.error()) {
            (Some(tenure), Some(term), _) => term.extend(tenure.lease),
            (Some(tenure), None, _) => {
                info!(token = %tenure.token, "leading");
                self.term = Some(Term::new(tenure));
                self.offer.send_replace(self.term.clone().map(Ok));
            }
            (None, _, Some(error)) if !error.is_transient() => {
                self.offer.send_replace(Some(Err(error.clone())));
            }
            (None, ..) => {}
        }

        match (self.failing, machine.error()) {
            (false, Some(error)) => warn!(%error, "a call to the store failed"),
            (true, None) => info!("the store answers again"),
            _ => {}
        }
        self.failing = machine.error().is_some();
    }
}
