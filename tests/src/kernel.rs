//! What the kernel programs on a node have done.

use hickory_proto::op::Message;
use nodedns_abi::Outcome;
use nodedns_datapath::{Maps, PinDir};

use crate::{Client, Namespace, eventually_some};

impl Namespace {
    /// The default pin directory.
    pub fn pins(&self) -> PinDir {
        PinDir::new(self.path("/sys/fs/bpf/nodedns"))
    }

    #[track_caller]
    pub fn maps(&self) -> Maps {
        Maps::open(&self.pins()).expect("opening the pinned maps")
    }

    /// How often `outcome` has come about.
    #[track_caller]
    pub fn outcomes(&self, outcome: Outcome) -> u64 {
        self.maps().counts().expect("reading the counters")[outcome]
    }

    /// The result of `work`, and whether `outcome` came about meanwhile.
    #[track_caller]
    pub fn watching<T>(&self, outcome: Outcome, work: impl FnOnce() -> T) -> (T, bool) {
        let before = self.outcomes(outcome);
        let result = work();
        (result, self.outcomes(outcome) > before)
    }

    /// Asks until the kernel answers, and returns that reply. Nobody else may be asking.
    #[track_caller]
    pub fn kernel_hit(&self, client: &Client, query: &Message) -> Message {
        eventually_some(&format!("a kernel hit for {:?}", query.queries), || {
            let (reply, is_hit) = self.watching(Outcome::Hit, || client.ask(query));
            is_hit.then_some(reply)
        })
    }
}
