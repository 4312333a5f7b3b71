//! TLS and SASL on a peer connection, before its greeting.
//!
//! Each `Login` frame has the mechanism's name, a zero byte and a token. Its `Answer` has the listener's token,
//! and the last one has the session's milliseconds as its number, or 0.

use std::io;
use std::time::{Duration, Instant};

use doppel_security::sasl::{Denied, SaslServer, Session, Step, Turn, Users};
use doppel_security::tls::{Stream, TlsError};
use doppel_security::{ClientSecurity, Principal, ServerSecurity};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::wire::{Channel, Frame, Kind, invalid};
use crate::client::{host_of, renewal_time};

/// It slows the guessing of passwords.
const REFUSAL_DELAY: Duration = Duration::from_millis(100);

fn channel(stream: Stream<Compat<TcpStream>>) -> Channel {
    let (input, output) = tokio::io::split(stream.compat());
    Channel {
        input: BufReader::new(input),
        output,
    }
}

fn tls_failure(cause: TlsError) -> io::Error {
    match cause {
        TlsError::Closed => io::Error::other(format!(
            "{cause}, so it is restarting or its peer port has no TLS"
        )),
        _ => invalid(format!("TLS failed: {cause}")),
    }
}

/// Also gives the time at which the connection must be replaced.
pub(super) async fn connect(
    address: &str,
    security: &ClientSecurity,
) -> io::Result<(Channel, Option<Instant>)> {
    let (stream, host) = (TcpStream::connect(address).await?, host_of(address));
    stream.set_nodelay(true)?;
    let mut channel = channel(match &security.tls {
        Some(tls) => tls
            .connect(host, stream.compat())
            .await
            .map_err(tls_failure)?,
        None => Stream::Plain(stream.compat()),
    });
    let Some(login) = &security.login else {
        return Ok((channel, None));
    };
    let (mut exchange, mut answer, mut renew_at) = (login.begin(host), Vec::new(), None);
    loop {
        let (next, turn) = exchange.next(answer).await.map_err(invalid)?;
        let Turn::Send(token) = turn else {
            return Ok((channel, renew_at));
        };
        let (body, sent_at) = (
            [login.mechanism().name().as_bytes(), b"\0", &token].concat(),
            Instant::now(),
        );
        let frame = channel.ask(Kind::Login, &body).await?;
        (exchange, answer, renew_at) = (next, frame.body, renewal_time(sent_at, frame.number));
    }
}

/// Also gives the greeting.
pub(super) async fn accept(
    stream: TcpStream,
    security: &ServerSecurity,
    users: Users<'_>,
) -> io::Result<(Channel, Session, Frame)> {
    stream.set_nodelay(true)?;
    let (stream, principal) = match &security.tls {
        Some(tls) => tls.accept(stream.compat()).await.map_err(tls_failure)?,
        None => (Stream::Plain(stream.compat()), Principal::anonymous()),
    };
    let mut channel = channel(stream);
    let outcome = match &security.sasl {
        Some(sasl) => log_in(&mut channel, sasl, users).await?,
        None => Ok(Session {
            principal,
            lifetime: None,
        }),
    };
    let denied = match outcome {
        Ok(session) => match channel.opening().await? {
            greeting if greeting.kind == Kind::Greeting => return Ok((channel, session, greeting)),
            other if other.kind == Kind::Login => {
                Denied::openly("this peer port has no SASL; give all nodes the same protocol")
            }
            _ => return Err(invalid("it began without a greeting")),
        },
        Err(denied) => denied,
    };
    Err(refuse(&mut channel, denied).await)
}

pub(super) async fn refuse(channel: &mut Channel, denied: Denied) -> io::Error {
    tokio::time::sleep(REFUSAL_DELAY).await;
    _ = channel.say(Kind::Refusal, 0, denied.told.as_bytes()).await;
    io::Error::new(io::ErrorKind::PermissionDenied, denied.cause)
}

async fn log_in(
    channel: &mut Channel,
    sasl: &SaslServer,
    users: Users<'_>,
) -> io::Result<Result<Session, Denied>> {
    let mut exchange = None;
    loop {
        let Frame { kind, body, .. } = channel.opening().await?;
        let mut parts = body
            .splitn(2, |&it| it == 0)
            .filter(|_| kind == Kind::Login);
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        exchange = exchange.or_else(|| sasl.begin(&name));
        let Some(exchange) = &mut exchange else {
            let wanted = String::from_iter(sasl.mechanisms().map(|it| it.name()));
            return Ok(Err(Denied::openly(format!(
                "this peer port needs a login with {wanted}; give all nodes the same protocol and mechanism"
            ))));
        };
        match (
            exchange.step(parts.next().unwrap_or_default(), users),
            exchange.pending_refusal(),
        ) {
            (Err(denied), _) => return Ok(Err(denied)),
            (_, Some(denied)) => return Ok(Err(denied.clone())),
            (Ok(Step::Challenge(token)), _) => channel.say(Kind::Answer, 0, &token).await?,
            (Ok(Step::Done(token, session)), _) => {
                let lifetime_ms = session.lifetime.map_or(0, |it| it.as_millis() as u64);
                channel.say(Kind::Answer, lifetime_ms, &token).await?;
                return Ok(Ok(session));
            }
        }
    }
}
