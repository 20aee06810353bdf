//! Two ways to keep small what the hub holds for every cluster: sharing what many have alike, and
//! compressing what is seldom read.

use std::{io::Read, marker::PhantomData};

use flate2::{
    Compression,
    bufread::{DeflateDecoder, DeflateEncoder},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

/// Equal values share one allocation, which is freed with the last of them.
pub type Interned<T> = internment::ArcIntern<T>;

/// A value that is held as compressed JSON, and is read and written as the value itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Compressed<T> {
    bytes: Box<[u8]>,
    value: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Compressed<T> {
    pub fn of(value: &T) -> Self {
        let json = serde_json::to_vec(value).expect("only plain data is compressed");
        Self {
            bytes: read_all(DeflateEncoder::new(&json[..], Compression::new(2))).into(),
            value: PhantomData,
        }
    }

    /// Takes some microseconds for each kilobyte.
    pub fn open(&self) -> T {
        let json = read_all(DeflateDecoder::new(&self.bytes[..]));
        serde_json::from_slice(&json).expect("this JSON was made from the same type")
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }
}

fn read_all(mut from_memory: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let read = from_memory.read_to_end(&mut bytes);
    read.expect("the bytes are in memory, and only this module makes them");
    bytes
}

impl<T: Serialize + DeserializeOwned> Serialize for Compressed<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.open().serialize(output)
    }
}

impl<'de, T: Serialize + DeserializeOwned> Deserialize<'de> for Compressed<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self::of(&T::deserialize(input)?))
    }
}
