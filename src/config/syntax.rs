//! TOML errors, reworded to name the line and the nearest right key.

use serde::de::DeserializeOwned;

use crate::model::{Error, Result};

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        // The line itself is left out, since it may hold a secret.
        let start = error.span().map_or(0, |span| span.start).min(text.len());
        let line = 1 + text.as_bytes()[..start].iter().filter(|&&byte| byte == b'\n').count();
        let message = error.message().trim();
        let curly = text.lines().nth(line - 1).is_some_and(|line| line.contains(['“', '”', '‘', '’']));
        let cause = match misspelling(message) {
            Some(cause) => cause,
            None if curly => format!("{message}; the line has curly quotes, and TOML needs straight ones"),
            None => message.replace("f64", "a number"),
        };
        Error::bad_request(format!("line {line}: {cause}"))
    })
}

/// serde's message is "unknown field `a`, expected one of `b`, `c`".
fn misspelling(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let wrong = quoted.next()?;
    let likeness = |key: &&str| strsim::jaro_winkler(&wrong.to_lowercase(), key);
    let nearest = quoted.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(format!("unknown key `{wrong}`; the nearest known key is `{nearest}`"))
}
