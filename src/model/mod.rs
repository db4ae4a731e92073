//! The vocabulary that every other module shares, and the rules that turn evidence into events.

pub mod change;
pub mod clock;
pub mod codec;
pub mod cursor;
pub mod disk;
pub mod entry;
pub mod error;
pub mod filter;
pub mod members;
pub mod notice;
pub mod record;
pub mod rules;
pub mod time;
pub mod url;
pub mod wire;

pub use error::{Code, Error, Result};
pub use time::{Interval, Time};

/// A number from the operating system's generator, for identities that must never repeat.
pub fn random_id() -> u64 {
    getrandom::u64().expect("the operating system has no random numbers")
}

/// An unguessable text, for tokens and leases.
pub fn random_secret() -> String {
    format!("{:016x}{:016x}", random_id(), random_id())
}

/// Names appear in URLs, file names and environment variables, so they are kept plain.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=128).contains(&name.len()) && name.bytes().all(plain) && !name.starts_with('.') {
        return Ok(());
    }
    Err(Error::bad_request(format!("{name:?} cannot name a {what}"))
        .hint("Use 1 to 128 letters, digits, hyphens, underscores and dots, and do not start with a dot."))
}

/// The longest start of `text` that fits in `max_bytes`.
pub fn clip(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
