//! A blocking connection that sends exactly the frames that a test asks for.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::wait::PATIENCE;

const CORRELATION_ID: i32 = 0x0d0b_be11;

pub struct Wire(TcpStream);

/// `body` behind its size.
pub fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as i32).to_be_bytes(), body].concat()
}

/// A request header without the frame's size.
pub fn header(key: i16, version: i16, header_version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    RequestHeader::default()
        .with_request_api_key(key)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION_ID)
        .with_client_id(Some(StrBytes::from_static_str("tests")))
        .encode(&mut bytes, header_version)
        .unwrap();
    bytes
}

/// A request's header and body without the frame's size.
pub fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut bytes = header(R::KEY, version, R::header_version(version));
    request.encode(&mut bytes, version).unwrap();
    bytes
}

/// One frame, with its size.
pub fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut frame = vec![0; 4 + u32::from_be_bytes(size) as usize];
    frame[..4].copy_from_slice(&size);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}

impl Wire {
    #[track_caller]
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request)
            .unwrap_or_else(|error| panic!("API {} v{version}: {error}", R::KEY))
    }

    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.0.write_all(&framed(&encode(version, request)))?;
        self.receive::<R>(version)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.send_bytes(&framed(&encode(version, request)));
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// With its size.
    pub fn receive_frame(&mut self) -> io::Result<Vec<u8>> {
        read_frame(&mut self.0)
    }

    /// Reads an answer, which must be exactly what `version` prescribes.
    pub fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut body = Bytes::from(read_frame(&mut self.0)?).split_off(4);
        let header = ResponseHeader::decode(&mut body, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, CORRELATION_ID);
        let response = R::Response::decode(&mut body, version).unwrap();
        assert_eq!(
            body,
            "",
            "bytes after the answer to API {} v{version}",
            R::KEY
        );
        Ok(response)
    }

    /// Whether the broker stays silent for a moment. A slow machine can only make this true.
    pub fn is_waiting(&mut self) -> bool {
        self.0
            .set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        let silent = self
            .0
            .peek(&mut [0])
            .is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        silent
    }

    /// Waits for the broker's next move, and says whether it was to hang up.
    pub fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(bytes) => bytes == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }
}
