//! The clock that the kernel programs use too, in nanoseconds.

use std::time::Duration;

pub use nodedns_datapath::now;

pub(crate) fn sleep_until(time: u64) -> tokio::time::Sleep {
    tokio::time::sleep(Duration::from_nanos(time.saturating_sub(now())))
}
