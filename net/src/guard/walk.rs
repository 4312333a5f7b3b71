//! Steps over a message without allocating, checking each length on the way.

use doppel_runtime::limits::{MESSAGE_ELEMENTS, STRING_BYTES};

use super::WireError;
use super::shape::{Field, Kind};

/// Plain numbers decode to their wire size, so this many count as one element. Otherwise the
/// replica lists of a large cluster's Metadata would use up the limit.
const NUMBERS_PER_ELEMENT: usize = 16;

pub(crate) struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements_left: usize,
}

impl<'a> Walk<'a> {
    pub fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self {
            rest: bytes,
            version,
            flexible,
            elements_left: MESSAGE_ELEMENTS,
        }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn fixed<const BYTES: usize>(
        &mut self,
        name: &'static str,
    ) -> Result<[u8; BYTES], WireError> {
        let (bytes, rest) = self
            .rest
            .split_first_chunk()
            .ok_or(WireError::Truncated(name))?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// A string's bytes, which are none if it is null.
    pub fn text(&mut self, name: &'static str) -> Result<&'a [u8], WireError> {
        let length = if self.flexible {
            self.length(name)?
        } else {
            nullable(i16::from_be_bytes(self.fixed(name)?).into(), name)?
        };
        self.take(length, name)
    }

    /// Steps over tagged fields of which none is known, as a header's are.
    pub fn unknown_tags(&mut self) -> Result<(), WireError> {
        self.tags(&[])
    }

    pub(super) fn fields(&mut self, fields: &[Field]) -> Result<(), WireError> {
        for field in fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(field)?;
            }
        }
        if self.flexible {
            self.tags(fields)
        } else {
            Ok(())
        }
    }

    fn value(&mut self, field: &Field) -> Result<(), WireError> {
        let name = field.name;
        match field.kind {
            Kind::Fixed(bytes) => self.take(bytes, name).map(drop),
            Kind::Text(limit) => self.text_within(name, limit),
            Kind::Blob => {
                let length = self.length(name)?;
                self.take(length, name).map(drop)
            }
            Kind::Numbers(bytes) => {
                let count = self.length(name)?;
                self.take(count.saturating_mul(bytes), name)?;
                self.spend(match field.is_itemized {
                    true => count,
                    false => count / NUMBERS_PER_ELEMENT,
                })
            }
            Kind::Texts => {
                (0..self.count(name)?).try_for_each(|_| self.text_within(name, STRING_BYTES))
            }
            Kind::Struct(fields) => self.fields(fields),
            // The decoder takes any other byte for null.
            Kind::Optional(fields) => match self.fixed(name)? {
                [1] => self.fields(fields),
                _ => Ok(()),
            },
            Kind::Structs(fields) => (0..self.count(name)?).try_for_each(|_| self.fields(fields)),
        }
    }

    fn text_within(&mut self, name: &'static str, limit: usize) -> Result<(), WireError> {
        match self.text(name)?.len() {
            size if size > limit => Err(WireError::LongText { name, size, limit }),
            _ => Ok(()),
        }
    }

    fn tags(&mut self, fields: &[Field]) -> Result<(), WireError> {
        const NAME: &str = "tagged_fields";
        for _ in 0..self.varint(NAME)? {
            self.spend(1)?;
            let tag = self.varint(NAME)?;
            // The decoder would keep it as a negative number, which its encoder counts and leaves out.
            if i32::try_from(tag).is_err() {
                return Err(WireError::TagNumber(tag));
            }
            let size = self.varint(NAME)? as usize;
            let Some(field) = fields
                .iter()
                .find(|f| f.tag == Some(tag) && f.is_in(self.version))
            else {
                self.take(size, NAME)?;
                continue;
            };
            // The decoder reads a known tag by its content and ignores its size. If the two
            // disagreed, it would go on from a place that this walk never checked.
            let before = self.remaining();
            self.value(field)?;
            if before - self.remaining() != size {
                return Err(WireError::TagSize(field.name));
            }
        }
        Ok(())
    }

    /// The length of an array whose elements each take a byte or more.
    fn count(&mut self, name: &'static str) -> Result<usize, WireError> {
        let count = self.length(name)?;
        if count > self.remaining() {
            return Err(WireError::Truncated(name));
        }
        self.spend(count)?;
        Ok(count)
    }

    /// The length of an array or of bytes. Null counts as empty.
    fn length(&mut self, name: &'static str) -> Result<usize, WireError> {
        if self.flexible {
            Ok(self.varint(name)?.saturating_sub(1) as usize)
        } else {
            nullable(i32::from_be_bytes(self.fixed(name)?), name)
        }
    }

    fn varint(&mut self, name: &'static str) -> Result<u32, WireError> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed(name)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| WireError::Length(name));
            }
        }
        Err(WireError::Length(name))
    }

    fn take(&mut self, length: usize, name: &'static str) -> Result<&'a [u8], WireError> {
        self.rest
            .split_off(..length)
            .ok_or(WireError::Truncated(name))
    }

    fn spend(&mut self, elements: usize) -> Result<(), WireError> {
        let left = self.elements_left.checked_sub(elements);
        self.elements_left = left.ok_or(WireError::TooManyElements)?;
        Ok(())
    }
}

fn nullable(length: i32, name: &'static str) -> Result<usize, WireError> {
    match length {
        -1 => Ok(0),
        _ => usize::try_from(length).map_err(|_| WireError::Length(name)),
    }
}
