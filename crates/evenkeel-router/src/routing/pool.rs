//! A pool of equal deployments. A consistent hash gives each conversation its own order of the members.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use crate::ParsedRequest;
use crate::upstream::Upstream;
use evenkeel_core::policy::pool::order;
use evenkeel_providers::opening::opening;

/// The most members that one request may try. It compares as many, so that its cost does not grow with the pool.
pub const MOST_MEMBERS_TRIED: usize = 8;
/// It looks further while all that it has seen are full.
const MOST_MEMBERS_COMPARED: usize = 32;
/// In a larger pool, only this many are the conversation's own. The rest change with each request, so that many
/// requests with one opening can use the whole pool.
const OWN_MEMBERS: usize = 4;
/// The golden ratio of the ring, by which successive points fall evenly over it.
const STRIDE: u32 = 0x9E37_79B9;
const POINTS_FOR_EACH_WEIGHT: u32 = 64;

pub(crate) struct Pool {
    /// Points, which depend only on a member's name, each with the member's place in the table's `upstreams`.
    ring: Vec<(u32, u32)>,
    members: usize,
    /// Where the next request looks for members that are not its conversation's own.
    next_point: AtomicU32,
}

impl Pool {
    pub(super) fn new(members: &[usize], upstreams: &[Upstream]) -> Self {
        let mut ring = Vec::new();
        for &index in members {
            let upstream = &upstreams[index];
            let mut bytes = vec![0; 4 * (POINTS_FOR_EACH_WEIGHT * upstream.weight) as usize];
            let name = [upstream.name(), upstream.model.as_deref().unwrap_or_default()].join("\n");
            blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut bytes);
            ring.extend(bytes.as_chunks().0.iter().map(|&point| (u32::from_le_bytes(point), index as u32)));
        }
        ring.sort_unstable();
        Self { ring, members: members.len(), next_point: AtomicU32::new(0) }
    }

    /// The member of each point, once round the ring from `start`.
    fn walk(&self, start: u32) -> impl Iterator<Item = usize> {
        let (before, after) = self.ring.split_at(self.ring.partition_point(|&(point, _)| point < start));
        after.iter().chain(before).map(|&(_, index)| index as usize)
    }

    /// The members to try, among those that `accepts` lets through. Any that are not healthy come last.
    pub(super) fn choose(
        &self,
        upstreams: &[Upstream],
        parsed: &ParsedRequest,
        accepts: impl Fn(&Upstream) -> bool,
    ) -> impl Iterator<Item = usize> {
        let (mut points, now) = (self.walk(opening(&parsed.body) as u32), Instant::now());
        let (mut seen, mut healthy, mut others) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(index) = points.next() {
            if seen.contains(&index) {
                continue;
            }
            seen.push(index);
            let upstream = &upstreams[index];
            if accepts(upstream) {
                match upstream.scope(parsed).load(parsed.class, now) {
                    Ok(mut load) => {
                        load.weight = upstream.weight.into();
                        healthy.push((index, load));
                        if healthy.len() == OWN_MEMBERS && self.members > MOST_MEMBERS_TRIED {
                            points = self.walk(self.next_point.fetch_add(STRIDE, Relaxed));
                        }
                    }
                    Err(true) => others.insert(0, index),
                    Err(false) => others.push(index),
                }
            }
            let has_enough = healthy.len() >= MOST_MEMBERS_TRIED
                && (healthy.len() == MOST_MEMBERS_COMPARED || healthy.iter().any(|(_, load)| !load.is_full));
            if has_enough || seen.len() == self.members {
                break;
            }
        }
        order(&mut healthy);
        // One place is kept for a member that is not healthy, or in a large pool it would never be probed.
        healthy.truncate(MOST_MEMBERS_TRIED - usize::from(!others.is_empty()));
        healthy.into_iter().map(|(index, _)| index).chain(others).take(MOST_MEMBERS_TRIED)
    }
}
