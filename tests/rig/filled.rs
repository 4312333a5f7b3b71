//! Values of any type with everything present: each option is set, and each list and map has one item.

use fastrand::Rng;
use serde::de::value::{Error, U32Deserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

/// Each string is the first of these that its type takes. The first is a name, a list and a topic ID.
pub const TEXTS: [&str; 3] = ["AAAAAAAAAAAAAAAAAAAAAg", "1", "127.0.0.1"];

/// `rng` chooses the variants. An enum that is inside itself has its first.
pub fn filled<T: DeserializeOwned>(rng: &mut Rng) -> T {
    let (seed, mut refused) = (rng.u64(..), Vec::new());
    loop {
        let mut filler = Filler {
            rng: Rng::with_seed(seed),
            within: Vec::new(),
            texts: 0,
            refused: &refused,
        };
        let (outcome, last) = (T::deserialize(&mut filler), filler.texts);
        match outcome {
            Ok(value) => return value,
            Err(_) if filler.refusals() + 1 < TEXTS.len() => refused.push(last),
            Err(error) => panic!("{}: {error}", std::any::type_name::<T>()),
        }
    }
}

struct Filler<'a> {
    rng: Rng,
    within: Vec<&'static str>,
    /// How many strings it has given, and the numbers of those that were refused in earlier tries.
    texts: usize,
    refused: &'a [usize],
}

impl Filler<'_> {
    /// Of the last string that it has given.
    fn refusals(&self) -> usize {
        self.refused.iter().filter(|&&it| it == self.texts).count()
    }
}

/// The items that are left of a list or a map, or the index of a variant.
struct Inside<'a, 'b>(&'a mut Filler<'b>, usize);

type Names = &'static [&'static str];

macro_rules! answers {
    ($($method:ident($($argument:ty),*) => $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value, Error> {
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Filler<'_> {
    type Error = Error;

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf identifier ignored_any
    }

    answers! {
        deserialize_any() => visit_u64(1);
        deserialize_bool() => visit_bool(true);
        deserialize_unit() => visit_unit();
        deserialize_unit_struct(&'static str) => visit_unit();
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.texts += 1;
        visitor.visit_str(TEXTS[self.refusals()])
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(1, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Inside(self, 1))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, n: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Inside(self, n))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        n: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(n, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let index = match self.within.contains(&name) {
            true => 0,
            false => self.rng.usize(..variants.len()),
        };
        self.within.push(name);
        let value = visitor.visit_enum(Inside(self, index));
        self.within.pop();
        value
    }
}

impl<'de> SeqAccess<'de> for Inside<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.1.checked_sub(1) else {
            return Ok(None);
        };
        self.1 = left;
        seed.deserialize(&mut *self.0).map(Some)
    }
}

impl<'de> MapAccess<'de> for Inside<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, s: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(s)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.0)
    }
}

impl<'de> EnumAccess<'de> for Inside<'_, '_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        let index = U32Deserializer::<Error>::new(self.1 as u32);
        Ok((seed.deserialize(index)?, self))
    }
}

impl<'de> VariantAccess<'de> for Inside<'_, '_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, n: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_tuple(n, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_tuple(fields.len(), visitor)
    }
}
