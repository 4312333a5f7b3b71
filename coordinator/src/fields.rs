//! The field encodings of the records in Kafka's internal topics.

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::Unreadable;

/// Writes a key or a value. In the flexible form lengths are varints, and structs end in tags.
pub(crate) struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// Every key opens with its type, and every value with its version.
    pub(crate) fn new(opening: i16, flexible: bool) -> Self {
        let bytes = opening.to_be_bytes().to_vec();
        Self { bytes, flexible }
    }

    /// The content of a tag.
    pub(crate) fn tag() -> Self {
        let (bytes, flexible) = (Vec::new(), true);
        Self { bytes, flexible }
    }

    /// A number's big-endian bytes, or a UUID's.
    pub(crate) fn fixed(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.bytes.put_slice(bytes.as_ref());
        self
    }

    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        self.optional_text(Some(text))
    }

    /// No string from the wire is too long for the two-byte length.
    pub(crate) fn optional_text(&mut self, text: Option<&str>) -> &mut Self {
        match self.flexible {
            true => self.varint(text.map_or(0, |text| text.len() + 1)),
            false => self.fixed(text.map_or(-1, |text| text.len() as i16).to_be_bytes()),
        };
        self.fixed(text.unwrap_or_default())
    }

    pub(crate) fn blob(&mut self, blob: &[u8]) -> &mut Self {
        self.count(Some(blob.len())).fixed(blob)
    }

    /// Opens an array, or with `None` says that there is none.
    pub(crate) fn count(&mut self, count: Option<usize>) -> &mut Self {
        match self.flexible {
            true => self.varint(count.map_or(0, |count| count + 1)),
            false => self.fixed(count.map_or(-1, |count| count as i32).to_be_bytes()),
        }
    }

    pub(crate) fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        let items = items.into_iter();
        self.count(Some(items.len()));
        items.for_each(|item| write(self, item));
        self
    }

    /// Ends a struct. The tags must ascend.
    pub(crate) fn tags(&mut self, tags: &[(u32, Bytes)]) -> &mut Self {
        if self.flexible {
            self.varint(tags.len());
            for (tag, content) in tags {
                self.varint(*tag as usize).varint(content.len());
                self.fixed(content);
            }
        }
        self
    }

    pub(crate) fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }

    fn varint(&mut self, mut number: usize) -> &mut Self {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.fixed([number as u8])
    }
}

/// Reads what [`Writer`] writes. What it gives is copied, and keeps no read buffer alive.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    /// Set it once the opening number has been read.
    pub(crate) flexible: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(rest: &'a [u8]) -> Self {
        let flexible = false;
        Self { rest, flexible }
    }

    pub(crate) fn i8(&mut self) -> Result<i8, Unreadable> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub(crate) fn i16(&mut self) -> Result<i16, Unreadable> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Result<i32, Unreadable> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Result<i64, Unreadable> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub(crate) fn uuid(&mut self) -> Result<Uuid, Unreadable> {
        self.fixed().map(Uuid::from_bytes)
    }

    pub(crate) fn text(&mut self) -> Result<String, Unreadable> {
        self.optional_text()?.ok_or_else(|| bad("lacks a string"))
    }

    pub(crate) fn optional_text(&mut self) -> Result<Option<String>, Unreadable> {
        let length = match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.i16()?).ok(),
        };
        let read = |length| {
            let text = str::from_utf8(self.take(length)?);
            text.map(str::to_owned).map_err(|_| bad("has bad UTF-8"))
        };
        length.map(read).transpose()
    }

    pub(crate) fn blob(&mut self) -> Result<Bytes, Unreadable> {
        let length = self.count()?.unwrap_or(0);
        self.take(length).map(Bytes::copy_from_slice)
    }

    /// A missing array reads as an empty one. Every item must take at least a byte.
    pub(crate) fn array<T, C: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Unreadable>,
    ) -> Result<C, Unreadable> {
        (0..self.count()?.unwrap_or(0))
            .map(|_| read(self))
            .collect()
    }

    /// Ends a struct, and gives its tags.
    pub(crate) fn tags(&mut self) -> Result<Vec<(u32, Self)>, Unreadable> {
        let count = if self.flexible { self.varint()? } else { 0 };
        let tag = |_| {
            let (tag, length) = (self.varint()? as u32, self.varint()?);
            let (rest, flexible) = (self.take(length)?, true);
            Ok((tag, Self { rest, flexible }))
        };
        (0..count).map(tag).collect()
    }

    fn count(&mut self) -> Result<Option<usize>, Unreadable> {
        Ok(match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.i32()?).ok(),
        })
    }

    fn varint(&mut self) -> Result<usize, Unreadable> {
        let mut number = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.rest.try_get_u8().map_err(|_| bad("is cut short"))?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(bad("has a length that is too long"))
    }

    fn fixed<const BYTES: usize>(&mut self) -> Result<[u8; BYTES], Unreadable> {
        Ok(self.take(BYTES)?.try_into().expect("so many were taken"))
    }

    fn take(&mut self, bytes: usize) -> Result<&'a [u8], Unreadable> {
        let taken = self.rest.split_off(..bytes);
        taken.ok_or_else(|| bad("is cut short"))
    }
}

fn bad(how: &str) -> Unreadable {
    Unreadable(format!("it {how}"))
}
