//! Lookups through the real C libraries, by way of the program in `tests/probe`.

use std::net::IpAddr;
use std::time::Duration;

use crate::{Namespace, stdout, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libc {
    Glibc,
    Musl,
}

impl Libc {
    pub const BOTH: [Self; 2] = [Self::Glibc, Self::Musl];
}

impl Namespace {
    /// The sorted addresses of both families under this namespace's resolv.conf, or the `EAI_` code.
    pub fn getaddrinfo(&self, libc: Libc, name: &str) -> Result<Vec<IpAddr>, i32> {
        self.timed_getaddrinfo(libc, name, 1).remove(0).1
    }

    /// Calls it `times` times in one process, and gives each call's duration and result.
    pub fn timed_getaddrinfo(
        &self,
        libc: Libc,
        name: &str,
        times: usize,
    ) -> Vec<(Duration, Result<Vec<IpAddr>, i32>)> {
        let probe = match libc {
            Libc::Glibc => "getaddrinfo-glibc",
            Libc::Musl => "getaddrinfo-musl",
        };
        let output = stdout(self.command(tool(probe)).args([name, &times.to_string()]));
        let parse = |line: &str| {
            let mut words = line.split(' ');
            let took = Duration::from_nanos(words.next()?.parse().ok()?);
            let code: i32 = words.next()?.parse().ok()?;
            let mut found: Vec<IpAddr> = words.map(str::parse).collect::<Result<_, _>>().ok()?;
            found.sort();
            Some((took, if code == 0 { Ok(found) } else { Err(code) }))
        };
        output.lines().map(|line| parse(line).expect(line)).collect()
    }
}
