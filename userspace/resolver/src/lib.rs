//! DNS without sockets or a clock.
