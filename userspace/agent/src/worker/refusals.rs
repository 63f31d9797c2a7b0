//! How many queries a thread refuses over UDP before it ignores the rest.
//!
//! A reply costs us as much as the query cost its sender. Refusing a whole flood would leave the
//! socket's queue to overflow, and the kernel would then drop quiet clients' queries as well.

use std::cell::Cell;

use nodedns_abi::MILLISECOND;

const PERIOD: u64 = 100 * MILLISECOND;
const PER_PERIOD: u32 = 600;

#[derive(Default)]
pub(super) struct Refusals {
    period: Cell<u64>,
    sent: Cell<u32>,
}

impl Refusals {
    pub fn allow(&self, now: u64) -> bool {
        if self.period.replace(now / PERIOD) != now / PERIOD {
            self.sent.set(0);
        }
        self.sent.update(|sent| sent.saturating_add(1));
        self.sent.get() <= PER_PERIOD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_period_has_its_own_allowance() {
        let refusals = Refusals::default();
        let allowed = |now| (0..1000).filter(|_| refusals.allow(now)).count();
        assert_eq!([0, PERIOD - 1, PERIOD].map(allowed), [600, 0, 600]);
    }
}
