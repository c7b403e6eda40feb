//! A queue in which clients take turns, so that one client's flood does not delay the others.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::priority::Priority;

/// Whose turn a call waits for.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub priority: Priority,
    /// Zero is unknown.
    pub client: u64,
    /// How many calls the client may send at each of its turns.
    pub weight: u32,
}

/// Names a client's queue. Its low calls have one of their own.
type Lane = (Priority, u64);

/// An entry's position: its client's queue, and its order within that queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub priority: Priority,
    client: u64,
    pub since: Instant,
    number: u64,
}

/// One queue for each client, served round-robin by weight, and those of low priority only when the others are empty.
/// Within a queue, the oldest request goes first.
#[derive(Debug)]
pub struct FairQueue<T> {
    entries: BTreeMap<Place, T>,
    queues: BTreeMap<Lane, ClientQueue>,
    /// Each queue's priority, next turn and client.
    rotation: BTreeSet<(Priority, u64, u64)>,
    /// Each queue's priority, length and client.
    lengths: BTreeSet<(Priority, u32, u64)>,
    low_queues: u32,
    low_entries: u32,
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
        Self {
            entries,
            queues,
            rotation,
            lengths,
            low_queues: 0,
            low_entries: 0,
            counter: 0,
            is_newest_first: false,
        }
    }
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many entries have `priority` or a higher one.
    pub fn len_down_to(&self, priority: Priority) -> u32 {
        if priority == Priority::Low { self.len() } else { self.len() - self.low_entries }
    }

    /// About how many entries would be served before a new one.
    pub fn ahead_of(&self, turn: Turn) -> u32 {
        let (higher, queues) = match turn.priority {
            Priority::Normal => (0, self.queues.len() as u32 - self.low_queues),
            Priority::Low => (self.len() - self.low_entries, self.low_queues),
        };
        let own = self.queues.get(&(turn.priority, turn.client)).map_or(0, |queue| queue.length);
        let others = (queues - u32::from(own > 0)).saturating_mul(own / turn.weight.max(1) + 1);
        others.saturating_add(higher + own).min(self.len_down_to(turn.priority))
    }

    /// Queues a request that arrived at `since`. One that comes back for another attempt so keeps its place.
    pub fn push(&mut self, Turn { priority, client, weight }: Turn, since: Instant, value: T) -> Place {
        self.counter += 1;
        let place = Place { priority, client, since, number: self.counter };
        let new = ClientQueue { turn: self.counter, weight, served: 0, length: 0, first: place, last: place };
        let queue = self.take_queue((priority, client)).unwrap_or(new);
        let (first, last) = (queue.first.min(place), queue.last.max(place));
        self.put_queue(ClientQueue { weight, length: queue.length + 1, first, last, ..queue });
        self.entries.insert(place, value);
        place
    }

    /// The entry whose turn it is.
    pub fn front(&self) -> Option<(Place, &T)> {
        let &(priority, _, client) = self.rotation.first()?;
        let place = self.end(self.queues.get(&(priority, client))?, self.is_newest_first)?;
        Some((place, self.entries.get(&place)?))
    }

    pub(crate) fn contains(&self, place: Place) -> bool {
        self.entries.contains_key(&place)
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
    pub fn pop(&mut self) -> Option<T> {
        let &(priority, _, client) = self.rotation.first()?;
        let queue = self.take_queue((priority, client))?;
        self.counter += 1;
        let served = (queue.served + 1) % queue.weight.max(1);
        let turn = if served == 0 { self.counter } else { queue.turn };
        self.put_queue(ClientQueue { turn, served, ..queue });
        self.remove(self.end(&queue, self.is_newest_first)?)
    }

    /// Removes the entry that would go last in the longest queue of the lowest priority. Among queues of equal length,
    /// it picks `newcomer`'s.
    pub fn shed(&mut self, newcomer: Turn) -> Option<T> {
        let &(priority, longest, client) = self.lengths.last()?;
        let own = self.queues.get(&(priority, newcomer.client)).filter(|queue| queue.length == longest);
        let queue = own.or(self.queues.get(&(priority, client)))?;
        self.remove(self.end(queue, !self.is_newest_first)?)
    }

    pub fn remove(&mut self, place: Place) -> Option<T> {
        let value = self.entries.remove(&place)?;
        self.is_newest_first &= !self.entries.is_empty();
        if let Some(queue) = self.take_queue((place.priority, place.client)).filter(|queue| queue.length > 1)
        {
            self.put_queue(ClientQueue { length: queue.length - 1, ..queue });
        }
        Some(value)
    }

    fn take_queue(&mut self, (priority, client): Lane) -> Option<ClientQueue> {
        let queue = self.queues.remove(&(priority, client))?;
        self.rotation.remove(&(priority, queue.turn, client));
        self.lengths.remove(&(priority, queue.length, client));
        if priority == Priority::Low {
            self.low_queues -= 1;
            self.low_entries -= queue.length;
        }
        Some(queue)
    }

    fn put_queue(&mut self, queue: ClientQueue) {
        let Place { priority, client, .. } = queue.first;
        self.rotation.insert((priority, queue.turn, client));
        self.lengths.insert((priority, queue.length, client));
        self.queues.insert((priority, client), queue);
        if priority == Priority::Low {
            self.low_queues += 1;
            self.low_entries += queue.length;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn turn(client: u64, weight: u32) -> Turn {
        Turn { priority: Priority::Normal, client, weight }
    }

    #[test]
    fn low_calls_go_last_and_are_shed_first_whatever_their_weight() {
        let (mut turns, now) = (FairQueue::default(), Instant::now());
        let low = Turn { priority: Priority::Low, ..turn(1, 100) };
        for (turn, name) in [(low, 'x'), (low, 'y'), (turn(1, 1), 'a'), (turn(1, 1), 'b'), (turn(1, 1), 'c')]
        {
            turns.push(turn, now, name);
        }
        assert_eq!([turns.ahead_of(turn(2, 1)), turns.ahead_of(low)], [1, 5]);
        assert_eq!(turns.shed(turn(1, 1)), Some('y'));
        assert_eq!(std::iter::from_fn(|| turns.pop()).collect::<String>(), "abcx");
    }

    fn queue(clients: &[u64]) -> FairQueue<(u64, usize)> {
        let (mut turns, now) = (FairQueue::default(), Instant::now());
        for (order, &client) in clients.iter().enumerate() {
            turns.push(turn(client, 1), now, (client, order));
        }
        turns
    }

    #[test]
    fn a_request_that_comes_back_goes_before_newer_ones() {
        let (mut turns, now) = (FairQueue::default(), Instant::now());
        turns.push(turn(1, 1), now + Duration::from_secs(1), "new");
        turns.push(turn(1, 1), now, "refused");
        assert_eq!([turns.pop(), turns.pop(), turns.pop()], [Some("refused"), Some("new"), None]);
    }

    #[test]
    fn a_client_is_served_its_weight_at_each_turn() {
        let (mut turns, now) = (FairQueue::default(), Instant::now());
        for _ in 0..6 {
            turns.push(turn(1, 1), now, 'a');
            turns.push(turn(2, 3), now, 'b');
        }
        assert_eq!(std::iter::from_fn(|| turns.pop()).collect::<String>(), "abbbabbbaaaa");
    }

    #[test]
    fn a_newcomer_waits_for_one_call_of_each_other_client() {
        let turns = queue(&[1, 1, 1, 1, 1, 2, 2, 2]);
        assert_eq!(
            [turns.ahead_of(turn(3, 1)), turns.ahead_of(turn(2, 1)), turns.ahead_of(turn(1, 1))],
            [2, 7, 8]
        );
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
            let (client, order) = queue(&clients).shed(turn(newcomer, 1)).unwrap();
            let length = |client| clients.iter().filter(|&&one| one == client).count();
            prop_assert_eq!(Some(length(client)), (0..5).map(length).max());
            prop_assert!(client == newcomer || length(newcomer) < length(client));
            prop_assert_eq!(Some(order), clients.iter().rposition(|&one| one == client));
        }
    }
}
