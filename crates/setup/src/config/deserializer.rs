//! Reads the merged table into structs.
//!
//! It differs from the `toml` crate's deserializer in one way: a string that has a variable may stand
//! for a number or a boolean. Only the struct knows that one is wanted, since `"${BUILD}"` must stay
//! text where text is wanted, even if it is all digits.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, Unexpected, Visitor};
use serde_spanned::de::{SpannedDeserializer, is_spanned};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::variables::Expansion;
use crate::Problem;

#[derive(Clone)]
pub(super) struct ValueDeserializer<'a> {
    value: Value<'a>,
    span: Range<usize>,
    expansions: &'a BTreeMap<usize, Expansion>,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Text(&'a str),
    Table(&'a DeTable<'a>),
    Other(&'a DeValue<'a>),
}

impl<'a> ValueDeserializer<'a> {
    pub(super) fn for_table(
        table: &'a DeTable<'a>,
        expansions: &'a BTreeMap<usize, Expansion>,
    ) -> Self {
        ValueDeserializer { value: Value::Table(table), span: 0..0, expansions }
    }

    fn child(&self, spanned: &'a Spanned<DeValue<'a>>) -> Self {
        let value = match spanned.get_ref() {
            DeValue::String(text) => Value::Text(text),
            DeValue::Table(table) => Value::Table(table),
            other => Value::Other(other),
        };
        ValueDeserializer { value, span: spanned.span(), ..*self }
    }

    /// The text of a string that has a variable.
    fn expanded_text(&self) -> Option<&'a str> {
        match self.value {
            Value::Text(text) if self.expansions.contains_key(&self.span.start) => {
                Some(text.trim())
            }
            _ => None,
        }
    }

    /// An error belongs to the innermost value that has it.
    fn place<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        result.map_err(|mut problem| {
            problem.span.get_or_insert(self.span.clone());
            problem
        })
    }

    fn visit<'de, V: Visitor<'de>>(&self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            Value::Text(text) => visitor.visit_str(text),
            Value::Table(table) => {
                let entries = table.iter().map(|(key, value)| {
                    let name = Value::Text(key.get_ref());
                    (
                        ValueDeserializer { value: name, span: key.span(), ..*self },
                        self.child(value),
                    )
                });
                visitor.visit_map(MapDeserializer::new(entries))
            }
            Value::Other(DeValue::Array(items)) => {
                let items = items.iter().map(|item| self.child(item));
                SeqDeserializer::new(items).deserialize_any(visitor)
            }
            Value::Other(DeValue::Boolean(switch)) => visitor.visit_bool(*switch),
            Value::Other(DeValue::Integer(number)) => {
                match i64::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) => visitor.visit_i64(number),
                    Err(_) => visit_number(number.as_str(), visitor),
                }
            }
            Value::Other(DeValue::Float(number)) => visit_number(number.as_str(), visitor),
            Value::Other(other) => {
                Err(Problem::invalid_type(Unexpected::Other(other.type_str()), &visitor))
            }
        }
    }
}

fn visit_number<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Problem> {
    if let Ok(number) = text.parse() {
        visitor.visit_i64(number)
    } else if let Ok(number) = text.parse() {
        visitor.visit_u64(number)
    } else if let Ok(number) = text.parse() {
        visitor.visit_f64(number)
    } else {
        Err(Problem::new(format!("{text:?} is not a number")))
    }
}

macro_rules! deserialize_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            match self.expanded_text() {
                Some(text) => self.place(visit_number(text, visitor)),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for ValueDeserializer<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.place(self.visit(visitor))
    }

    deserialize_numbers! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i8
        deserialize_i16 deserialize_i32 deserialize_i64 deserialize_f32 deserialize_f64
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.expanded_text().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "on") => self.place(visitor.visit_bool(true)),
            Some("false" | "off") => self.place(visitor.visit_bool(false)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.place(visitor.visit_some(self.clone()))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.place(visitor.visit_newtype_struct(self.clone()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if is_spanned(name) {
            let span = self.span.clone();
            return visitor.visit_map(SpannedDeserializer::new(self, span));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self.value {
            Value::Text(text) => self.place(visitor.visit_enum(text.into_deserializer())),
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier
        ignored_any
    }
}

impl IntoDeserializer<'_, Problem> for ValueDeserializer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
