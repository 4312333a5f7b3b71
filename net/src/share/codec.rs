//! From the declaration of a struct to its encoding, its decoding and its shape for the guard. Only for
//! messages that are flexible at every version, and have no tagged field of their own.

use anyhow::{Context, Result, bail};
use bytes::{BufMut, Bytes};
use doppel_runtime::TopicId;
use doppel_runtime::limits::STRING_BYTES;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::protocol::buf::ByteBuf;

use super::Records;
use crate::chunks::Chunks;
use crate::guard::shape::Kind;

pub(super) trait Part: Sized {
    const KIND: Kind;

    fn put<'a>(&'a self, out: &mut Chunks<'a>, version: i16);

    fn get(bytes: &mut impl ByteBuf, version: i16) -> Result<Self>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Part for $number {
            const KIND: Kind = Kind::Fixed(size_of::<Self>());

            fn put(&self, out: &mut Chunks<'_>, _: i16) {
                out.own.put_slice(&self.to_be_bytes());
            }

            fn get(bytes: &mut impl ByteBuf, _: i16) -> Result<Self> {
                fixed(bytes).map(Self::from_be_bytes)
            }
        }
    )*};
}
numbers!(i8, i16, i32, i64);

impl Part for bool {
    const KIND: Kind = Kind::Fixed(1);

    fn put(&self, out: &mut Chunks<'_>, _: i16) {
        out.own.put_u8(u8::from(*self));
    }

    fn get(bytes: &mut impl ByteBuf, _: i16) -> Result<Self> {
        Ok(bytes.try_get_u8()? != 0)
    }
}

impl Part for TopicId {
    const KIND: Kind = Kind::Fixed(16);

    fn put(&self, out: &mut Chunks<'_>, _: i16) {
        out.own.put_slice(self.0.as_bytes());
    }

    fn get(bytes: &mut impl ByteBuf, _: i16) -> Result<Self> {
        fixed::<16>(bytes).map(Self::from)
    }
}

/// What opens with its length, and so can be null.
pub(super) trait Counted: Sized {
    const KIND: Kind;

    fn length(&self) -> usize;

    fn put_content<'a>(&'a self, out: &mut Chunks<'a>, version: i16);

    fn get_content(bytes: &mut impl ByteBuf, length: usize, version: i16) -> Result<Self>;
}

impl<T: Counted> Part for T {
    const KIND: Kind = <T as Counted>::KIND;

    fn put<'a>(&'a self, out: &mut Chunks<'a>, version: i16) {
        out.varint(self.length() + 1);
        self.put_content(out, version);
    }

    fn get(bytes: &mut impl ByteBuf, version: i16) -> Result<Self> {
        Option::get(bytes, version)?.context("a field is null, and must not be")
    }
}

impl<T: Counted> Part for Option<T> {
    const KIND: Kind = <T as Counted>::KIND;

    fn put<'a>(&'a self, out: &mut Chunks<'a>, version: i16) {
        match self {
            Some(value) => value.put(out, version),
            None => out.varint(0),
        }
    }

    fn get(bytes: &mut impl ByteBuf, version: i16) -> Result<Self> {
        let length = varint(bytes)?.checked_sub(1);
        (length.map(|length| T::get_content(bytes, length, version))).transpose()
    }
}

impl Counted for StrBytes {
    const KIND: Kind = Kind::Text(STRING_BYTES);

    fn length(&self) -> usize {
        self.len()
    }

    fn put_content(&self, out: &mut Chunks<'_>, _: i16) {
        out.own.put_slice(self.as_bytes());
    }

    fn get_content(bytes: &mut impl ByteBuf, length: usize, _: i16) -> Result<Self> {
        Ok(Self::from_utf8(bytes.try_get_bytes(length)?)?)
    }
}

impl Counted for Records {
    const KIND: Kind = Kind::Blob;

    fn length(&self) -> usize {
        self.size()
    }

    fn put_content<'a>(&'a self, out: &mut Chunks<'a>, _: i16) {
        out.lend(&self.0);
    }

    fn get_content(bytes: &mut impl ByteBuf, length: usize, _: i16) -> Result<Self> {
        let piece = Some(bytes.try_get_bytes(length)?).filter(|it| !it.is_empty());
        Ok(Self(Vec::<Bytes>::from_iter(piece)))
    }
}

impl<T: Part> Counted for Vec<T> {
    const KIND: Kind = match T::KIND {
        Kind::Fixed(bytes) => Kind::Numbers(bytes),
        Kind::Struct(fields) => Kind::Structs(fields),
        _ => panic!("an array is of numbers or of structs"),
    };

    fn length(&self) -> usize {
        self.len()
    }

    fn put_content<'a>(&'a self, out: &mut Chunks<'a>, version: i16) {
        self.iter().for_each(|item| item.put(out, version));
    }

    fn get_content(bytes: &mut impl ByteBuf, length: usize, version: i16) -> Result<Self> {
        (0..length).map(|_| T::get(bytes, version)).collect()
    }
}

fn fixed<const BYTES: usize>(bytes: &mut impl ByteBuf) -> Result<[u8; BYTES]> {
    let mut value = [0; BYTES];
    bytes.try_copy_to_slice(&mut value)?;
    Ok(value)
}

fn varint(bytes: &mut impl ByteBuf) -> Result<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = bytes.try_get_u8()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!("a length has more than five bytes")
}

pub(super) fn skip_tags(bytes: &mut impl ByteBuf) -> Result<()> {
    for _ in 0..varint(bytes)? {
        let (_tag, size) = (varint(bytes)?, varint(bytes)?);
        bytes.try_get_bytes(size)?;
    }
    Ok(())
}

/// A field may say `[since 2]` and `= default`. At a version that lacks it, it reads as its default.
macro_rules! structs {
    ($($(#[$about:meta])* $name:ident {
        $($(#[$doc:meta])* $field:ident $([since $since:literal])?: $type:ty $(= $default:expr)?,)*
    })*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: structs!(@first $($default,)? Default::default()),)* }
            }
        }

        impl Part for $name {
            const KIND: Kind = Kind::Struct(&[$(
                Field::of(<$type as Part>::KIND).named(stringify!($field))$(.since($since))?,
            )*]);

            fn put<'a>(&'a self, out: &mut Chunks<'a>, version: i16) {
                $(if version >= structs!(@first $($since,)? 0) {
                    self.$field.put(out, version);
                })*
                out.varint(0);
            }

            fn get(bytes: &mut impl ByteBuf, version: i16) -> Result<Self> {
                let mut value = Self::default();
                $(if version >= structs!(@first $($since,)? 0) {
                    value.$field = Part::get(bytes, version)?;
                })*
                skip_tags(bytes).map(|()| value)
            }
        }
    )*};
    (@first $first:expr $(, $rest:expr)?) => { $first };
}

/// Makes two structs the request and the response of an API.
macro_rules! api {
    ($key:ident, $min:literal..=$max:literal, $request:ident, $response:ident) => {
        impl Request for $request {
            const KEY: i16 = ApiKey::$key as i16;
            type Response = $response;
        }
        api!(@message $request, $min, $max, 2);
        api!(@message $response, $min, $max, 1);
    };
    (@message $name:ident, $min:literal, $max:literal, $header:literal) => {
        impl Message for $name {
            const VERSIONS: VersionRange = VersionRange { min: $min, max: $max };
            const DEPRECATED_VERSIONS: Option<VersionRange> = None;
        }

        impl HeaderVersion for $name {
            fn header_version(_: i16) -> i16 {
                $header
            }
        }

        impl Encodable for $name {
            fn encode<B: ByteBufMut>(&self, bytes: &mut B, version: i16) -> Result<()> {
                let mut out = Chunks::default();
                self.put(&mut out, version);
                out.into_chunks().iter().for_each(|it| bytes.put_slice(it));
                Ok(())
            }

            fn compute_size(&self, version: i16) -> Result<usize> {
                let mut out = Chunks::default();
                self.put(&mut out, version);
                Ok(out.size())
            }
        }

        impl Decodable for $name {
            fn decode<B: ByteBuf>(bytes: &mut B, version: i16) -> Result<Self> {
                Self::get(bytes, version)
            }
        }

        impl Guarded for $name {
            const SHAPE: Shape = match <Self as Part>::KIND {
                Kind::Struct(fields) => Shape { flexible_since: 0, fields },
                _ => unreachable!(),
            };
        }
    };
}

pub(super) use {api, structs};
