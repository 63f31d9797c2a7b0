//! The webhook's self-signed certificates, and when each is made, served and dropped.
//!
//! The API server is told to trust every certificate on the ring. A new one joins long before the
//! old one expires and is served only a while later, so a renewal fails no handshake.

use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME: Duration = DAY.saturating_mul(365);
const RENEW_AFTER: Duration = DAY.saturating_mul(240);
/// Time for every API server to learn of a new certificate.
const SERVE_AFTER: Duration = Duration::from_secs(10 * 60);
/// How far an API server's clock may lag ours.
const CLOCK_SKEW: Duration = DAY;

/// Oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keyring(Vec<Identity>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    host: String,
    issued: SystemTime,
    pub certificate: String,
    pub key: String,
}

impl Keyring {
    /// This ring without what has expired or names another host, and with a new certificate if due.
    pub fn renewed(&self, host: &str, now: SystemTime) -> Result<Self, rcgen::Error> {
        let usable = |held: &&Identity| {
            held.host == host && held.issued <= now + CLOCK_SKEW && now < held.issued + LIFETIME
        };
        let mut ring: Vec<_> = self.0.iter().filter(usable).cloned().collect();
        if ring.last().is_none_or(|newest| now >= newest.issued + RENEW_AFTER) {
            ring.push(Identity::issue(host, now)?);
        }
        Ok(Self(ring))
    }

    pub fn serving(&self, now: SystemTime) -> Option<&Identity> {
        self.0.iter().rfind(|held| now >= held.issued + SERVE_AFTER).or(self.0.first())
    }

    pub fn trust_bundle(&self) -> String {
        self.0.iter().map(|held| held.certificate.as_str()).collect()
    }
}

impl Identity {
    fn issue(host: &str, now: SystemTime) -> Result<Self, rcgen::Error> {
        let since_epoch = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let issued = date_time_ymd(1970, 1, 1) + since_epoch;
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.not_before = issued - CLOCK_SKEW;
        params.not_after = issued + LIFETIME;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { host: host.into(), issued: now, certificate, key: key.serialize_pem() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "nodedns-webhook.kube-system.svc";

    fn start() -> SystemTime {
        SystemTime::UNIX_EPOCH + DAY * 20_000
    }

    #[test]
    fn over_three_years_what_is_served_is_valid_and_was_trusted_beforehand() {
        let mut ring = Keyring::default().renewed(HOST, start()).unwrap();
        let mut served = Vec::new();
        for day in 1..3 * 365 {
            let (now, trusted) = (start() + DAY * day, ring.trust_bundle());
            ring = ring.renewed(HOST, now).unwrap();
            let identity = ring.serving(now).unwrap();
            assert!(trusted.contains(&identity.certificate), "day {day}");
            assert!(now + DAY * 100 < identity.issued + LIFETIME, "day {day}");
            assert!(ring.0.len() <= 2, "day {day}");
            served.push(identity.issued);
        }
        served.dedup();
        assert_eq!(served.len(), 5);
    }

    #[test]
    fn a_certificate_that_no_client_would_accept_is_replaced_at_once() {
        let old = Keyring::default().renewed(HOST, start()).unwrap();
        assert!(old.renewed(HOST, start() + DAY).unwrap() == old);
        for (host, now) in
            [("other.svc", start()), (HOST, start() + LIFETIME), (HOST, start() - DAY * 2)]
        {
            let new = old.renewed(host, now).unwrap();
            assert_eq!(new.trust_bundle(), new.serving(now).unwrap().certificate);
            assert_ne!(new.trust_bundle(), old.trust_bundle());
        }
    }
}
