//! A queue in which clients take turns, so that one client's flood does not delay the others.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

/// An entry's position: its client's queue, and its order within that queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    client: u64,
    since: Instant,
    number: u64,
}

/// One queue for each client, served round-robin by weight. Within a queue, the oldest request goes first.
#[derive(Debug)]
pub(crate) struct FairQueue<T> {
    entries: BTreeMap<Place, T>,
    queues: BTreeMap<u64, ClientQueue>,
    /// Each queue's next turn and its client.
    rotation: BTreeSet<(u64, u64)>,
    /// Each queue's length and its client.
    lengths: BTreeSet<(u32, u64)>,
    counter: u64,
    /// Callers are giving up in it, so those who have waited longest would be gone before their answer.
    is_newest_first: bool,
}

#[derive(Clone, Copy, Debug)]
struct ClientQueue {
    turn: u64,
    /// How many entries it is served at each turn, and how many it has been in this one.
    weight: u32,
    served: u32,
    length: u32,
    /// Bounds the places of its entries, so that its first and last can be looked up.
    first: Place,
    last: Place,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        let (entries, queues, rotation, lengths) = Default::default();
        Self { entries, queues, rotation, lengths, counter: 0, is_newest_first: false }
    }
}

impl<T> FairQueue<T> {
    pub(crate) fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    /// About how many entries would be served before a new one of `client`'s.
    pub(crate) fn ahead_of(&self, client: u64) -> u32 {
        let own = self.queues.get(&client).map_or(0, |queue| queue.length);
        let others = self.queues.len() as u32 - u32::from(own > 0);
        others.saturating_mul(own + 1).saturating_add(own).min(self.len())
    }

    /// Queues a request that arrived at `since`. One that comes back for another attempt so keeps its place.
    pub(crate) fn push(&mut self, (client, weight): (u64, u32), since: Instant, value: T) -> Place {
        self.counter += 1;
        let place = Place { client, since, number: self.counter };
        let new = ClientQueue { turn: self.counter, weight, served: 0, length: 0, first: place, last: place };
        let queue = self.take_queue(client).unwrap_or(new);
        let (first, last) = (queue.first.min(place), queue.last.max(place));
        self.put_queue(client, ClientQueue { weight, length: queue.length + 1, first, last, ..queue });
        self.entries.insert(place, value);
        place
    }

    /// When the entry arrived whose turn it is.
    pub(crate) fn next_since(&self) -> Option<Instant> {
        Some(self.end(self.queues.get(&self.rotation.first()?.1)?, self.is_newest_first)?.since)
    }

    fn end(&self, queue: &ClientQueue, is_newest: bool) -> Option<Place> {
        let mut entries = self.entries.range(queue.first..=queue.last);
        Some(*if is_newest { entries.next_back() } else { entries.next() }?.0)
    }

    /// Serves each client's newest entry first, until the queue is empty.
    pub(crate) fn serve_newest_first(&mut self) {
        self.is_newest_first = !self.entries.is_empty();
    }

    /// Takes the entry whose turn it is.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let &(_, client) = self.rotation.first()?;
        let queue = self.take_queue(client)?;
        self.counter += 1;
        let served = (queue.served + 1) % queue.weight.max(1);
        let turn = if served == 0 { self.counter } else { queue.turn };
        self.put_queue(client, ClientQueue { turn, served, ..queue });
        self.remove(self.end(&queue, self.is_newest_first)?)
    }

    /// Removes the entry of the longest queue that would go last. Among queues of equal length, it picks `newcomer`'s.
    pub(crate) fn shed(&mut self, newcomer: u64) -> Option<T> {
        let &(longest, client) = self.lengths.last()?;
        let own = self.queues.get(&newcomer).filter(|queue| queue.length == longest);
        let queue = own.or(self.queues.get(&client))?;
        self.remove(self.end(queue, !self.is_newest_first)?)
    }

    pub(crate) fn remove(&mut self, place: Place) -> Option<T> {
        let value = self.entries.remove(&place)?;
        self.is_newest_first &= !self.entries.is_empty();
        if let Some(queue) = self.take_queue(place.client).filter(|queue| queue.length > 1) {
            self.put_queue(place.client, ClientQueue { length: queue.length - 1, ..queue });
        }
        Some(value)
    }

    fn take_queue(&mut self, client: u64) -> Option<ClientQueue> {
        let queue = self.queues.remove(&client)?;
        self.rotation.remove(&(queue.turn, client));
        self.lengths.remove(&(queue.length, client));
        Some(queue)
    }

    fn put_queue(&mut self, client: u64, queue: ClientQueue) {
        self.rotation.insert((queue.turn, client));
        self.lengths.insert((queue.length, client));
        self.queues.insert(client, queue);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn queue(clients: &[u64]) -> FairQueue<(u64, usize)> {
        let (mut turns, now) = (FairQueue::default(), Instant::now());
        for (order, &client) in clients.iter().enumerate() {
            turns.push((client, 1), now, (client, order));
        }
        turns
    }

    #[test]
    fn a_request_that_comes_back_goes_before_newer_ones() {
        let (mut turns, now) = (FairQueue::default(), Instant::now());
        turns.push((1, 1), now + Duration::from_secs(1), "new");
        turns.push((1, 1), now, "refused");
        assert_eq!([turns.pop(), turns.pop(), turns.pop()], [Some("refused"), Some("new"), None]);
    }

    #[test]
    fn a_client_is_served_its_weight_at_each_turn() {
        let (mut turns, now) = (FairQueue::default(), Instant::now());
        for _ in 0..6 {
            turns.push((1, 1), now, 'a');
            turns.push((2, 3), now, 'b');
        }
        assert_eq!(std::iter::from_fn(|| turns.pop()).collect::<String>(), "abbbabbbaaaa");
    }

    #[test]
    fn a_newcomer_waits_for_one_call_of_each_other_client() {
        let turns = queue(&[1, 1, 1, 1, 1, 2, 2, 2]);
        assert_eq!([turns.ahead_of(3), turns.ahead_of(2), turns.ahead_of(1)], [2, 7, 8]);
    }

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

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
            prop_assert!(turns.queues.is_empty() && turns.rotation.is_empty() && turns.lengths.is_empty());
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
