//! Where a principal's keys and tickets are. A keytab that comes as bytes never reaches a disk.

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};

use rustix::fs::{MemfdFlags, memfd_create};

use super::library::{Library, Oid, OidSet, Owned, Store};

const INITIATE: c_int = 1;
const ACCEPT: c_int = 2;

pub struct Credential {
    pub(super) library: &'static Library,
    principal: Owned,
    usage: c_int,
    store: Vec<(&'static CStr, CString)>,
    /// The store names it by its descriptor.
    _keytab: Option<File>,
    /// A cache in memory, which ends with this.
    own_cache: Option<CString>,
}

fn c_text(text: &str) -> Result<CString, String> {
    CString::new(text).map_err(|_| "a Kerberos setting has a zero byte".to_owned())
}

fn in_memory(keytab: &[u8]) -> Result<(File, CString), String> {
    let write = || -> std::io::Result<File> {
        let mut file = File::from(memfd_create("keytab", MemfdFlags::CLOEXEC)?);
        file.write_all(keytab).map(|()| file)
    };
    let file = write().map_err(|error| format!("cannot keep the keytab in memory: {error}"))?;
    let name = c_text(&format!("FILE:/proc/self/fd/{}", file.as_raw_fd()))?;
    Ok((file, name))
}

impl Credential {
    /// A client that gets and renews its tickets by itself. Without a principal it is the keytab's first.
    pub fn from_keytab(principal: Option<&str>, keytab: &[u8]) -> Result<Self, String> {
        let (file, name) = in_memory(keytab)?;
        let cache = c_text(&format!("MEMORY:{}", uuid::Uuid::new_v4()))?;
        let store = vec![(c"client_keytab", name), (c"ccache", cache.clone())];
        let mut credential = Self::new(principal, INITIATE, store, Some(file))?;
        credential.own_cache = Some(cache);
        Ok(credential)
    }

    /// A client with the tickets of `kinit`.
    pub fn from_cache(principal: Option<&str>, cache: Option<&str>) -> Result<Self, String> {
        let store = cache.map(c_text).transpose()?.map(|it| (c"ccache", it));
        Self::new(principal, INITIATE, store.into_iter().collect(), None)
    }

    /// It fails unless the keytab has the principal's key.
    pub fn for_service(principal: &str, keytab: &[u8]) -> Result<Self, String> {
        let (file, name) = in_memory(keytab)?;
        // A replayed ticket is of no use in SASL, whose last token needs the session's key.
        let store = vec![(c"keytab", name), (c"rcache", c"none:".to_owned())];
        let credential = Self::new(Some(principal), ACCEPT, store, Some(file))?;
        credential.acquire().map(|_| credential)
    }

    fn new(
        principal: Option<&str>,
        usage: c_int,
        store: Vec<(&'static CStr, CString)>,
        keytab: Option<File>,
    ) -> Result<Self, String> {
        let library = Library::get()?;
        let principal = principal
            .map(|it| library.name(it, Oid::PRINCIPAL_NAME))
            .transpose()?;
        Ok(Self {
            library,
            principal: principal.unwrap_or_else(|| library.no_name()),
            usage,
            store,
            _keytab: keytab,
            own_cache: None,
        })
    }

    /// For one context. A client's tickets are renewed here.
    pub(super) fn acquire(&self) -> Result<Owned, String> {
        let library = self.library;
        let pairs = Vec::from_iter(
            self.store
                .iter()
                .map(|(key, value)| [key.as_ptr(), value.as_ptr()]),
        );
        let store = Store {
            count: pairs.len() as u32,
            elements: pairs.as_ptr(),
        };
        let store = if pairs.is_empty() {
            null()
        } else {
            &raw const store
        };
        let kerberos = Oid::KERBEROS;
        let mechanisms = OidSet {
            count: 1,
            elements: &kerberos,
        };
        let mut acquired = Owned(null_mut(), library.gss_release_cred);
        // SAFETY: each pointer is valid for the call, or null where the argument is optional.
        library.call(|minor| unsafe {
            (library.gss_acquire_cred_from)(
                minor,
                self.principal.0,
                u32::MAX,
                &mechanisms,
                self.usage,
                store,
                &mut acquired.0,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(acquired)
    }
}

impl Drop for Credential {
    fn drop(&mut self) {
        let (library, Some(name)) = (self.library, &self.own_cache) else {
            return;
        };
        // SAFETY: the cache is destroyed only if it was opened, and every context that used it held `self`.
        library.with_kerberos(|context| unsafe {
            let mut cache = null_mut();
            ((library.krb5_cc_resolve)(context, name.as_ptr(), &mut cache) == 0)
                .then(|| (library.krb5_cc_destroy)(context, cache))
        });
    }
}

/// That of krb5.conf.
pub fn default_realm() -> Option<String> {
    let library = Library::get().ok()?;
    // SAFETY: on success the realm is a C string of the library's, which is freed after it is copied.
    library.with_kerberos(|context| unsafe {
        let mut realm = null_mut();
        ((library.krb5_get_default_realm)(context, &mut realm) == 0).then_some(())?;
        let text = CStr::from_ptr(realm).to_string_lossy().into_owned();
        (library.krb5_free_default_realm)(context, realm);
        Some(text)
    })
}
