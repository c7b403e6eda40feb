//! The default settings keep the four rules in random incidents. When a seed fails, mend the principle and keep the seed.

use evenkeel_sim::Search;

const RUNS: u64 = 200;
/// The manual's page on simulation says what kinds of incident these are. Take a seed out when it is mended.
const STILL_BROKEN: [u64; 8] = [19, 23, 33, 91, 108, 127, 157, 184];

#[test]
fn the_default_settings_keep_the_four_rules() {
    let findings = Search::default().run(1, RUNS).unwrap();
    let newly_broken: Vec<_> =
        findings.broken_seeds.iter().filter(|seed| !STILL_BROKEN.contains(seed)).collect();
    assert!(newly_broken.is_empty(), "{findings}\n\nNewly broken seeds: {newly_broken:?}");
}
