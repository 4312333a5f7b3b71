//! The HTTP listener: metrics, health checks and the status page. It only reads, and runs on the control core
//! from before the node has joined its cluster.

mod history;
mod overview;
mod routes;
mod status;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::HttpSettings;
use doppel_runtime::limits::{HTTP_CONNECTION_MS, HTTP_CONNECTIONS, HTTP_HEAD_BYTES, SCRAPES};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use self::history::History;
use self::overview::Overview;
use crate::ServeError;
use crate::control::Control;
use crate::control::listener::{self, ACCEPT_RETRY};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Starting,
    Serving,
    Stopping,
}

pub(crate) struct Site {
    phase: Cell<Phase>,
    /// It is there once the shards have opened their logs.
    control: OnceCell<Rc<Control>>,
    scrapes: Arc<Semaphore>,
    last_scrape_bytes: Cell<usize>,
    /// The last one, which all viewers share for a moment.
    overview: Mutex<Option<(Instant, Rc<Overview>)>>,
    history: RefCell<History>,
}

pub(crate) async fn bind(settings: &HttpSettings) -> Result<(TcpListener, SocketAddr), ServeError> {
    listener::bind(&settings.listener, "http.listener").await
}

impl Site {
    pub(crate) async fn start(settings: &HttpSettings) -> Result<Rc<Self>, ServeError> {
        let (listener, address) = bind(settings).await?;
        tracing::info!("the status page is at http://{address}/, and the metrics are at /metrics");
        if !address.ip().to_canonical().is_loopback() {
            tracing::warn!(
                "http.listener on {address} is open: whoever can reach it sees the names of topics and \
                 sources; keep it behind a firewall or a proxy"
            );
        }
        let site = Rc::new(Self {
            phase: Cell::new(Phase::Starting),
            control: OnceCell::new(),
            scrapes: Arc::new(Semaphore::new(SCRAPES)),
            last_scrape_bytes: Cell::new(0),
            overview: Mutex::default(),
            history: RefCell::default(),
        });
        spawn_local(site.clone().accept(listener));
        Ok(site)
    }

    pub(crate) fn show(self: &Rc<Self>, control: &Rc<Control>) {
        self.control.get_or_init(|| control.clone());
        spawn_local(history::keep(self.clone(), control.clone()));
    }

    /// There is no way back, though a node that is told to stop may still finish its start.
    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.update(|before| before.max(phase));
    }

    fn control(&self) -> Result<&Control, String> {
        (self.control.get().map(Rc::as_ref)).ok_or_else(|| STARTING.to_owned())
    }

    /// Whether the process is worth keeping. One that is still starting is.
    async fn check_health(&self) -> Result<(), String> {
        match self.control.get() {
            Some(control) => control.ask_shards(async |_| ()).await.map(drop),
            None => Ok(()),
        }
    }

    /// Whether clients should be sent here.
    fn check_readiness(&self) -> Result<(), String> {
        let controller = &self.control()?.controller;
        let image = controller.image();
        let is_fenced = (image.member(controller.node.id())).is_some_and(|it| it.is_fenced());
        Err(match self.phase.get() {
            Phase::Starting => STARTING,
            Phase::Stopping => "the node is shutting down",
            Phase::Serving if is_fenced => "the node is fenced; see `doppel cluster describe`",
            Phase::Serving => return Ok(()),
        }
        .to_owned())
    }

    async fn accept(self: Rc<Self>, listener: TcpListener) {
        let mut open = VecDeque::<JoinHandle<()>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            // Idle connections must not keep a health check out.
            if open.len() >= HTTP_CONNECTIONS {
                let oldest = open.pop_front().expect("there are some");
                oldest.abort();
                let _closed = oldest.await;
            }
            open.push_back(spawn_local(self.clone().serve(stream)));
        }
    }

    async fn serve(self: Rc<Self>, stream: TcpStream) {
        let answer = service_fn(|request| {
            let site = self.clone();
            async move { Ok::<_, Infallible>(routes::answer(&site, request).await) }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(HTTP_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), answer);
        if let Ok(Err(error)) = timeout(Duration::from_millis(HTTP_CONNECTION_MS), connection).await
        {
            tracing::debug!("an HTTP connection has failed: {error}");
        }
    }
}

const STARTING: &str =
    "the node is starting: it opens its logs, or waits for most of its cluster's voters";
