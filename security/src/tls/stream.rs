//! A connection's bytes, encrypted or not.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::io::{AsyncRead, AsyncWrite, BufReader};
use futures_rustls::TlsStream;

/// What is written may wait for a flush.
pub enum Stream<S> {
    Plain(S),
    /// rustls asks for 4 KiB at a time, and the buffer saves a system call for each.
    Tls(Box<TlsStream<BufReader<S>>>),
}

impl<S> Stream<S> {
    /// What carries it.
    pub fn socket(&self) -> &S {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0.get_ref(),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self, Self::Tls(_))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Stream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        space: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let stream = match self.get_mut() {
            Self::Plain(stream) => return Pin::new(stream).poll_read(context, space),
            Self::Tls(stream) => stream,
        };
        // Each read gives one record at most.
        let mut filled = 0;
        while filled < space.len() {
            match Pin::new(&mut **stream).poll_read(context, &mut space[filled..]) {
                Poll::Ready(Ok(0)) => break,
                Poll::Ready(Ok(count)) => filled += count,
                _ if filled > 0 => break,
                // Frames show where a stream was cut, so an end without TLS's notice is an end.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                other => return other,
            }
        }
        Poll::Ready(Ok(filled))
    }
}

macro_rules! forward {
    ($this:ident.$method:ident($($argument:expr),*)) => {
        match $this.get_mut() {
            Stream::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(&mut **stream).$method($($argument),*),
        }
    };
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Stream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream).poll_write_vectored(context, slices),
            // The enum itself would take only the first slice.
            Self::Tls(stream) => match &mut **stream {
                TlsStream::Client(stream) => Pin::new(stream).poll_write_vectored(context, slices),
                TlsStream::Server(stream) => Pin::new(stream).poll_write_vectored(context, slices),
            },
        }
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(context))
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_close(context))
    }
}
