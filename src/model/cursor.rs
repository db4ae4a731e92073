//! Read positions, and their opaque text form.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::codec::{Codec, codec_struct};
use super::{Code, Error, Result};

/// How far a reader has come in one location.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Every event up to here has been read.
    pub after: u64,
    pub catch_up: Option<CatchUp>,
}

/// A pass over the inventory that stands in for the log between `after` and `through`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatchUp {
    pub through: u64,
    pub last_key: Option<String>,
}

impl Position {
    pub fn at(after: u64) -> Position {
        Position { after, catch_up: None }
    }

    pub fn catching_up(after: u64, through: u64) -> Position {
        Position { after, catch_up: Some(CatchUp { through, last_key: None }) }
    }

    /// The highest log position that this one depends on.
    pub fn reach(&self) -> u64 {
        self.catch_up.as_ref().map_or(self.after, |catch_up| catch_up.through)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    /// The start of the service that issued it, which stands for the cache's whole history until then.
    pub epoch: u64,
    pub location: u32,
    pub prefix: String,
    pub glob: Option<String>,
    pub skips_existing: bool,
    pub position: Position,
}

/// A place in a list of files or records, which has no history to go wrong.
#[derive(Clone, Debug, PartialEq)]
pub struct PageCursor {
    pub last_key: String,
}

codec_struct!(CatchUp { through, last_key });
codec_struct!(Position { after, catch_up });
codec_struct!(Cursor { epoch, location, prefix, glob, skips_existing, position });
codec_struct!(PageCursor { last_key });

/// A value that clients hold as text. A checksum catches one that was cut short or mistyped.
pub trait Opaque: Codec {
    /// Tells the kinds and their formats apart.
    const FORM: u8;

    fn encode(&self) -> String {
        let mut bytes = vec![Self::FORM];
        self.put(&mut bytes);
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        URL_SAFE_NO_PAD.encode(bytes)
    }

    fn decode(text: &str) -> Result<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.trim()).unwrap_or_default();
        let checked = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_be_bytes() == **sum);
        checked.and_then(|(body, _)| Self::from_bytes(body.strip_prefix(&[Self::FORM])?).ok()).ok_or_else(|| {
            Error::new(Code::CursorInvalid, "the cursor is damaged, or was not made by this call")
                .hint("Send the cursor exactly as the last answer gave it.")
        })
    }
}

impl Opaque for Cursor {
    const FORM: u8 = 1;
}

impl PageCursor {
    /// The key to go on after, unless the list is to be read from its start.
    pub fn after(text: Option<&str>) -> Result<Option<String>> {
        let cursor = text.filter(|text| !text.is_empty()).map(PageCursor::decode).transpose()?;
        Ok(cursor.map(|cursor| cursor.last_key).filter(|key| !key.is_empty()))
    }
}

impl Opaque for PageCursor {
    const FORM: u8 = 2;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_cursor_is_never_misread() {
        let position = Position { after: 7, catch_up: Some(CatchUp { through: 900, last_key: Some("in/é".into()) }) };
        let cursor =
            Cursor { epoch: 99, location: 3, prefix: "in/".into(), glob: None, skips_existing: true, position };
        let text = cursor.encode();
        assert_eq!(Cursor::decode(&text).unwrap(), cursor);
        assert!(PageCursor::decode(&text).is_err());
        for index in 0..text.len() {
            assert!(Cursor::decode(&text[..index]).is_err());
            let mut mangled = text.clone();
            mangled.replace_range(index..=index, if &text[index..=index] == "x" { "y" } else { "x" });
            assert_eq!(Cursor::decode(&mangled).unwrap_err().code, Code::CursorInvalid);
        }
    }
}
