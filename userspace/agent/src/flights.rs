//! Lets identical misses share one fetch, whichever threads they came to.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use nodedns_resolver::{Failure, Outcome, Question};
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<Box<Question>, Vec<oneshot::Sender<Outcome>>>>);

impl Flights {
    /// The outcome of the fetch of `question` that is under way, or else of `fetch`.
    pub async fn share<F: Future<Output = Outcome>>(
        &self,
        question: &Question,
        fetch: impl FnOnce() -> F,
    ) -> Outcome {
        if let Some(outcome) = self.join(question) {
            return outcome.await.unwrap_or(Outcome::Failed(Failure::Unreachable));
        }
        let mut flight = Flight { flights: self, question, outcome: None };
        flight.outcome.insert(fetch().await).clone()
    }

    fn join(&self, question: &Question) -> Option<oneshot::Receiver<Outcome>> {
        match self.0.lock().entry(Box::new(question.clone())) {
            Entry::Occupied(mut followers) => {
                let (sender, receiver) = oneshot::channel();
                followers.get_mut().push(sender);
                Some(receiver)
            }
            Entry::Vacant(flight) => {
                flight.insert(Vec::new());
                None
            }
        }
    }
}

/// Releases the followers when dropped, so that none waits on a fetch that was abandoned.
struct Flight<'a> {
    flights: &'a Flights,
    question: &'a Question,
    outcome: Option<Outcome>,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let followers = self.flights.0.lock().remove(self.question);
        let Some((followers, outcome)) = followers.zip(self.outcome.as_ref()) else { return };
        for follower in followers {
            let _ = follower.send(outcome.clone());
        }
    }
}
