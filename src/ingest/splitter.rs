//! Guesses, from one page of a listing, where to cut the keys that follow so that they can be listed in parallel.
//!
//! Keys are read as numbers with a digit at each position. The page shows how fast the deepest changing position
//! moves; a shallower one gets a single trial cut until some page has shown that it changes too. A wrong guess costs
//! one call and never a key.

use std::collections::BTreeSet;

/// Each cut costs a call, so a piece should be worth several.
const PAGES_PER_PIECE: f64 = 3.0;
const MAX_CUTS_PER_POSITION: usize = 20;

#[derive(Default)]
pub struct Splitter {
    /// The positions at which keys have been seen to differ.
    varying: BTreeSet<usize>,
}

fn shared(left: &[char], right: &str) -> usize {
    left.iter().zip(right.chars()).take_while(|(a, b)| **a == *b).count()
}

impl Splitter {
    /// Cuts after the page's last key, those that promise the largest pieces first. Every key starts with `prefix`;
    /// the page belongs to the range from `after` through `through`.
    pub fn cuts(&mut self, page: &[&str], prefix: &str, after: Option<&str>, through: Option<&str>) -> Vec<String> {
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Vec::new() };
        let last: Vec<char> = last.chars().collect();
        let deepest = shared(&last, first);
        if deepest >= last.len() {
            return Vec::new();
        }
        self.varying.insert(deepest);
        // A range that starts at a cut, and has keys under that cut, shows that the cut's position changes.
        self.varying
            .extend(after.filter(|cut| first.starts_with(cut)).and_then(|cut| cut.chars().count().checked_sub(1)));

        let at = |position: usize| page.iter().filter_map(move |key| key.chars().nth(position));
        let spanned = at(deepest).collect::<BTreeSet<_>>();
        let run_start = last[..deepest].iter().rposition(|c| !c.is_alphanumeric()).map_or(0, |index| index + 1);
        let in_run: BTreeSet<char> =
            at(deepest + 1).chain(spanned.iter().copied()).filter(|c| c.is_alphanumeric()).collect();
        let shallowest = through.map_or(0, |through| shared(&last, through)).max(prefix.chars().count());

        let (mut cuts, mut pages_per_step) = (Vec::new(), 1.0 / spanned.len() as f64);
        for position in (shallowest..=deepest).rev() {
            let (own, varies) = (last[position], self.varying.contains(&position));
            let like_page = position >= run_start && in_run.len() >= 10 && in_run.contains(&own);
            let starts_word = position == 0 || last[position - 1] == '/';
            if !(varies || like_page || own.is_ascii_digit() || starts_word) {
                continue;
            }
            let alphabet = if like_page { in_run.iter().copied().collect() } else { alphabet_of(own) };
            let later = alphabet.iter().filter(|&&next| next > own);
            let step = ((PAGES_PER_PIECE / pages_per_step).ceil() as usize)
                .max(alphabet.len().div_ceil(MAX_CUTS_PER_POSITION));
            let chosen: Vec<_> = match (varies, position == deepest) {
                (true, true) => later.skip(step - 1).step_by(step).collect(),
                (true, false) => later.step_by(step).collect(),
                (false, _) => later.take(1).collect(),
            };
            cuts.extend(chosen.into_iter().rev().map(|next| last[..position].iter().chain([next]).collect::<String>()));
            if varies || like_page || own.is_ascii_digit() {
                pages_per_step *= alphabet.len() as f64;
            }
        }
        cuts.reverse();
        cuts
    }
}

fn alphabet_of(character: char) -> Vec<char> {
    match character {
        '0'..='9' => ('0'..='9').collect(),
        'a'..='z' => ('a'..='z').collect(),
        'A'..='Z' => ('A'..='Z').chain(['a']).collect(),
        _ if character.is_ascii() => vec!['0', 'A', 'a'],
        _ => (character..=char::MAX).take(32).collect(),
    }
}
