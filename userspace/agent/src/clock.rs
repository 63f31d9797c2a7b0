//! The clock that the kernel programs use too, in nanoseconds.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
pub use nodedns_datapath::now;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::sockets;

pub(crate) fn sleep_until(time: u64) -> tokio::time::Sleep {
    tokio::time::sleep(Duration::from_nanos(time.saturating_sub(now())))
}

/// Wakes its thread once a period. tokio's interval wakes it twice, and waking is most of what an
/// idle daemon does.
pub(crate) struct Ticker(AsyncFd<File>);

impl Ticker {
    pub fn new(period: Duration) -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        timer.set(Expiration::Interval(period.into()), TimerSetTimeFlags::empty())?;
        sockets::register(timer, Interest::READABLE).map(Self)
    }

    pub async fn tick(&self) {
        // Reading a timer fails only while it has not expired.
        let _ = self.0.async_io(Interest::READABLE, |mut timer| timer.read(&mut [0; 8])).await;
    }
}
