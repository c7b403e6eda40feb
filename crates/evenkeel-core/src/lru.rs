//! A small least-recently-used map.

use std::collections::BTreeMap;

/// A map of at most `CAPACITY` entries that forgets what has gone longest unused. It is ordered, so that runs repeat
/// exactly.
///
/// Entries live in two generations. When the young one is full the old one is dropped, and a look-up moves
/// an entry back to the young one.
#[derive(Debug)]
pub struct Lru<K, V, const CAPACITY: usize> {
    young: BTreeMap<K, V>,
    old: BTreeMap<K, V>,
}

impl<K, V, const CAPACITY: usize> Default for Lru<K, V, CAPACITY> {
    fn default() -> Self {
        Self { young: BTreeMap::new(), old: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V: Clone, const CAPACITY: usize> Lru<K, V, CAPACITY> {
    /// The value at `key`, which now counts as used.
    pub fn get(&mut self, key: K) -> Option<V> {
        if let Some(value) = self.young.get(&key) {
            return Some(value.clone());
        }
        let value = self.old.remove(&key)?;
        self.insert(key, value.clone());
        Some(value)
    }

    pub fn get_or_insert(&mut self, key: K, make: impl FnOnce() -> V) -> V {
        self.get(key.clone()).unwrap_or_else(|| {
            let value = make();
            self.insert(key, value.clone());
            value
        })
    }

    /// Adds an entry, which may push out the ones longest unused.
    pub fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= CAPACITY / 2 {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.young.values().chain(self.old.values())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_in_use_outlives_a_flood_of_new_ones() {
        let mut map = Lru::<_, _, 8>::default();
        map.insert(0, "busy");
        for key in 1..1000 {
            map.insert(key, "once");
            assert_eq!(map.get(0), Some("busy"));
            assert!(map.values().count() <= 8);
        }
        assert_eq!(map.get(1), None);
    }
}
