//! A queue in which clients take turns, so that one client's flood does not delay the others.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

/// An entry's place: its client's line, and its order within that line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    client: u64,
    since: Instant,
    number: u64,
}

/// One line for each client, served in rotation. Within a line, the oldest request goes first.
#[derive(Debug)]
pub(crate) struct Turns<T> {
    entries: BTreeMap<Place, T>,
    lines: BTreeMap<u64, Line>,
    /// Each line's next turn and its client.
    rotation: BTreeSet<(u64, u64)>,
    /// Each line's length and its client.
    lengths: BTreeSet<(u32, u64)>,
    counter: u64,
}

#[derive(Clone, Copy, Debug)]
struct Line {
    turn: u64,
    length: u32,
    /// Bounds the places of its entries, so that its first and last can be looked up.
    first: Place,
    last: Place,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        let (entries, lines, rotation, lengths) = Default::default();
        Self { entries, lines, rotation, lengths, counter: 0 }
    }
}

impl<T> Turns<T> {
    pub(crate) fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    /// About how many entries would be served before a new one of `client`'s.
    pub(crate) fn ahead_of(&self, client: u64) -> u32 {
        let own = self.lines.get(&client).map_or(0, |line| line.length);
        let others = self.lines.len() as u32 - u32::from(own > 0);
        others.saturating_mul(own + 1).saturating_add(own).min(self.len())
    }

    /// Queues a request that arrived at `since`. One that comes back for another attempt so keeps its place.
    pub(crate) fn push(&mut self, client: u64, since: Instant, value: T) -> Place {
        self.counter += 1;
        let place = Place { client, since, number: self.counter };
        let new = Line { turn: self.counter, length: 0, first: place, last: place };
        let line = self.take_line(client).unwrap_or(new);
        let (first, last) = (line.first.min(place), line.last.max(place));
        self.put_line(client, Line { length: line.length + 1, first, last, ..line });
        self.entries.insert(place, value);
        place
    }

    /// Takes the entry whose turn it is.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let &(_, client) = self.rotation.first()?;
        let line = self.take_line(client)?;
        self.counter += 1;
        self.put_line(client, Line { turn: self.counter, ..line });
        self.remove(*self.entries.range(line.first..).next()?.0)
    }

    /// Takes the newest entry of the longest line. Among lines of one length, `newcomer`'s gives way.
    pub(crate) fn shed(&mut self, newcomer: u64) -> Option<T> {
        let &(longest, client) = self.lengths.last()?;
        let own = self.lines.get(&newcomer).filter(|line| line.length == longest);
        let line = own.or(self.lines.get(&client))?;
        self.remove(*self.entries.range(..=line.last).next_back()?.0)
    }

    pub(crate) fn remove(&mut self, place: Place) -> Option<T> {
        let value = self.entries.remove(&place)?;
        if let Some(line) = self.take_line(place.client).filter(|line| line.length > 1) {
            self.put_line(place.client, Line { length: line.length - 1, ..line });
        }
        Some(value)
    }

    fn take_line(&mut self, client: u64) -> Option<Line> {
        let line = self.lines.remove(&client)?;
        self.rotation.remove(&(line.turn, client));
        self.lengths.remove(&(line.length, client));
        Some(line)
    }

    fn put_line(&mut self, client: u64, line: Line) {
        self.rotation.insert((line.turn, client));
        self.lengths.insert((line.length, client));
        self.lines.insert(client, line);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn queue(clients: &[u64]) -> Turns<(u64, usize)> {
        let (mut turns, now) = (Turns::default(), Instant::now());
        for (order, &client) in clients.iter().enumerate() {
            turns.push(client, now, (client, order));
        }
        turns
    }

    #[test]
    fn a_request_that_comes_back_goes_before_newer_ones() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        turns.push(1, now + Duration::from_secs(1), "new");
        turns.push(1, now, "refused");
        assert_eq!([turns.pop(), turns.pop(), turns.pop()], [Some("refused"), Some("new"), None]);
    }

    #[test]
    fn a_newcomer_waits_for_one_call_of_each_other_client() {
        let turns = queue(&[1, 1, 1, 1, 1, 2, 2, 2]);
        assert_eq!([turns.ahead_of(3), turns.ahead_of(2), turns.ahead_of(1)], [2, 7, 8]);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn no_client_is_served_twice_while_another_waits(clients in prop::collection::vec(0..5u64, 0..200)) {
            let mut turns = queue(&clients);
            let served: Vec<_> = std::iter::from_fn(|| turns.pop()).collect();
            prop_assert_eq!(served.len(), clients.len());
            let round = |at: usize| served[..at].iter().filter(|(client, _)| *client == served[at].0).count();
            for at in 1..served.len() {
                prop_assert!(round(at - 1) <= round(at));
                prop_assert!(served[..at].iter().all(|&(client, order)| client != served[at].0 || order < served[at].1));
            }
            prop_assert!(turns.lines.is_empty() && turns.rotation.is_empty() && turns.lengths.is_empty());
        }

        #[test]
        fn shedding_takes_the_newest_of_a_longest_line(clients in prop::collection::vec(0..5u64, 1..100), newcomer in 0..5u64) {
            let (client, order) = queue(&clients).shed(newcomer).unwrap();
            let length = |client| clients.iter().filter(|&&one| one == client).count();
            prop_assert_eq!(Some(length(client)), (0..5).map(length).max());
            prop_assert!(client == newcomer || length(newcomer) < length(client));
            prop_assert_eq!(Some(order), clients.iter().rposition(|&one| one == client));
        }
    }
}
