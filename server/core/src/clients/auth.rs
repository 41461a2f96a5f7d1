//! How a connection gains identities: the `auth` request, and SASL DIGEST-MD5 (RFC 2831).
//! Passwords stop here; only identities reach the log.

use super::connection::{CloseReason, Phase};
use super::{Clients, Context};
use crate::ids::ConnectionId;
use crate::limits::{MAX_CREDENTIAL_BYTES, MAX_IDENTITIES};
use crate::store::acl::{Identity, Scheme};
use crate::store::command::Control;
use crate::wire::jute::{Put, Reader};
use crate::wire::request::Request;
use crate::wire::{ErrorCode, Op};
use md5::Md5;
use sha1::{Digest, Sha1};
use std::collections::BTreeMap;
use subtle::ConstantTimeEq;

const REALM: &str = "zk-sasl-md5";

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
    pub fn new(key: [u8; 32]) -> Self {
        Self { key, counter: 0 }
    }

    pub fn next(&mut self) -> [u8; 16] {
        self.counter += 1;
        let hash =
            Sha1::new().chain_update(self.key).chain_update(self.counter.to_le_bytes()).finalize();
        std::array::from_fn(|i| hash[i])
    }
}

pub(super) struct SaslChallenge {
    nonce: String,
}

impl SaslChallenge {
    /// The user and the server's proof, if the response is right.
    fn verify(
        &self,
        response: &str,
        passwords: &BTreeMap<String, String>,
    ) -> Option<(String, String)> {
        let fields = directives(response);
        let field = |name: &str| fields.get(name).map(String::as_str);
        let user = field("username")?;
        let cnonce = field("cnonce")?;
        let uri = field("digest-uri")?;
        let nonce = &self.nonce;
        let realm = field("realm").unwrap_or("");
        let secret = Md5::digest(format!("{user}:{realm}:{}", passwords.get(user)?));
        let authzid = field("authzid").map(|id| format!(":{id}")).unwrap_or_default();
        let key = hex_md5([&secret, format!(":{nonce}:{cnonce}{authzid}").as_bytes()].concat());
        let proof = |method: &str| {
            let target = hex_md5(format!("{method}:{uri}"));
            hex_md5(format!("{key}:{nonce}:00000001:{cnonce}:auth:{target}"))
        };
        let right = proof("AUTHENTICATE").as_bytes().ct_eq(field("response")?.as_bytes());
        bool::from(right).then(|| (user.to_owned(), format!("rspauth={}", proof(""))))
    }
}

fn hex_md5(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Md5::digest(bytes))
}

/// Splits `a=1,b="x,\"y"` into its names and values.
fn directives(text: &str) -> BTreeMap<String, String> {
    let mut items = vec![String::new()];
    let mut quoted = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let last = items.len() - 1;
        match character {
            '"' => quoted = !quoted,
            ',' if !quoted => items.push(String::new()),
            '\\' if quoted => items[last].extend(characters.next()),
            _ => items[last].push(character),
        }
    }
    let pairs = items.iter().filter_map(|item| item.split_once('='));
    pairs.map(|(name, value)| (name.trim().to_owned(), value.to_owned())).collect()
}

impl Clients {
    /// The TLS handshake has proven this subject.
    pub fn handle_certificate(&mut self, id: ConnectionId, subject: String) {
        if let Some(slot) = self.open_slot(id) {
            self.grant(slot, Identity::new(Scheme::X509, subject));
        }
    }

    pub(super) fn authenticate(&mut self, slot: usize, request: &Request, context: Context) {
        let mut reply = Vec::new();
        let body = Reader(request.body);
        let accepted = match request.op {
            _ if request.body.len() > MAX_CREDENTIAL_BYTES => None,
            Op::Sasl => self.sasl(slot, body, &mut reply),
            _ => self.add_auth(slot, body),
        };
        match accepted {
            Some(()) => self.decide(slot, request, Ok(()), &reply, context),
            None => {
                self.reject(slot, request, ErrorCode::AuthFailed, CloseReason::AuthFailed, context)
            }
        }
    }

    fn add_auth(&mut self, slot: usize, mut body: Reader) -> Option<()> {
        let _kind = body.int().ok()?;
        let scheme = body.text().ok()?;
        let credential = body.bytes().ok()?;
        match Scheme::parse(&scheme)? {
            Scheme::Digest => self.grant(slot, Identity::digest(credential)),
            // These come with the connection, so asking for them changes nothing.
            scheme @ (Scheme::Ip | Scheme::X509) => self.connections[slot]
                .identities
                .iter()
                .find(|held| held.scheme == scheme)
                .map(drop),
            _ => None,
        }
    }

    fn sasl(&mut self, slot: usize, mut body: Reader, reply: &mut Vec<u8>) -> Option<()> {
        let token = body.text().ok()?;
        let passwords =
            Some(&self.settings.auth.sasl_passwords).filter(|users| !users.is_empty())?;
        let Some(challenge) = self.connections[slot].sasl.take() else {
            let nonce = hex::encode(self.secrets.next());
            let text =
                format!(r#"realm="{REALM}",nonce="{nonce}",charset=utf-8,algorithm=md5-sess"#);
            reply.put_bytes(text.as_bytes());
            self.connections[slot].sasl = Some(Box::new(SaslChallenge { nonce }));
            return Some(());
        };
        let (user, proof) = challenge.verify(&token, passwords)?;
        reply.put_bytes(proof.as_bytes());
        self.grant(slot, Identity::new(Scheme::Sasl, user))
    }

    fn grant(&mut self, slot: usize, identity: Identity) -> Option<()> {
        let id = self.id_at(slot);
        let above =
            self.settings.auth.is_super(&identity).then(|| Identity::new(Scheme::Super, ""));
        let connection = &mut self.connections[slot];
        for identity in above.into_iter().chain([identity]) {
            if connection.identities.contains(&identity) {
                continue;
            }
            if connection.identities.len() >= MAX_IDENTITIES {
                return None;
            }
            connection.identities.push(identity.clone());
            if connection.phase == Phase::Serving {
                let session = connection.session;
                self.outbox.control(Control::Authenticate { session, connection: id, identity });
            }
        }
        Some(())
    }
}
