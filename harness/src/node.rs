//! A `doppel serve` process. It needs only the binary, so the demo can use it at run time.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use crate::Port;
use crate::process::Process;
use crate::security::{BoundListener, Listener, listener_settings};

/// Generous, since a start includes recovery and the host may be busy.
const TIMEOUT: Duration = Duration::from_secs(120);

/// How to start a [`Node`].
#[derive(Clone, Debug)]
pub struct NodeBuilder {
    binary: PathBuf,
    data_dir: PathBuf,
    overrides: Vec<(String, String)>,
    file: Option<PathBuf>,
    /// The first is at [`Node::address`].
    listeners: Vec<Listener>,
    peer_listener: Option<String>,
    has_http: bool,
    open_files: Option<u64>,
    environment: Vec<(String, String)>,
}

impl NodeBuilder {
    /// Adds `--override KEY=VALUE`. The listeners and the data folder are the harness's to set.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.put(key, value.to_string());
        self
    }

    /// Gives the node a settings file, which the overrides go before.
    pub fn file(mut self, file: impl Into<PathBuf>) -> Self {
        self.file = Some(file.into());
        self
    }

    /// Adds a listener on a port of its own.
    pub fn listener(mut self, listener: Listener) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Puts this listener in the place of the plain one, at [`Node::address`].
    pub fn first_listener(mut self, listener: Listener) -> Self {
        self.listeners[0] = listener;
        self
    }

    /// Sets an environment variable. A `RUST_LOG` must let the ready line through.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.push((name.to_owned(), value.to_string()));
        self
    }

    /// Has the node bind this address, and not its entry in the voters.
    pub fn peer_listener(mut self, address: String) -> Self {
        self.peer_listener = Some(address);
        self
    }

    /// Turns the HTTP listener on, at [`Node::http_address`].
    pub fn http(mut self) -> Self {
        self.has_http = true;
        self
    }

    /// Sets the soft and the hard limit on open files.
    pub fn open_files(mut self, limit: u64) -> Self {
        self.open_files = Some(limit);
        self
    }

    /// Starts the node on a free loopback port and waits until it is ready.
    pub fn start(self) -> Result<Node> {
        let mut node = self.launch()?;
        node.wait_until_ready()?;
        Ok(node)
    }

    /// Like [`Self::start`], but does not wait. A cluster's node is not ready without the others.
    pub fn launch(mut self) -> Result<Node> {
        let http_port = self.has_http.then(Port::reserve).transpose()?;
        if let Some(port) = &http_port {
            self.put("http.listener", port.address());
        }
        let listeners = self.listeners.iter().map(|it| it.bind(Ipv4Addr::LOCALHOST));
        let listeners = listeners.collect::<Result<Vec<_>>>()?;
        let address = listeners[0].address();
        let mut node = Node {
            process: Process::new(format!("doppel on {address}"), &std::env::temp_dir())?,
            options: self,
            address,
            listeners,
            http_port,
        };
        node.launch()?;
        Ok(node)
    }

    fn put(&mut self, key: &str, value: String) {
        self.overrides.retain(|(known, _)| known != key);
        self.overrides.push((key.to_owned(), value));
    }

    fn command(&self, listeners: &[BoundListener]) -> Command {
        let mut command = match self.open_files {
            None => Command::new(&self.binary),
            Some(limit) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", r#"ulimit -n "$0" && exec "$@""#, &limit.to_string()]);
                shell.arg(&self.binary);
                shell
            }
        };
        let mut log_dirs = std::ffi::OsString::from("log.dirs=");
        log_dirs.push(&self.data_dir);
        command.arg("serve").args(&self.file);
        command.arg("--override").arg(log_dirs);
        let mut settings = listener_settings(listeners, self.peer_listener.as_deref());
        settings.retain(|key, _| self.overrides.iter().all(|(other, _)| other != key));
        for (key, value) in settings.into_iter().chain(self.overrides.iter().cloned()) {
            command.args(["--override", &format!("{key}={value}")]);
        }
        // The caller's filter could hide the ready line.
        command.env_remove("RUST_LOG");
        // Under systemd, the service is the caller.
        command.env_remove("NOTIFY_SOCKET");
        let kerberos = self.listeners.iter().flat_map(|it| &it.kerberos_config);
        command.envs(kerberos.map(|file| ("KRB5_CONFIG", file)));
        command.envs(self.environment.iter().cloned());
        command
    }
}

/// A running node. Dropping it kills the process and removes its log, but not its data folder.
#[derive(Debug)]
pub struct Node {
    process: Process,
    options: NodeBuilder,
    address: String,
    listeners: Vec<BoundListener>,
    http_port: Option<Port>,
}

impl Node {
    pub fn builder(binary: impl Into<PathBuf>, data_dir: impl Into<PathBuf>) -> NodeBuilder {
        NodeBuilder {
            binary: binary.into(),
            data_dir: data_dir.into(),
            overrides: Vec::new(),
            file: None,
            listeners: vec![Listener::plaintext()],
            peer_listener: None,
            has_http: false,
            open_files: None,
            environment: Vec::new(),
        }
    }

    /// `127.0.0.1:PORT`, the same after each restart.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// `127.0.0.1:PORT`, if it was started with [`NodeBuilder::http`].
    pub fn http_address(&self) -> Option<String> {
        self.http_port.as_ref().map(Port::address)
    }

    /// What the listener of that name advertises.
    pub fn address_of(&self, listener: &str) -> String {
        BoundListener::named(&self.listeners, listener).advertised()
    }

    pub fn data_dir(&self) -> &Path {
        &self.options.data_dir
    }

    /// The ID of the latest process.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// What the node has logged, over all its runs.
    pub fn log(&self) -> Result<String> {
        self.process.log()
    }

    /// Fails, with the end of the log, unless the process is alive.
    pub fn check_running(&mut self) -> Result<()> {
        self.process.check_running()
    }

    /// Changes a setting from the next restart on.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.options.put(key, value.to_string());
    }

    /// Sets an environment variable from the next restart on.
    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        let environment = &mut self.options.environment;
        environment.push((name.to_owned(), value.to_string()));
    }

    /// Sends SIGKILL and waits for the end. Fails if the node is not running, as after a crash.
    pub fn kill(&mut self) -> Result<()> {
        self.process.check_running()?;
        self.process.kill()
    }

    /// Sends SIGSTOP, so that the node is silent though its sockets stay open.
    pub fn freeze(&mut self) -> Result<()> {
        self.process.signal(Signal::STOP)
    }

    pub fn thaw(&mut self) -> Result<()> {
        self.process.signal(Signal::CONT)
    }

    /// Sends SIGTERM and checks that the node exits with status 0.
    pub fn terminate(&mut self) -> Result<()> {
        self.shut_down(Signal::TERM)
    }

    /// Sends SIGINT and checks that the node exits with status 0.
    pub fn interrupt(&mut self) -> Result<()> {
        self.shut_down(Signal::INT)
    }

    /// Starts the node again on its port and folder, and waits until it is ready. A node that is
    /// still running is killed first.
    pub fn restart(&mut self) -> Result<()> {
        self.launch()?;
        self.wait_until_ready()
    }

    pub fn wait_until_ready(&mut self) -> Result<()> {
        let ready = format!("ready on {}", self.address);
        self.process.wait_for_line(&ready, TIMEOUT)
    }

    /// Like [`Node::restart`], but does not wait, so that a test can interrupt the start-up.
    pub fn launch(&mut self) -> Result<()> {
        self.process
            .spawn(&mut self.options.command(&self.listeners))
    }

    fn shut_down(&mut self, signal: Signal) -> Result<()> {
        let status = self.process.stop_with(signal, TIMEOUT)?;
        if status.success() {
            return Ok(());
        }
        Err(self.process.failure(&format!("shut down with {status}")))
    }
}
