//! MIT's Kerberos server on loopback. All its files, and its clients', are in one temporary folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::port::Port;
use crate::process::{Process, run_to_end};
use crate::scratch::Scratch;

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Ends the server when its input closes, so that it never outlives this process.
const TETHERED: &str = "exec 3<&0; (read -r _ <&3; kill $$) & exec krb5kdc -n";

#[derive(Debug)]
pub struct Kdc {
    process: Process,
    /// How many keytabs there are. The lock also keeps two changes of the database apart.
    keytabs: Mutex<usize>,
    port: Port,
    folder: Scratch,
}

/// A principal's keys.
#[derive(Clone, Debug)]
pub struct Keytab {
    /// With its realm.
    pub principal: String,
    pub file: PathBuf,
}

impl Keytab {
    /// The value of `sasl.jaas.config`, for a client or a server.
    pub fn jaas(&self) -> String {
        format!(
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
             keyTab=\"{}\" principal=\"{}\";",
            self.file.display(),
            self.principal
        )
    }
}

impl Kdc {
    pub const REALM: &str = "DOPPEL.TEST";

    pub fn start() -> Result<Self> {
        let folder = Scratch::new_in(&std::env::temp_dir())?;
        let mut kdc = Self {
            process: Process::new("the KDC".to_owned(), folder.path())?,
            keytabs: Mutex::new(0),
            port: Port::reserve()?,
            folder,
        };
        fs::write(kdc.config(), kdc.client_settings())?;
        fs::write(kdc.folder.path().join("kdc.conf"), kdc.server_settings())?;
        let password = format!("{:016x}", fastrand::u64(..));
        let mut create = kdc.command("kdb5_util");
        run_to_end(create.args(["create", "-s", "-P", &password]))
            .context("it needs Debian's krb5-kdc and krb5-admin-server, or their like")?;
        let mut server = kdc.command("sh");
        kdc.process.spawn(server.args(["-c", TETHERED]))?;
        (kdc.process).wait_for_line("commencing operation", START_TIMEOUT)?;
        Ok(kdc)
    }

    /// The `krb5.conf` for `KRB5_CONFIG`, or for Java's `java.security.krb5.conf`.
    pub fn config(&self) -> PathBuf {
        self.folder.path().join("krb5.conf")
    }

    /// Adds a principal, such as `alice` or `kafka/localhost`.
    pub fn add(&self, name: &str) -> Result<Keytab> {
        self.administer(name, &["add_principal", "-randkey"])
    }

    /// Gives a principal new keys, which makes its earlier keytabs wrong.
    pub fn change_keys(&self, name: &str) -> Result<Keytab> {
        self.administer(name, &["change_password", "-randkey"])
    }

    fn administer(&self, name: &str, request: &[&str]) -> Result<Keytab> {
        let mut keytabs = self.keytabs.lock().unwrap_or_else(PoisonError::into_inner);
        *keytabs += 1;
        let principal = format!("{name}@{}", Self::REALM);
        let file = self.folder.path().join(format!("{keytabs}.keytab"));
        run_to_end(self.command("kadmin.local").args(request).arg(&principal))?;
        let mut export = self.command("kadmin.local");
        export.args(["ktadd", "-k"]).arg(&file);
        run_to_end(export.args(["-norandkey", &principal]))?;
        Ok(Keytab { principal, file })
    }

    fn command(&self, program: &str) -> Command {
        let mut path = std::env::var_os("PATH").unwrap_or_default();
        path.push(":/usr/sbin");
        let mut command = Command::new(program);
        command.env("PATH", path).env("KRB5_CONFIG", self.config());
        command.env("KRB5_KDC_PROFILE", self.folder.path().join("kdc.conf"));
        command
    }

    /// Nothing is looked up in DNS, and none of the host's tickets or keys is used.
    fn client_settings(&self) -> String {
        let (realm, address) = (Self::REALM, self.port.address());
        let folder = self.folder.path().display();
        format!(
            r#"[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_uri_lookup = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
default_ccache_name = FILE:{folder}/tickets
default_client_keytab_name = FILE:{folder}/absent
default_keytab_name = FILE:{folder}/absent
default_rcache_name = file2:{folder}/replays
[realms]
{realm} = {{
  kdc = {address}
}}
[domain_realm]
localhost = {realm}
"#
        )
    }

    fn server_settings(&self) -> String {
        let (realm, address) = (Self::REALM, self.port.address());
        let folder = self.folder.path().display();
        format!(
            "[kdcdefaults]
kdc_listen = {address}
kdc_tcp_listen = {address}
[realms]
{realm} = {{
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
  acl_file = {folder}/acl
}}
[logging]
default = STDERR
"
        )
    }
}
