//! A relay in front of each port of each node, through which the network can be cut without root.
//!
//! It tells who has opened a connection by looking through the sockets of the processes that it knows.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, Weak};
use std::thread;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Node(usize),
    Clients,
    /// Any process that is not registered.
    Other,
}

/// The (sender, receiver) pairs whose bytes are held.
pub type Cut = Vec<(Party, Party)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mending {
    /// What was held arrives late, as TCP would deliver it.
    Deliver,
    /// What was held is lost, and its connections are closed.
    Reset,
}

/// Which end of a broken connection learns of that. The other's bytes go nowhere, for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Told {
    Caller,
    Callee,
    Neither,
}

#[derive(Default)]
pub struct Switchboard(Arc<Board>);

#[derive(Default)]
struct Board {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pids: BTreeMap<Party, u32>,
    cuts: Vec<Cut>,
    lines: Vec<Weak<Line>>,
    addresses: Vec<String>,
    is_closed: bool,
}

struct Line {
    from: Party,
    to: Party,
    caller: TcpStream,
    callee: OnceLock<TcpStream>,
    is_broken: AtomicBool,
}

impl Switchboard {
    /// Passes connections to `address` on to `target`, which belongs to `to`.
    pub fn relay(&self, to: Party, address: &str, target: &str) -> io::Result<()> {
        let (listener, board, target) = (
            TcpListener::bind(address)?,
            self.0.clone(),
            target.to_owned(),
        );
        board.state().addresses.push(address.to_owned());
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                if board.state().is_closed {
                    break;
                }
                let (board, target) = (board.clone(), target.clone());
                thread::spawn(move || board.connect(caller, to, &target));
            }
        });
        Ok(())
    }

    /// It must be a child of this process. Call this again after each restart.
    pub fn register(&self, party: Party, pid: u32) {
        self.0.state().pids.insert(party, pid);
    }

    pub fn cut(&self, cut: &Cut) {
        self.0.state().cuts.push(cut.clone());
    }

    pub fn mend(&self, cut: &Cut, mending: Mending) {
        let mut state = self.0.state();
        if mending == Mending::Reset {
            let is_hit =
                |it: &Line| cut.contains(&(it.from, it.to)) || cut.contains(&(it.to, it.from));
            (state.lines().filter(|it| is_hit(it))).for_each(|line| line.reset());
        }
        if let Some(at) = state.cuts.iter().position(|it| it == cut) {
            state.cuts.remove(at);
        }
        self.0.changed.notify_all();
    }

    /// Breaks the connections that a party has now. New ones work.
    pub fn leave_half_open(&self, party: Party, told: Told) {
        let state = self.0.state();
        for line in state.lines() {
            let ends = [line.from, line.to];
            if ends.contains(&party) && !ends.contains(&Party::Other) {
                line.break_off(told);
            }
        }
        self.0.changed.notify_all();
    }
}

impl Drop for Switchboard {
    fn drop(&mut self) {
        let addresses = {
            let mut state = self.0.state();
            state.is_closed = true;
            state.lines().for_each(|line| line.reset());
            std::mem::take(&mut state.addresses)
        };
        self.0.changed.notify_all();
        // Wakes each listener, which then ends.
        addresses.iter().for_each(|it| drop(TcpStream::connect(it)));
    }
}

impl State {
    fn lines(&self) -> impl Iterator<Item = Arc<Line>> {
        self.lines.iter().filter_map(Weak::upgrade)
    }
}

impl Line {
    fn break_off(&self, told: Told) {
        self.is_broken.store(true, SeqCst);
        let end = match told {
            Told::Caller => Some(&self.caller),
            Told::Callee => self.callee.get(),
            Told::Neither => None,
        };
        // It fails only if that end has gone already.
        let _ = end.map(|it| it.shutdown(Shutdown::Both));
    }

    fn reset(&self) {
        self.break_off(Told::Caller);
        self.break_off(Told::Callee);
    }
}

impl Board {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the board")
    }

    fn connect(&self, caller: TcpStream, to: Party, target: &str) -> io::Result<()> {
        let (address, pids) = (caller.peer_addr()?, self.state().pids.clone());
        let owner = pids.into_iter().find(|&(_, pid)| owns(pid, address));
        let from = owner.map_or(Party::Other, |(party, _)| party);
        let line = Arc::new(Line {
            from,
            to,
            caller,
            callee: OnceLock::new(),
            is_broken: AtomicBool::new(false),
        });
        {
            let mut state = self.state();
            state.lines.retain(|it| it.strong_count() > 0);
            state.lines.push(Arc::downgrade(&line));
        }
        if !self.await_passage(&line, (from, to)) {
            return Ok(());
        }
        let callee = TcpStream::connect(target)?;
        let (line, callee) = (&*line, line.callee.get_or_init(|| callee));
        thread::scope(|scope| {
            scope.spawn(|| self.pass(line, (to, from), callee, &line.caller));
            self.pass(line, (from, to), &line.caller, callee);
        });
        Ok(())
    }

    /// Waits while that way is cut, and says whether the line still works.
    fn await_passage(&self, line: &Line, way: (Party, Party)) -> bool {
        let is_held = |state: &mut State| {
            !line.is_broken.load(SeqCst) && state.cuts.iter().any(|cut| cut.contains(&way))
        };
        drop(self.changed.wait_while(self.state(), is_held));
        !line.is_broken.load(SeqCst)
    }

    fn pass(&self, line: &Line, way: (Party, Party), mut from: &TcpStream, mut to: &TcpStream) {
        // Either side's hanging up is the ordinary end, so no error matters here.
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            match (self.await_passage(line, way), length) {
                (false, 0) => return,
                (false, _) => {}
                (true, 0) => break,
                (true, _) if to.write_all(&buffer[..length]).is_err() => break,
                (true, _) => {}
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

/// Whether a child of this process has a socket with that local address. One that has ended has none.
fn owns(pid: u32, address: SocketAddr) -> bool {
    let process = Pid::from_raw(pid as i32).and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok());
    let (Some(process), Ok(entries)) = (process, std::fs::read_dir(format!("/proc/{pid}/fd")))
    else {
        return false;
    };
    let local_address = |entry: std::fs::DirEntry| {
        // A copy of any other descriptor could keep a killed node's lock for a moment.
        let target = std::fs::read_link(entry.path()).ok()?;
        target.to_str().filter(|it| it.starts_with("socket:"))?;
        let number = entry.file_name().to_str()?.parse().ok()?;
        let copy = pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok()?;
        let socket = TcpStream::from(copy);
        socket.local_addr().ok()
    };
    entries
        .flatten()
        .filter_map(local_address)
        .any(|it| it == address)
}
