//! Every order and repetition of one key's notices, mixed with listings and probes, ends in the store's true state.

use fastrand::Rng;

use super::*;
use crate::model::codec::Codec;
use crate::model::notice::Write;

const POLICY: Policy =
    Policy { settle: Duration::from_secs(300), waits_for_close: false, rechecks: false, is_catching_up: false };

/// What the key holds after a step of its history: a version and the number of its life, or nothing.
type Held = Option<(String, usize)>;

struct Trial {
    history: Vec<Held>,
    sequenced: bool,
    /// How many steps of the history have happened.
    happened: usize,
    rules: Rules,
    entry: Entry,
    /// Answers of the store that are on their way.
    answers: Vec<Evidence>,
    /// For the report of a failure.
    steps: Vec<(usize, Evidence, Vec<Kind>)>,
}

fn time(step: usize) -> Time {
    Time(10_000 * step as i64)
}

impl Trial {
    fn new(history: &[Held], sequenced: bool) -> Trial {
        let rules = Rules::new(POLICY, Time(0), Time(0), 0, 0);
        Trial {
            history: history.into(),
            sequenced,
            happened: 0,
            rules,
            entry: Entry::default(),
            answers: Vec::new(),
            steps: Vec::new(),
        }
    }

    fn apply(&mut self, evidence: Evidence) {
        (self.rules.tick, self.rules.now) =
            (self.rules.tick + 1, time(self.happened) + Duration::from_millis(self.rules.tick));
        let (stored, logged) = (self.entry.clone(), self.rules.changes.len());
        self.rules.apply(&mut self.entry, evidence.clone());
        self.steps.push((
            self.happened,
            evidence,
            self.rules.changes[logged..].iter().map(|change| change.kind).collect(),
        ));
        assert!(self.entry == stored || self.entry.touched == self.rules.tick, "a change that would not be stored");
        assert_eq!(Entry::from_bytes(&self.entry.to_bytes()).unwrap(), self.entry);
    }

    fn deliver(&mut self, step: usize) {
        self.happened = self.happened.max(step + 1);
        let written = |(version, _): &(String, usize)| {
            Action::Written(Write { version: Some(version.clone()), size: Some(1), ..Write::default() })
        };
        let action = self.history[step].as_ref().map_or(Action::Removed { tag: None }, written);
        self.apply(Evidence::Notice {
            action,
            order: self.sequenced.then(|| (step as u64 + 1).into()).into(),
            time: Some(time(step + 1)),
        });
    }

    fn ask(&self, source: Source) -> Evidence {
        let held = self.history[..self.happened].last().cloned().flatten();
        Evidence::Seen {
            sighting: held.map(|(version, _)| Sighting::finished(version, 1, time(self.happened))),
            asked: self.rules.tick,
            source,
        }
    }

    /// Lets the store move on, or asks it, or takes in one of its answers.
    fn interfere(&mut self, random: &mut Rng) {
        match random.u8(..5) {
            0 => self.happened = self.history.len().min(self.happened + 1),
            1 => self.answers.push(self.ask(Source::Reconciliation)),
            2 if self.entry.probe_at.is_some() => self.answers.push(self.ask(Source::Probe)),
            _ if !self.answers.is_empty() => {
                let answer = self.answers.remove(random.usize(..self.answers.len()));
                self.apply(answer);
            }
            _ => {}
        }
    }

    fn finish_and_check(mut self, context: &dyn Fn() -> String) {
        std::mem::take(&mut self.answers).into_iter().for_each(|answer| self.apply(answer));
        if self.entry.probe_at.is_some() {
            self.apply(self.ask(Source::Probe));
        }
        let (truth, changes) = (self.history.last().unwrap(), &self.rules.changes);
        let context = || {
            self.steps
                .iter()
                .fold(format!("{}: {:?}", context(), self.history), |text, step| format!("{text}\n{step:?}"))
        };
        assert_eq!(
            self.entry.file.as_ref().map(|file| &file.version),
            truth.as_ref().map(|(version, _)| version),
            "{}",
            context()
        );
        assert_eq!(self.entry.probe_at, None, "{}", context());

        let life_of =
            |change: &Change| self.history.iter().flatten().find(|(version, _)| *version == change.version).unwrap().1;
        let arrivals: Vec<_> = changes.iter().filter(|change| change.kind == Kind::Created).map(life_of).collect();
        assert!(arrivals.is_sorted_by(|a, b| a < b), "an arrival was announced twice; {}", context());
        if let Some((_, life)) = truth {
            assert_eq!(arrivals.last(), Some(life), "the surviving file was not announced; {}", context());
        }
    }
}

/// Every history of writes and deletes that has this many steps and starts with a write.
fn histories(steps: usize) -> impl Iterator<Item = Vec<Held>> {
    (0..1 << (steps - 1)).map(move |deletes: usize| {
        let is_delete = |step: usize| (deletes << 1) >> step & 1 == 1;
        (0..steps)
            .map(|step| {
                (!is_delete(step))
                    .then(|| (format!("v{step}"), (0..step).filter(|&earlier| is_delete(earlier)).count()))
            })
            .collect()
    })
}

fn orders(steps: usize) -> Vec<Vec<usize>> {
    (0..steps).fold(vec![Vec::new()], |orders, step| {
        orders
            .iter()
            .flat_map(|order| (0..=order.len()).map(move |place| [&order[..place], &[step], &order[place..]].concat()))
            .collect()
    })
}

#[test]
fn every_order_of_notices_with_repeats_and_listings_ends_in_the_true_state() {
    for (history, sequenced) in
        (1..=5).flat_map(histories).flat_map(|history| [(history.clone(), true), (history, false)])
    {
        for (seed, order) in (0..).zip(orders(history.len()).iter().flat_map(|order| [order; 12])) {
            let (mut trial, mut random) = (Trial::new(&history, sequenced), Rng::with_seed(seed));
            let noise = seed % 4;
            for (place, &step) in order.iter().enumerate() {
                (0..random.u64(..=2 * noise)).for_each(|_| trial.interfere(&mut random));
                trial.deliver(step);
                (0..random.u64(..=noise) / 2).for_each(|_| trial.deliver(order[random.usize(..=place)]));
            }
            trial.finish_and_check(&|| format!("seed {seed}, order {order:?}, sequenced {sequenced}"));
        }
    }
}

#[test]
fn the_ordinary_create_needs_no_probe_and_the_same_content_again_is_no_event() {
    let same = [Some(("v".to_owned(), 0)), Some(("v".to_owned(), 0))];
    let mut trial = Trial::new(&same, true);
    trial.deliver(0);
    trial.deliver(1);
    assert_eq!((trial.entry.probe_at, trial.rules.changes.len()), (None, 1));
}

#[test]
fn the_same_content_after_a_delete_is_an_arrival_in_every_order() {
    for order in orders(3).into_iter().filter(|order| order[0] == 0) {
        let mut trial = Trial::new(&[Some(("v".into(), 0)), None, Some(("v".into(), 1))], true);
        order.iter().chain(&order).for_each(|&step| trial.deliver(step));
        assert_eq!(trial.rules.changes.iter().filter(|change| change.kind == Kind::Created).count(), 2, "{order:?}");
    }
}
