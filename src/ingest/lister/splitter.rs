//! Guesses, from one page of a listing, where to cut the keys that follow so that they can be listed in parallel.
//!
//! Keys are read as numbers with a digit at each place. The page shows how fast the deepest changing place moves. A
//! shallower one gets a single trial cut, and more as its cuts turn out to have keys behind them. A wrong guess costs
//! one call and never a key.

use std::collections::{BTreeSet, HashMap};

/// Each cut costs a call, so a piece should be worth more than one.
const PAGES_PER_PIECE: f64 = 2.0;
const MAX_CUTS_PER_PLACE: f64 = 20.0;
/// What a place must promise to get the last cut that can be afforded. With more to spend, less will do.
const LEAST_PROMISE: f64 = 0.7;
/// Scripts from here on have thousands of letters, and those before it have dozens.
const FIRST_IDEOGRAPH: char = '\u{2e80}';

/// A character's folder level, and its offset in that name.
type Place = (usize, usize);

#[derive(Default)]
pub struct Splitter(HashMap<Place, Experience>);

#[derive(Default)]
struct Experience {
    cuts: usize,
    /// The cuts that had more than a page behind them.
    hits: usize,
    /// Keys have been seen to differ here.
    varies: bool,
}

/// A place in the page's last key, and the characters that could stand there in later keys.
struct Opening {
    position: usize,
    later: Vec<char>,
    pages_per_character: f64,
}

fn shared(left: &[char], right: &str) -> usize {
    left.iter().zip(right.chars()).take_while(|(a, b)| **a == *b).count()
}

impl Splitter {
    /// Up to `room` cuts after the page's last key. Every key starts with `prefix`; the page belongs to the range
    /// from `after` through `through`, and is not its last.
    pub fn cuts(
        &mut self,
        page: &[&str],
        prefix: &str,
        (after, through): (Option<&str>, Option<&str>),
        room: usize,
    ) -> Vec<String> {
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Vec::new() };
        let (last, after): (Vec<_>, Vec<_>) = (last.chars().collect(), after.unwrap_or_default().chars().collect());
        let deepest = shared(&last, first);
        if deepest >= last.len() {
            return Vec::new();
        }
        self.after(&last[..deepest]).varies = true;
        if let Some((_, stem)) = after.split_last().filter(|(_, stem)| shared(stem, first) == stem.len()) {
            let cut = self.after(stem);
            if cut.hits < cut.cuts {
                (cut.hits, cut.varies) = (cut.hits + 1, true);
            }
        }
        let mut cuts = Vec::new();
        if room == 0 {
            return cuts;
        }
        let openings = self.openings(page, &last, prefix.chars().count()..deepest + 1, through);
        for Opening { position, later, pages_per_character } in openings.into_iter().rev() {
            let (stem, place) = (&last[..position], self.after(&last[..position]));
            let promise = (place.hits + 1) as f64 / (place.cuts + 1) as f64;
            let pieces = later.len() as f64 * pages_per_character / PAGES_PER_PIECE;
            let wanted = match place.varies {
                _ if promise * (room as f64).sqrt() < LEAST_PROMISE => 0,
                true => (pieces.min(MAX_CUTS_PER_PLACE * promise) as usize).max(usize::from(position < deepest)),
                false => 1,
            };
            let count = wanted.min(later.len()).min(room - cuts.len());
            let spread = (1..=count).map(|index| if place.varies { index * later.len() / (count + 1) } else { 0 });
            cuts.extend(spread.map(|index| stem.iter().chain([&later[index]]).collect::<String>()));
            place.cuts += count;
        }
        cuts
    }

    /// The place that follows these characters.
    fn after(&mut self, stem: &[char]) -> &mut Experience {
        let place = (stem.iter().filter(|c| **c == '/').count(), stem.iter().rev().take_while(|c| **c != '/').count());
        self.0.entry(place).or_default()
    }

    /// Those of `positions` at which later keys are likely to differ, deepest first.
    fn openings(
        &mut self,
        page: &[&str],
        last: &[char],
        positions: std::ops::Range<usize>,
        through: Option<&str>,
    ) -> Vec<Opening> {
        let deepest = positions.end - 1;
        let at = |position: usize| page.iter().filter_map(move |key| key.chars().nth(position));
        let spanned = at(deepest).collect::<BTreeSet<_>>();
        let run_start = last[..deepest].iter().rposition(|c| !c.is_alphanumeric()).map_or(0, |index| index + 1);
        let in_run: BTreeSet<char> =
            at(deepest + 1).chain(spanned.iter().copied()).filter(char::is_ascii_alphanumeric).collect();
        let bounded_at = through.map_or(0, |through| shared(last, through));
        let bound = through.and_then(|through| through.chars().nth(bounded_at));

        let (mut openings, mut pages_per_character) = (Vec::new(), 1.0 / spanned.len() as f64);
        for position in positions.rev().take_while(|position| *position >= bounded_at) {
            let own = last[position];
            let like_page = position >= run_start && in_run.len() >= 10 && in_run.contains(&own);
            let is_digit = like_page || own.is_ascii_digit() || self.after(&last[..position]).varies;
            if !(is_digit || position == 0 || "/=".contains(last[position - 1])) {
                continue;
            }
            let mut later = match spanned.first() {
                _ if like_page => in_run.iter().copied().collect(),
                Some(&first) if position == deepest && !first.is_ascii() && spanned.len() > 2 => {
                    at_the_same_pace(first, own, spanned.len())
                }
                _ => alphabet_of(own),
            };
            let (radix, end) = (later.len() as f64, bound.filter(|_| position == bounded_at).unwrap_or(char::MAX));
            later.retain(|&next| own < next && next < end);
            openings.push(Opening { position, later, pages_per_character });
            if is_digit {
                pages_per_character *= radix;
            }
        }
        openings
    }
}

fn alphabet_of(character: char) -> Vec<char> {
    let doubling_steps = |count| (0..count).filter_map(|power| char::from_u32(character as u32 + (1 << power)));
    match character {
        '0'..='9' => ('0'..='9').collect(),
        'a'..='z' => ('a'..='z').collect(),
        'A'..='Z' => ('A'..='Z').chain(['a']).collect(),
        _ if character.is_ascii() => vec!['0', 'A', 'a'],
        ..FIRST_IDEOGRAPH => doubling_steps(7).collect(),
        _ => doubling_steps(15).collect(),
    }
}

/// Goes on for some pages from one that had `count` characters, from `first` to `last`.
fn at_the_same_pace(first: char, last: char, count: usize) -> Vec<char> {
    let step = ((last as usize).saturating_sub(first as usize) / count).max(1);
    (last..=char::MAX).step_by(step).take(count * MAX_CUTS_PER_PLACE as usize).collect()
}
