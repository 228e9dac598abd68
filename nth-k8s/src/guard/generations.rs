//! The serving certificates that the replicas share, and the rule by which they are renewed.
//!
//! A certificate is made halfway through its predecessor's life. It is trusted at once, and served
//! only when every API server has had time to learn of it. So no renewal fails a request.

use jiff::{SignedDuration, Timestamp};
use nth_core::BoxError;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// An API server's clock may be behind ours.
const BACKDATED: Duration = Duration::from_hours(1);

/// It has no `Debug`, so that its secrets reach no log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Generation {
    pub host: String,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// PEM, and its own issuer.
    pub certificate: String,
    /// PEM.
    pub key: String,
    /// The last part of the webhook's path, by which we know the API server.
    pub token: String,
}

/// Oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Generations {
    version: u32,
    pub generations: Vec<Generation>,
}

impl Generation {
    fn issue(host: &str, lifetime: Duration, now: Timestamp) -> Result<Self, BoxError> {
        let expires = now.checked_add(lifetime)?;
        let time = |at: Timestamp| date_time_ymd(1970, 1, 1) + at.as_duration().unsigned_abs();
        let mut params = CertificateParams::new([host.to_owned()])?;
        (params.not_before, params.not_after) = (time(now) - BACKDATED, time(expires));
        params
            .distinguished_name
            .push(DnType::CommonName, "nth-eviction-guard");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (key, mut token) = (KeyPair::generate()?, [0; 24]);
        let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
        random.fill(&mut token).map_err(rustls::Error::from)?;
        Ok(Self {
            host: host.to_owned(),
            created: now,
            expires,
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            token: hex::encode(token),
        })
    }

    fn lifetime(&self) -> SignedDuration {
        self.expires.duration_since(self.created)
    }

    fn age(&self, now: Timestamp) -> SignedDuration {
        now.duration_since(self.created)
    }
}

impl Generations {
    /// Drops those that are of no use, and adds one if that is due.
    pub fn renew(
        &mut self,
        host: &str,
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<(), BoxError> {
        self.version = 1;
        self.generations
            .retain(|it| it.host == host && now < it.expires);
        if (self.generations.last()).is_none_or(|newest| newest.age(now) >= newest.lifetime() / 2) {
            self.generations
                .push(Generation::issue(host, lifetime, now)?);
        }
        Ok(())
    }

    /// The one to serve.
    pub fn current(&self, now: Timestamp) -> Option<&Generation> {
        let mut newest_first = self.generations.iter().rev();
        (newest_first.find(|it| it.age(now) >= it.lifetime() / 4)).or(self.generations.first())
    }

    /// What the API server must trust, as PEM.
    pub fn bundle(&self) -> String {
        self.generations.iter().map(|it| &*it.certificate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(100);

    #[test]
    fn what_is_served_was_trusted_well_before_and_is_trusted_well_after() {
        let (mut all, mut history) = (Generations::default(), Vec::new());
        for second in 0..400 {
            let now = Timestamp::from_second(1_800_000_000 + second).unwrap();
            all.renew("guard.test", LIFETIME, now).unwrap();
            assert!(all.generations.len() <= 2);
            history.push((all.current(now).unwrap().certificate.clone(), all.bundle()));
        }
        for window in history.windows(41) {
            assert!(
                window
                    .iter()
                    .all(|(_, bundle)| bundle.contains(&window[20].0))
            );
        }
        history.dedup_by(|a, b| a.0 == b.0);
        assert_eq!(history.len(), 8);
    }

    #[test]
    fn a_new_host_gets_a_certificate_at_once() {
        let (mut all, now) = (Generations::default(), Timestamp::now());
        for host in ["a.test", "b.test"] {
            all.renew(host, LIFETIME, now).unwrap();
            assert_eq!(all.current(now).unwrap().host, host);
        }
    }
}
