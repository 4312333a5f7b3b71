//! On a host that lacks something, a node either runs or says what to change, and `doctor` agrees.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use doppel_harness::{Port, Scratch, run_to_end};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::Value;
use tempfile::TempDir;

use crate::rig::{DOPPEL, Doppel, Wire, assert_names, batch, run, scratch_dir, seccomp};

struct Host {
    /// Shell commands that run before doppel.
    limits: &'static str,
    data: PathBuf,
    settings: Vec<String>,
    port: Port,
    _folder: TempDir,
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn messages(findings: &[Value], verdict: &str) -> Vec<String> {
    let chosen = findings.iter().filter(|it| it["verdict"] == verdict);
    Vec::from_iter(chosen.map(|it| it["message"].as_str().unwrap().to_owned()))
}

fn names_in(folder: &Path) -> Option<Vec<PathBuf>> {
    Some(Vec::from_iter(
        folder.read_dir().ok()?.map(|it| it.unwrap().path()),
    ))
}

impl Host {
    fn new(limits: &'static str) -> Self {
        let folder = scratch_dir();
        Self {
            limits,
            data: folder.path().join("data"),
            settings: vec!["shards=2".to_owned()],
            port: Port::reserve().unwrap(),
            _folder: folder,
        }
    }

    fn with(mut self, setting: impl ToString) -> Self {
        self.settings.push(setting.to_string());
        self
    }

    fn at(self, data: impl Into<PathBuf>) -> Self {
        let data = data.into();
        Self { data, ..self }
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new("sh");
        command.args([
            "-ec",
            &format!("{}\nexec \"$@\"", self.limits),
            "sh",
            DOPPEL,
            name,
        ]);
        let own = [
            format!("listeners=PLAINTEXT://{}", self.port.address()),
            format!("log.dirs={}", self.data.display()),
        ];
        for setting in own.iter().chain(&self.settings) {
            command.args(["--override", setting]);
        }
        command.env_remove("RUST_LOG");
        command
    }

    #[track_caller]
    fn doctor(&self, status: i32) -> Vec<Value> {
        let before = names_in(&self.data);
        let findings = run(self.command("doctor").arg("--json"), "")
            .exits(status)
            .json();
        assert_eq!(names_in(&self.data), before);
        findings
    }

    /// Both must give one message, which names `parts`.
    #[track_caller]
    fn refuses(&self, parts: &[&str]) {
        let [problem] = &messages(&self.doctor(1), "problem")[..] else {
            panic!("{:#?}", self.doctor(1));
        };
        let log = run(&mut self.command("serve"), "").refuses(parts).stderr;
        assert_eq!(log.lines().last(), Some(&*format!("error: {problem}")));
    }

    /// Gives all that `doctor` found, and the node's log until it was ready.
    #[track_caller]
    fn runs(&self) -> (Vec<Value>, String) {
        let findings = self.doctor(0);
        let mut node = Running(
            self.command("serve")
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let (mut stderr, mut log) = (BufReader::new(node.0.stderr.take().unwrap()), String::new());
        while !log.contains("ready on") {
            assert_ne!(stderr.read_line(&mut log).unwrap(), 0, "{log}");
        }
        let (mut wire, records) = (
            Wire::connect(&self.port.address()),
            batch::plain(&[[7; 200_000]]),
        );
        wire.create_topic("t", 2);
        for partition in 0..2 {
            wire.append("t", partition, &records);
            assert!(wire.log("t", partition)[0].is(&records));
        }
        (findings, log)
    }
}

/// On a thread of its own, whose children lack root's ways round permissions and limits.
fn unprivileged(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::spawn(|| {
        if rustix::process::geteuid().is_root() {
            for right in [CapabilitySet::DAC_OVERRIDE, CapabilitySet::IPC_LOCK] {
                remove_capability_from_bounding_set(right).unwrap();
            }
        }
        test();
    });
    thread.join().unwrap();
}

#[test]
fn on_a_sound_host_it_finds_no_problem_before_or_after_a_first_start() {
    let host = Host::new("").with("http.listener=127.0.0.1:0");
    let (findings, _) = host.runs();
    let checks = Vec::from_iter(findings.iter().map(|it| it["check"].as_str().unwrap()));
    let all = [
        "settings",
        "CPUs",
        "memory",
        "open files",
        "io_uring",
        "data folder",
        "ports",
    ];
    assert!(all.iter().all(|it| checks.contains(it)), "{findings:#?}");
    let table = run(&mut host.command("doctor"), "").succeeds().stdout;
    assert_names(&table, &["VERDICT", "HTTP on", &host.port.address()]);
}

#[test]
fn blocked_io_uring_is_named_with_its_remedy() {
    unprivileged(|| {
        seccomp::block_io_uring();
        Host::new("").refuses(&["io_uring", "seccomp"]);
    });
}

#[test]
fn little_locked_memory_is_named_unless_it_is_enough() {
    unprivileged(|| {
        Host::new("ulimit -l 0").refuses(&["locked memory", "ulimit -l", "LimitMEMLOCK"]);
        Host::new("ulimit -l 64").refuses(&["locked memory", "ulimit -l", "LimitMEMLOCK"]);
    });
    // With root's right to lock memory, since the kernel counts what all of a user's processes have.
    if rustix::process::geteuid().is_root() {
        Host::new("ulimit -l 512").runs();
    }
}

#[test]
fn few_descriptors_are_named_with_the_number_that_is_enough() {
    Host::new("ulimit -n 12").refuses(&["open files", "need 80", "ulimit -n"]);
    Host::new("ulimit -n 79").refuses(&["open files", "need 80", "LimitNOFILE"]);
    let (findings, _) = Host::new("ulimit -n 80").runs();
    assert_names(
        &messages(&findings, "warning").concat(),
        &["client connections", "ulimit -n"],
    );
}

#[test]
fn on_a_tmpfs_it_runs_and_both_warn() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let (findings, log) = Host::new("").at(memory.path().join("data")).runs();
    let warnings = messages(&findings, "warning");
    let warning = warnings.iter().find(|it| it.contains("tmpfs")).unwrap();
    assert_names(&log, &[warning, "every record is lost", "log.dirs"]);
}

#[test]
fn a_folder_that_cannot_be_written_is_named_whether_it_is_missing_empty_or_set_up() {
    unprivileged(|| {
        let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        let host = Host::new("");
        let (data, parent) = (&host.data, host.data.parent().unwrap());
        let refuses_while_closed = |folder| {
            set_mode(folder, 0o555).unwrap();
            host.refuses(&[data.to_str().unwrap(), "denied", "log.dirs"]);
            set_mode(folder, 0o755).unwrap();
        };
        refuses_while_closed(parent);
        fs::create_dir(data).unwrap();
        refuses_while_closed(data);
        host.runs();
        refuses_while_closed(data);
    });
}

#[test]
#[ignore = "it needs root, for a disk of its own; .ci/full runs it"]
fn a_disk_that_is_full_or_has_become_read_only_is_named() {
    let disk = Scratch::on_memory_disk(256 << 20).unwrap();
    let host = Host::new("").at(disk.path().join("data"));
    let filler = disk.path().join("filler");
    let mut file = fs::File::create(&filler).unwrap();
    for block in [vec![0; 1 << 20], vec![0; 4096]] {
        while file.write_all(&block).is_ok() {}
        file.sync_all().unwrap();
    }
    host.refuses(&["no space left", "room"]);
    drop(file);
    fs::remove_file(filler).unwrap();
    host.runs();
    crate::rig::eventually("the dead node's files are closed", || {
        run_to_end(
            Command::new("mount")
                .args(["-o", "remount,ro"])
                .arg(disk.path()),
        )
    });
    host.refuses(&["read-only file system", "log.dirs"]);
}

#[test]
fn on_one_cpu_it_runs_with_one_shard_and_refuses_any_other_cpu() {
    unprivileged(|| {
        let cpu = doppel_runtime::allowed_cpus().unwrap()[0];
        doppel_runtime::pin_thread(cpu).unwrap();
        let (findings, log) = Host::new("").with("shards=").runs();
        assert_names(
            &messages(&findings, "ok").concat(),
            &["usable: 1; shards: 1"],
        );
        assert_names(&log, &["shards: 1"]);
        assert_names(
            &messages(&Host::new("").runs().0, "warning").concat(),
            &["set shards=1"],
        );
        let elsewhere = Host::new("").with(format!("control.cpu={}", cpu + 1));
        elsewhere.refuses(&["control.cpu", "taskset"]);
    });
}

#[test]
fn bad_settings_taken_ports_and_other_folders_are_named_alike() {
    Host::new("")
        .with("shard.memory.bites=1")
        .refuses(&["shard.memory.bytes"]);
    Host::new("")
        .with("http.listener=http://localhost:1")
        .refuses(&["without http://"]);
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap();
    Host::new("")
        .with(format!("listeners=PLAINTEXT://{taken}"))
        .refuses(&["in use", "`listeners`"]);
    Host::new("")
        .with(format!("http.listener={taken}"))
        .refuses(&["in use", "`http.listener`"]);

    let host = Host::new("");
    host.runs();
    Host::new("")
        .at(&host.data)
        .with("node.id=2")
        .refuses(&["node.id=1"]);
    Host::new("")
        .at(host.data.parent().unwrap())
        .refuses(&["another program's"]);
}

#[test]
fn beside_a_running_node_and_with_too_large_pools_it_only_warns() {
    let node = Doppel::start();
    let host = Host::new("")
        .at(node.data_dir())
        .with("shard.memory.bytes=1099511627776");
    let warnings = messages(&host.doctor(0), "warning").concat();
    assert_names(
        &warnings,
        &["a running node has", "the kernel would kill it"],
    );
    node.create_topic("unharmed", 1);
    let tilde = Host::new("").at("~/data").doctor(0);
    assert_names(&messages(&tilde, "warning").concat(), &["only a shell"]);
}
