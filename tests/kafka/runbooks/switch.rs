//! A bootstrap address that can be pointed at another cluster, as a name in DNS can.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Switch {
    pub address: String,
    target: Arc<Mutex<String>>,
}

impl Switch {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let target = Arc::new(Mutex::new(target.to_owned()));
        let current = target.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let target = current.lock().unwrap().clone();
                // While the target is down, its clients are hung up on.
                let _ = TcpStream::connect(target).and_then(|server| {
                    relay(&client, &server)?;
                    relay(&server, &client)
                });
            }
        });
        Self { address, target }
    }

    /// For the connections that are made from now on.
    pub fn point_at(&self, target: &str) {
        target.clone_into(&mut self.target.lock().unwrap());
    }
}

fn relay(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
    thread::spawn(move || {
        // Either side's hanging up is the ordinary end.
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
