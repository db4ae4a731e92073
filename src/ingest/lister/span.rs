//! Where the keys of a range in the store's order lie in the inventory, which is in byte order.

use crate::cache::KeyRange;
use crate::provider::KeyOrder;

/// A stretch of the inventory that holds every key of a range. It may hold others too.
pub struct Span {
    /// It starts with the keys that have this prefix or follow it.
    pub first: String,
    /// It ends with the keys that have this prefix.
    last: Option<String>,
}

/// The characters that some store sorts differently than their bytes do.
fn is_displaced(character: char) -> bool {
    character == '/' || character >= '\u{e000}'
}

impl Span {
    pub fn of(range: &KeyRange, prefix: &str, order: KeyOrder) -> Span {
        let after = range.after.as_deref().unwrap_or(prefix);
        if order == KeyOrder::Bytes {
            return Span { first: after.to_owned(), last: range.through.clone() };
        }
        // Every key of the range has what its two ends share, and next a character that lies between theirs.
        let shared: String = match &range.through {
            Some(through) => after.chars().zip(through.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect(),
            None => prefix.to_owned(),
        };
        let next_in = |end: &str| end.strip_prefix(&shared)?.chars().next().filter(|&it| !is_displaced(it));
        let first = shared.chars().chain(next_in(after)).collect();
        let highest = range.through.as_deref().and_then(next_in).map(|it| it.max('/'));
        Span { first, last: Some(shared.chars().chain(highest).collect()) }
    }

    pub fn ends_before(&self, key: &str, order: KeyOrder) -> bool {
        let Some(last) = self.last.as_deref() else { return false };
        key > last && (order == KeyOrder::Bytes || !key.starts_with(last))
    }
}

impl KeyRange {
    pub fn contains(&self, key: &str, order: KeyOrder) -> bool {
        self.after.as_ref().is_none_or(|after| order.compare(key, after).is_gt())
            && self.through.as_ref().is_none_or(|through| order.compare(key, through).is_le())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_holds_every_key_of_its_range_in_each_order() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut key = || {
            let letters = [' ', '-', '/', '0', 'a', 'b', '\u{d7ff}', '\u{ff5e}', '😀'];
            (0..random.usize(..4)).fold("p/".to_owned(), |key, _| format!("{key}{}", random.choice(letters).unwrap()))
        };
        for round in 0..200_000 {
            let order = [KeyOrder::Bytes, KeyOrder::Utf16, KeyOrder::SlashFirst][round % 3];
            let range = KeyRange { after: (round % 5 > 0).then(&mut key), through: (round % 7 > 0).then(&mut key) };
            let (span, key) = (Span::of(&range, "p/", order), key());
            let is_in_span = key >= span.first && !span.ends_before(&key, order);
            assert!(is_in_span || !range.contains(&key, order), "{key:?} of {range:?} in {order:?}");
        }
    }
}
