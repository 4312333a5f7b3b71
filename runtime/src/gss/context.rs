//! One authentication, from either end.

use std::ptr::null_mut;
use std::sync::Arc;

use super::Credential;
use super::library::{Buffer, Handle, Oid, Owned};

/// Mutual authentication, tokens in order, and integrity.
const FLAGS: u32 = 2 | 8 | 32;

pub struct Context {
    handle: Handle,
    /// Before `credential`, so that it is released first.
    acquired: Option<Owned>,
    credential: Arc<Credential>,
    /// Only an initiator has one.
    target: Option<Owned>,
    peer: Option<String>,
    is_established: bool,
}

// SAFETY: the library ties no context to a thread, and each use takes `&mut self`.
unsafe impl Send for Context {}

impl Context {
    /// `service` is `name@host`.
    pub fn initiator(credential: Arc<Credential>, service: &str) -> Result<Self, String> {
        let mut context = Self::acceptor(credential);
        context.target = Some(
            context
                .credential
                .library
                .name(service, Oid::SERVICE_NAME)?,
        );
        Ok(context)
    }

    pub fn acceptor(credential: Arc<Credential>) -> Self {
        Self {
            handle: null_mut(),
            acquired: None,
            credential,
            target: None,
            peer: None,
            is_established: false,
        }
    }

    pub fn is_established(&self) -> bool {
        self.is_established
    }

    /// The initiator's principal, once an acceptor's context is established.
    pub fn peer(&self) -> Option<&str> {
        self.peer.as_deref()
    }

    /// Takes the other end's token, and gives the next, which may be empty.
    pub fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, String> {
        let library = self.credential.library;
        let credential = match &self.acquired {
            Some(acquired) => acquired.0,
            None => self.acquired.insert(self.credential.acquire()?).0,
        };
        let (input, mut peer, kerberos) = (Buffer::of(token), library.no_name(), Oid::KERBEROS);
        let (handle, target) = (&mut self.handle, &self.target);
        let (output, goes_on) = library.output(|output| {
            // SAFETY: each pointer is valid for the call, or null where the argument is optional.
            library.call(|minor| unsafe {
                match target {
                    Some(target) => (library.gss_init_sec_context)(
                        minor,
                        credential,
                        handle,
                        target.0,
                        &kerberos,
                        FLAGS,
                        0,
                        null_mut(),
                        &input,
                        null_mut(),
                        output,
                        null_mut(),
                        null_mut(),
                    ),
                    None => (library.gss_accept_sec_context)(
                        minor,
                        handle,
                        credential,
                        &input,
                        null_mut(),
                        &mut peer.0,
                        null_mut(),
                        output,
                        null_mut(),
                        null_mut(),
                        null_mut(),
                    ),
                }
            })
        });
        self.is_established = !goes_on?;
        if self.is_established && !peer.0.is_null() {
            let (name, shown) = library.output(|text| {
                // SAFETY: the name is the one that the library has just made.
                library.call(|minor| unsafe {
                    (library.gss_display_name)(minor, peer.0, text, null_mut())
                })
            });
            self.peer = shown.map(|_| String::from_utf8(name).ok())?;
        }
        Ok(output)
    }

    /// Signs a message, without encrypting it.
    pub fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, String> {
        let (library, input) = (self.credential.library, Buffer::of(message));
        let (output, outcome) = library.output(|output| {
            // SAFETY: each pointer is valid for the call or optional, and a null context is an error.
            library.call(|minor| unsafe {
                (library.gss_wrap)(minor, self.handle, 0, 0, &input, null_mut(), output)
            })
        });
        outcome.map(|_| output)
    }

    pub fn unwrap(&mut self, token: &[u8]) -> Result<Vec<u8>, String> {
        let (library, input) = (self.credential.library, Buffer::of(token));
        let (output, outcome) = library.output(|output| {
            // SAFETY: as in `wrap`.
            library.call(|minor| unsafe {
                (library.gss_unwrap)(minor, self.handle, &input, output, null_mut(), null_mut())
            })
        });
        outcome.map(|_| output)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the context is ours, and is not used again.
            unsafe {
                (self.credential.library.gss_delete_sec_context)(
                    &mut 0,
                    &mut self.handle,
                    null_mut(),
                )
            };
        }
    }
}
