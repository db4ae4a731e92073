//! The compact byte encoding of stored rows and cursors. Decoding never panics.

use super::{Error, Result, Time};

/// A value with a stored form. The forms are part of the data format: change one only with a migration.
pub trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Result<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(96);
        self.put(&mut out);
        out
    }

    fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let value = Self::take(&mut bytes)?;
        if bytes.is_empty() { Ok(value) } else { Err(damaged()) }
    }
}

#[cold]
pub fn damaged() -> Error {
    Error::unavailable("the cache holds a damaged record").hint("Restore a backup with `filetide restore`.")
}

pub fn take_slice<'a>(input: &mut &'a [u8], length: u64) -> Result<&'a [u8]> {
    usize::try_from(length).ok().and_then(|length| input.split_off(..length)).ok_or_else(damaged)
}

pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = u64::take(input)?;
    take_slice(input, length)
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| damaged())
}

pub fn shared_prefix(left: &[u8], right: &[u8]) -> usize {
    let words = 8 * left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0).take_while(|(a, b)| a == b).count();
    words + left[words..].iter().zip(&right[words..]).take_while(|(a, b)| a == b).count()
}

/// Writes only what `key` does not share with the key before it.
pub fn put_key_after(previous: &[u8], key: &[u8], out: &mut Vec<u8>) {
    let shared = shared_prefix(previous, key);
    (shared as u64).put(out);
    put_bytes(&key[shared..], out);
}

/// Turns the previous key into the next one.
pub fn take_key_after(key: &mut Vec<u8>, input: &mut &[u8]) -> Result<()> {
    let shared = u64::take(input)?;
    if shared > key.len() as u64 {
        return Err(damaged());
    }
    key.truncate(shared as usize);
    key.extend_from_slice(take_bytes(input)?);
    Ok(())
}

/// Most versions are lowercase hex digests, which are stored in half the space.
pub fn put_version(version: &str, out: &mut Vec<u8>) {
    // Digits and letters alternate at random, so this avoids branches.
    let is_hex = version.len().is_multiple_of(2)
        && version.bytes().fold(true, |all, b| all & ((b.wrapping_sub(b'0') < 10) | (b.wrapping_sub(b'a') < 6)));
    let length = if is_hex { version.len() / 2 } else { version.len() };
    ((length as u64) << 1 | u64::from(is_hex)).put(out);
    if is_hex {
        let nibble = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
        out.extend(version.as_bytes().chunks_exact(2).map(|pair| nibble(pair[0]) << 4 | nibble(pair[1])));
    } else {
        out.extend_from_slice(version.as_bytes());
    }
}

pub fn take_version(input: &mut &[u8]) -> Result<String> {
    let header = u64::take(input)?;
    let bytes = take_slice(input, header >> 1)?;
    if header & 1 == 0 {
        return Ok(text(bytes)?.to_owned());
    }
    let mut digits = vec![0; bytes.len() * 2];
    hex::encode_to_slice(bytes, &mut digits).map_err(|_| damaged())?;
    String::from_utf8(digits).map_err(|_| damaged())
}

/// Packs up to 64 booleans into one number.
pub fn put_flags<const N: usize>(flags: [bool; N], out: &mut Vec<u8>) {
    flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u64::from(flag)).put(out);
}

pub fn take_flags<const N: usize>(input: &mut &[u8]) -> Result<[bool; N]> {
    let bits = u64::take(input)?;
    if bits >> N == 0 { Ok(std::array::from_fn(|index| bits >> index & 1 == 1)) } else { Err(damaged()) }
}

/// For an optional value whose presence is recorded in the flags.
pub fn put_some<T: Codec>(value: &Option<T>, out: &mut Vec<u8>) {
    if let Some(value) = value {
        value.put(out);
    }
}

pub fn take_if<T: Codec>(present: bool, input: &mut &[u8]) -> Result<Option<T>> {
    present.then(|| T::take(input)).transpose()
}

impl Codec for u64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<u64> {
        let mut value = 0;
        for (index, &byte) in input.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                *input = &input[index + 1..];
                return Ok(value);
            }
        }
        Err(damaged())
    }
}

impl Codec for u32 {
    fn put(&self, out: &mut Vec<u8>) {
        u64::from(*self).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<u32> {
        u32::try_from(u64::take(input)?).map_err(|_| damaged())
    }
}

impl Codec for i64 {
    fn put(&self, out: &mut Vec<u8>) {
        ((self << 1 ^ self >> 63) as u64).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<i64> {
        u64::take(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }
}

impl Codec for Time {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Time> {
        i64::take(input).map(Time)
    }
}

/// Times that lie close to one already stored take a byte or two.
pub fn put_time_near(base: Time, time: Time, out: &mut Vec<u8>) {
    time.0.wrapping_sub(base.0).put(out);
}

pub fn take_time_near(base: Time, input: &mut &[u8]) -> Result<Time> {
    i64::take(input).map(|offset| Time(base.0.wrapping_add(offset)))
}

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        put_flags([*self], out);
    }

    fn take(input: &mut &[u8]) -> Result<bool> {
        take_flags(input).map(|[flag]| flag)
    }
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Result<String> {
        Ok(text(take_bytes(input)?)?.to_owned())
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        put_some(self, out);
    }

    fn take(input: &mut &[u8]) -> Result<Self> {
        take_if(bool::take(input)?, input)
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self> {
        (0..u64::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<T: Codec> Codec for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(input: &mut &[u8]) -> Result<Self> {
        T::take(input).map(Box::new)
    }
}

/// Stores a struct as its fields, in the order given.
macro_rules! codec_struct {
    ($name:ident { $($field:ident),+ $(,)? }) => {
        impl $crate::model::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::model::codec::Codec::put(&self.$field, out);)+
            }

            fn take(input: &mut &[u8]) -> $crate::model::Result<Self> {
                Ok(Self { $($field: $crate::model::codec::Codec::take(input)?),+ })
            }
        }
    };
}

/// Stores an enum without fields as the number given for each variant.
macro_rules! codec_enum {
    ($name:ident { $($variant:ident = $number:literal),+ $(,)? }) => {
        impl $crate::model::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.push(match self { $(Self::$variant => $number),+ });
            }

            fn take(input: &mut &[u8]) -> $crate::model::Result<Self> {
                match <u64 as $crate::model::codec::Codec>::take(input)? {
                    $($number => Ok(Self::$variant),)+
                    _ => Err($crate::model::codec::damaged()),
                }
            }
        }
    };
}

pub(crate) use {codec_enum, codec_struct};
