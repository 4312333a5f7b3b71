//! The library's functions (RFC 2744, and MIT's additions), and the memory that they hand out.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

const FILE: &str = "libgssapi_krb5.so.2";

pub(super) type Handle = *mut c_void;
/// Where a function puts its mechanism's own status.
type Minor = *mut u32;

#[repr(C)]
pub(super) struct Buffer {
    length: usize,
    value: *const u8,
}

#[repr(C)]
pub(super) struct Oid {
    length: u32,
    elements: *const u8,
}

#[repr(C)]
pub(super) struct OidSet {
    pub count: usize,
    pub elements: *const Oid,
}

#[repr(C)]
pub(super) struct Store {
    pub count: u32,
    /// Keys and values.
    pub elements: *const [*const c_char; 2],
}

impl Oid {
    pub(super) const KERBEROS: Self = Self::of(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
    pub(super) const PRINCIPAL_NAME: Self = Self::of(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");
    pub(super) const SERVICE_NAME: Self = Self::of(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04");

    const fn of(der: &'static [u8]) -> Self {
        Self {
            length: der.len() as u32,
            elements: der.as_ptr(),
        }
    }
}

impl Buffer {
    /// For input. It must not outlive `bytes`.
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self {
            length: bytes.len(),
            value: bytes.as_ptr(),
        }
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        impl Library {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the library's initialisers need nothing of us. Each type is that of the function's
                // declaration in this major version, and `_loaded` keeps the code in memory.
                unsafe {
                    let loaded = libloading::Library::new(FILE)?;
                    Ok(Self { $($name: *loaded.get(stringify!($name))?,)* _loaded: loaded })
                }
            }
        }
    };
}

functions! {
    gss_import_name(Minor, *const Buffer, *const Oid, *mut Handle) -> u32;
    gss_display_name(Minor, Handle, *mut Buffer, *mut Handle) -> u32;
    gss_release_name(Minor, *mut Handle) -> u32;
    gss_acquire_cred_from(Minor, Handle, u32, *const OidSet, c_int, *const Store, *mut Handle, *mut Handle, *mut u32) -> u32;
    gss_release_cred(Minor, *mut Handle) -> u32;
    gss_init_sec_context(Minor, Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer, *mut Handle, *mut Buffer, *mut u32, *mut u32) -> u32;
    gss_accept_sec_context(Minor, *mut Handle, Handle, *const Buffer, Handle, *mut Handle, *mut Handle, *mut Buffer, *mut u32, *mut u32, *mut Handle) -> u32;
    gss_delete_sec_context(Minor, *mut Handle, *mut Buffer) -> u32;
    gss_wrap(Minor, Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer) -> u32;
    gss_unwrap(Minor, Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32) -> u32;
    gss_release_buffer(Minor, *mut Buffer) -> u32;
    gss_display_status(Minor, u32, c_int, *const Oid, *mut u32, *mut Buffer) -> u32;
    krb5_init_context(*mut Handle) -> i32;
    krb5_free_context(Handle);
    krb5_cc_resolve(Handle, *const c_char, *mut Handle) -> i32;
    krb5_cc_destroy(Handle, Handle) -> i32;
    krb5_get_default_realm(Handle, *mut *mut c_char) -> i32;
    krb5_free_default_realm(Handle, *mut c_char);
}

/// A name or a credential, with the function that releases it.
pub(super) struct Owned(
    pub Handle,
    pub unsafe extern "C" fn(Minor, *mut Handle) -> u32,
);

// SAFETY: the library ties no object to a thread. A name is never changed, and a credential has its own lock.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is null, which is allowed, or ours and of the function's kind.
        unsafe { self.1(&mut 0, &mut self.0) };
    }
}

impl Library {
    pub(super) fn get() -> Result<&'static Self, String> {
        static LOADED: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(Library::load);
        LOADED.as_ref().map_err(|error| {
            format!("GSSAPI needs {FILE}, which cannot be loaded ({error}); install libgssapi-krb5-2 or krb5-libs")
        })
    }

    /// Makes a call, and says whether it wants another token.
    pub(super) fn call(&self, call: impl FnOnce(Minor) -> u32) -> Result<bool, String> {
        const CONTINUE_NEEDED: u32 = 1;
        let mut minor = 0;
        let (code, kind) = match call(&mut minor) {
            major @ (0 | CONTINUE_NEEDED) => return Ok(major == CONTINUE_NEEDED),
            major if minor == 0 => (major, 1),
            _ => (minor, 2),
        };
        // SAFETY: each pointer is valid for the call, and a null mechanism means the default.
        let (text, _) = self.output(|text| unsafe {
            (self.gss_display_status)(&mut 0, code, kind, null(), &mut 0, text)
        });
        Err(String::from_utf8_lossy(&text).replace(char::is_control, " "))
    }

    /// Copies and releases what `call` has the library put into a buffer.
    pub(super) fn output<R>(&self, call: impl FnOnce(*mut Buffer) -> R) -> (Vec<u8>, R) {
        let mut buffer = Buffer {
            length: 0,
            value: null(),
        };
        let result = call(&mut buffer);
        if buffer.value.is_null() {
            return (Vec::new(), result);
        }
        // SAFETY: the library has filled the buffer with memory of its own, which is released once.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.value, buffer.length).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            (bytes, result)
        }
    }

    pub(super) fn no_name(&self) -> Owned {
        Owned(null_mut(), self.gss_release_name)
    }

    pub(super) fn name(&self, text: &str, kind: Oid) -> Result<Owned, String> {
        let (mut name, text) = (self.no_name(), Buffer::of(text.as_bytes()));
        // SAFETY: each pointer is valid for the call, which copies what it keeps.
        self.call(|minor| unsafe { (self.gss_import_name)(minor, &text, &kind, &mut name.0) })?;
        Ok(name)
    }

    /// Runs `work` with a context of the Kerberos library below GSSAPI.
    pub(super) fn with_kerberos<R>(&self, work: impl FnOnce(Handle) -> Option<R>) -> Option<R> {
        let mut context = null_mut();
        // SAFETY: the context is used only if it was made, and is freed after its last use.
        unsafe {
            ((self.krb5_init_context)(&mut context) == 0).then_some(())?;
            let result = work(context);
            (self.krb5_free_context)(context);
            result
        }
    }
}
