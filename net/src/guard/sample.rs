//! Messages drawn from their shapes, for the tests and as the fuzzer's seeds.

use bytes::BufMut;
use fastrand::Rng;

use super::Guarded;
use super::shape::{Field, Kind};

struct Sample<'a> {
    bytes: Vec<u8>,
    version: i16,
    flexible: bool,
    rng: &'a mut Rng,
}

/// A message with every field set, no array empty, and every low tag present.
pub fn populated<M: Guarded>(version: i16, rng: &mut Rng) -> Vec<u8> {
    let flexible = version >= M::SHAPE.flexible_since;
    let mut sample = Sample {
        bytes: Vec::new(),
        version,
        flexible,
        rng,
    };
    sample.fields(M::SHAPE.fields);
    sample.bytes
}

impl Sample<'_> {
    fn fields(&mut self, fields: &[Field]) {
        let version = self.version;
        let plain = fields
            .iter()
            .filter(|field| field.tag.is_none() && field.is_in(version));
        plain.for_each(|field| self.value(field.kind));
        if !self.flexible {
            return;
        }
        // A tag that the shape lacks gets junk, which would trip a decoder that knows it.
        let known = |tag| fields.iter().find(|field| field.tag == Some(tag));
        let tags = (0..6).map(|tag| (tag, known(tag)));
        let tags: Vec<_> = tags
            .filter(|(_, field)| field.is_none_or(|field| field.is_in(version)))
            .collect();
        self.varint(tags.len());
        for (tag, field) in tags {
            self.varint(tag as usize);
            let start = self.bytes.len();
            self.value(field.map_or(Kind::Fixed(3), |field| field.kind));
            let content = self.bytes.split_off(start);
            self.varint(content.len());
            self.bytes.extend(content);
        }
    }

    fn value(&mut self, kind: Kind) {
        let count = self.rng.usize(1..=2);
        match kind {
            // True, if it is a boolean.
            Kind::Fixed(1) => self.bytes.push(1),
            Kind::Fixed(size) => (0..size).for_each(|_| self.bytes.push(self.rng.u8(b'a'..=b'z'))),
            Kind::Text(_) => {
                if self.flexible {
                    self.varint(count + 3)
                } else {
                    self.bytes.put_i16(count as i16 + 2)
                }
                self.value(Kind::Fixed(count + 2));
            }
            Kind::Blob => self.array(count * 100, Kind::Fixed(1)),
            Kind::Numbers(size) => self.array(count, Kind::Fixed(size)),
            Kind::Texts => self.array(count, Kind::Text(0)),
            Kind::Struct(fields) => self.fields(fields),
            Kind::Optional(fields) => {
                self.bytes.push(1);
                self.fields(fields);
            }
            Kind::Structs(fields) => self.array(count, Kind::Struct(fields)),
        }
    }

    fn array(&mut self, count: usize, element: Kind) {
        if self.flexible {
            self.varint(count + 1)
        } else {
            self.bytes.put_i32(count as i32)
        }
        (0..count).for_each(|_| self.value(element));
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }
}
