//! Accepts Kerberos logins with MIT's GSSAPI library, which does all the cryptography.
//!
//! It has `unsafe` code because the bindings on crates.io link the library at build time, so
//! everyone would need its headers to build Paddock and the library to run it. Here it is loaded
//! when a config first asks for Kerberos.
//!
//! Invariants:
//! - Each handle and buffer from the library has one owner, which releases it when dropped.
//! - No type is `Send`, so a handle stays on the thread that made it.
//! - Any call may wait for a file, such as the keytab or the replay cache.

mod ffi;

use ffi::{Buffer, Functions, Handle, KeyValue, Oid, Set, Status};
use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "Kerberos needs MIT's GSSAPI library, libgssapi_krb5.so.2, which cannot be loaded; install \
         the package libgssapi-krb5-2 (Debian, Ubuntu) or krb5-libs (Red Hat, Fedora)"
    )]
    NoLibrary(#[from] libloading::Error),
    /// The library's own words.
    #[error("{0}")]
    Failed(String),
}

/// A service's keys.
pub struct Credential {
    gss: &'static Functions,
    handle: Handle,
}

impl Credential {
    /// Finds the keys of `principal`, or of every principal if it is `None`. `store` has MIT's
    /// credential store options, such as `keytab` and `rcache`.
    pub fn acquire(principal: Option<&str>, store: &[(&CStr, &CStr)]) -> Result<Self, Error> {
        let gss = ffi::functions()?;
        let mut name = Name { gss, handle: null_mut() };
        if let Some(principal) = principal {
            let text = Buffer::of(principal.as_bytes());
            let kind = Oid::of(ffi::KERBEROS_PRINCIPAL_NAME);
            // SAFETY: the inputs outlive the call, and `name` owns the output.
            call(gss, |minor| unsafe {
                (gss.gss_import_name)(minor, &text, &kind, &mut name.handle)
            })?;
        }
        let mechanism = Oid::of(ffi::KERBEROS_MECHANISM);
        let mechanisms = Set { count: 1, elements: &raw const mechanism };
        let options: Vec<_> = (store.iter())
            .map(|(key, value)| KeyValue { key: key.as_ptr(), value: value.as_ptr() })
            .collect();
        let store = Set { count: options.len() as u32, elements: options.as_ptr() };
        let mut credential = Self { gss, handle: null_mut() };
        // SAFETY: the inputs outlive the call, `credential` owns the output, and the outputs that
        // are null are optional.
        call(gss, |minor| unsafe {
            (gss.gss_acquire_cred_from)(
                minor,
                name.handle,
                ffi::INDEFINITE,
                &mechanisms,
                ffi::USAGE_ACCEPT,
                if options.is_empty() { null() } else { &raw const store },
                &mut credential.handle,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(credential)
    }

    /// Verifies a client's first token. Kerberos needs no second one.
    pub fn accept(&self, token: &[u8]) -> Result<Accepted, Error> {
        let gss = self.gss;
        let mut context = Context { gss, handle: null_mut() };
        let mut client = Name { gss, handle: null_mut() };
        let mut reply = Output::new(gss);
        // SAFETY: the inputs outlive the call, each output has an owner, and the arguments that are
        // null are optional.
        call(gss, |minor| unsafe {
            (gss.gss_accept_sec_context)(
                minor,
                &mut context.handle,
                self.handle,
                &Buffer::of(token),
                null_mut(),
                &mut client.handle,
                null_mut(),
                &mut reply.buffer,
                null_mut(),
                null_mut(),
                null_mut(),
            )
        })?;
        let mut text = Output::new(gss);
        // SAFETY: a complete context has set `client`, and `text` owns the output.
        call(gss, |minor| unsafe {
            (gss.gss_display_name)(minor, client.handle, &mut text.buffer, null_mut())
        })?;
        let client = String::from_utf8(text.to_vec())
            .map_err(|_| Error::Failed("the client's principal is not UTF-8".into()))?;
        Ok(Accepted { context, client, reply: reply.to_vec() })
    }
}

pub struct Accepted {
    pub context: Context,
    /// The client's principal, such as `hbase/node1@EXAMPLE.COM`.
    pub client: String,
    /// The server's proof. It is empty unless the client asked for mutual authentication.
    pub reply: Vec<u8>,
}

/// The keys that the server shares with one client.
pub struct Context {
    gss: &'static Functions,
    handle: Handle,
}

impl Context {
    /// Signs `message`, without encrypting it.
    pub fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let input = Buffer::of(message);
        let mut output = Output::new(self.gss);
        // SAFETY: the context is complete, the input outlives the call, and `output` owns the result.
        call(self.gss, |minor| unsafe {
            (self.gss.gss_wrap)(minor, self.handle, 0, 0, &input, null_mut(), &mut output.buffer)
        })?;
        Ok(output.to_vec())
    }

    /// Verifies `token`, and returns the message in it.
    pub fn unwrap(&mut self, token: &[u8]) -> Result<Vec<u8>, Error> {
        let input = Buffer::of(token);
        let mut output = Output::new(self.gss);
        let unwrap = self.gss.gss_unwrap;
        // SAFETY: as in `wrap`.
        call(self.gss, |minor| unsafe {
            unwrap(minor, self.handle, &input, &mut output.buffer, null_mut(), null_mut())
        })?;
        Ok(output.to_vec())
    }
}

struct Name {
    gss: &'static Functions,
    handle: Handle,
}

/// A buffer that the library fills.
struct Output {
    gss: &'static Functions,
    buffer: Buffer,
}

impl Output {
    fn new(gss: &'static Functions) -> Self {
        Self { gss, buffer: Buffer { length: 0, value: null() } }
    }

    fn to_vec(&self) -> Vec<u8> {
        if self.buffer.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has allocated `length` bytes there, and they live until `drop`.
        unsafe { std::slice::from_raw_parts(self.buffer.value, self.buffer.length) }.to_vec()
    }
}

/// Runs one function of the library, and turns any status but "complete" into an error.
fn call(
    gss: &'static Functions,
    function: impl FnOnce(*mut Status) -> Status,
) -> Result<(), Error> {
    let mut minor = 0;
    let major = function(&mut minor);
    let reason = match major {
        ffi::COMPLETE => return Ok(()),
        ffi::CONTINUE_NEEDED => "the token is not a complete Kerberos login".into(),
        // The minor status is Kerberos's own, and says more.
        _ => (Some(minor).filter(|&minor| minor != 0))
            .and_then(|minor| describe(gss, minor, ffi::MINOR_CODE))
            .or_else(|| describe(gss, major, ffi::MAJOR_CODE))
            .unwrap_or_else(|| format!("GSSAPI status {major:#x}")),
    };
    Err(Error::Failed(reason))
}

fn describe(gss: &'static Functions, status: Status, kind: c_int) -> Option<String> {
    let mut text = Output::new(gss);
    // SAFETY: a null mechanism means the default one, and `text` owns the output.
    unsafe { (gss.gss_display_status)(&mut 0, status, kind, null(), &mut 0, &mut text.buffer) };
    let text = String::from_utf8_lossy(&text.to_vec()).into_owned();
    // A mechanism that had nothing to add still gets a minor status, which reads as errno 0 does.
    Some(text).filter(|text| !text.is_empty() && text != "Success")
}

impl Drop for Credential {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner. A null handle is ignored.
        unsafe { (self.gss.gss_release_cred)(&mut 0, &mut self.handle) };
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner. A null handle gives only an error status.
        unsafe { (self.gss.gss_delete_sec_context)(&mut 0, &mut self.handle, null_mut()) };
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner. A null handle is ignored.
        unsafe { (self.gss.gss_release_name)(&mut 0, &mut self.handle) };
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: this is the buffer's only owner. An empty buffer is ignored.
        unsafe { (self.gss.gss_release_buffer)(&mut 0, &mut self.buffer) };
    }
}
