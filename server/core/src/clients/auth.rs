//! How a connection gains identities: from its address, its certificate, `auth` requests and SASL.
//!
//! Passwords go no further than this module; only identities reach the log. A connection never
//! loses an identity, and new ones are added at the end.

use super::sasl::SaslChallenge;
use crate::limits::{MAX_CREDENTIAL_BYTES, MAX_IDENTITIES};
use crate::store::acl::{Identity, Scheme};
use crate::wire::Op;
use crate::wire::jute::{Malformed, Put, Reader};
use crate::wire::request::Request;
use sha1::{Digest, Sha1};
use std::collections::BTreeMap;
use std::net::IpAddr;
use subtle::ConstantTimeEq;

#[derive(Clone, Default)]
pub struct AuthSettings {
    /// `user:hash`, as in a digest ACL.
    pub super_digest: Option<String>,
    pub sasl_passwords: BTreeMap<String, String>,
    pub sasl_super_users: Vec<String>,
    /// Subjects of certificates.
    pub x509_super_users: Vec<String>,
    /// If not empty, a connection needs an identity of one of these to do anything.
    pub required_schemes: Vec<Scheme>,
}

impl std::fmt::Debug for AuthSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("AuthSettings").finish_non_exhaustive()
    }
}

impl AuthSettings {
    pub(super) fn admits(&self, held: &[Identity]) -> bool {
        self.required_schemes.is_empty()
            || held.iter().any(|identity| self.required_schemes.contains(&identity.scheme))
    }

    fn is_super(&self, identity: &Identity) -> bool {
        match identity.scheme {
            Scheme::Digest => (self.super_digest.as_ref())
                .is_some_and(|digest| digest.as_bytes().ct_eq(identity.id.as_bytes()).into()),
            Scheme::Sasl => self.sasl_super_users.iter().any(|user| **user == *identity.id),
            Scheme::X509 => self.x509_super_users.iter().any(|user| **user == *identity.id),
            _ => false,
        }
    }
}

/// Unguessable bytes, from the one random value that the server is given at start.
pub(super) struct Secrets {
    key: [u8; 32],
    counter: u64,
}

impl Secrets {
    pub(crate) fn new(key: [u8; 32]) -> Self {
        Self { key, counter: 0 }
    }

    pub(crate) fn next(&mut self) -> [u8; 16] {
        self.counter += 1;
        let hash =
            Sha1::new().chain_update(self.key).chain_update(self.counter.to_le_bytes()).finalize();
        std::array::from_fn(|i| hash[i])
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct AuthFailed;

impl From<Malformed> for AuthFailed {
    fn from(_: Malformed) -> Self {
        Self
    }
}

/// Who one connection has proven to be.
pub(super) struct Login {
    identities: Vec<Identity>,
    /// Set between the two requests of a SASL exchange.
    challenge: Option<Box<SaslChallenge>>,
}

impl Login {
    pub(crate) fn new(address: IpAddr) -> Self {
        Self { identities: vec![Identity::ip(address)], challenge: None }
    }

    pub(crate) fn identities(&self) -> &[Identity] {
        &self.identities
    }

    /// Handles an `auth` or `sasl` request, and returns the body of its reply.
    pub(crate) fn authenticate(
        &mut self,
        request: &Request,
        settings: &AuthSettings,
        secrets: &mut Secrets,
    ) -> Result<Vec<u8>, AuthFailed> {
        if request.body.len() > MAX_CREDENTIAL_BYTES {
            return Err(AuthFailed);
        }
        let mut reply = Vec::new();
        if request.op == Op::Sasl {
            reply.put_bytes(self.sasl_step(Reader(request.body), settings, secrets)?.as_bytes());
        } else {
            self.add_auth(Reader(request.body), settings)?;
        }
        Ok(reply)
    }

    fn add_auth(&mut self, mut body: Reader, settings: &AuthSettings) -> Result<(), AuthFailed> {
        let _kind = body.int()?;
        let scheme = Scheme::parse(&body.text()?).ok_or(AuthFailed)?;
        let credential = body.bytes()?;
        let is_held = self.identities.iter().any(|held| held.scheme == scheme);
        match scheme {
            Scheme::Digest => self.add(Identity::digest(credential), settings),
            // These come with the connection, so asking for them changes nothing.
            Scheme::Ip | Scheme::X509 if is_held => Ok(()),
            _ => Err(AuthFailed),
        }
    }

    /// Returns the challenge for a first request, and the server's proof for the second.
    fn sasl_step(
        &mut self,
        mut body: Reader,
        settings: &AuthSettings,
        secrets: &mut Secrets,
    ) -> Result<String, AuthFailed> {
        let token = body.text()?;
        if settings.sasl_passwords.is_empty() {
            return Err(AuthFailed);
        }
        let Some(challenge) = self.challenge.take() else {
            let challenge = Box::new(SaslChallenge::new(secrets.next()));
            return Ok(self.challenge.insert(challenge).text());
        };
        let (user, proof) = challenge.verify(&token, &settings.sasl_passwords).ok_or(AuthFailed)?;
        self.add(Identity::new(Scheme::Sasl, user), settings)?;
        Ok(proof)
    }

    /// Adds an identity that has been proven, and `super` if the settings give it that right.
    pub(crate) fn add(
        &mut self,
        identity: Identity,
        settings: &AuthSettings,
    ) -> Result<(), AuthFailed> {
        if settings.is_super(&identity) {
            self.push(Identity::new(Scheme::Super, ""))?;
        }
        self.push(identity)
    }

    fn push(&mut self, identity: Identity) -> Result<(), AuthFailed> {
        if !self.identities.contains(&identity) {
            if self.identities.len() >= MAX_IDENTITIES {
                return Err(AuthFailed);
            }
            self.identities.push(identity);
        }
        Ok(())
    }
}
