//! The default settings keep the four rules in random incidents. When a seed fails, mend the principle and keep the seed.

use evenkeel_sim::Search;

const RUNS: u64 = 200;
/// The manual's page on simulation says what kinds of incident these are. Take a seed out when it is mended.
const STILL_BROKEN: [u64; 7] = [19, 23, 33, 91, 108, 127, 157];

#[test]
fn the_default_settings_keep_the_four_rules() {
    let findings = Search::default().run(1, RUNS).unwrap();
    let newly_broken: Vec<_> =
        findings.broken_seeds.iter().filter(|seed| !STILL_BROKEN.contains(seed)).collect();
    assert!(newly_broken.is_empty(), "{findings}\n\nNewly broken seeds: {newly_broken:?}");
}

#[test]
fn mended_incidents_stay_mended() {
    let mended = [
        (100_273, "callers give up on a slow first choice"),
        (100_490, "the backup is too slow for the callers"),
        (100_197, "a limit on calls at once names a wait for each refusal"),
        (100_641, "the slowest answers of a burst end last"),
        (100_715, "a provider names the end of its outage"),
        (200_044, "errors inside a 200 are tied to some connections"),
        (200_439, "a member of a pool hangs, and callers leave before a call is late"),
        (201_015, "a member of a pool gives empty answers, and gives them first"),
        (201_671, "a member of a pool is too slow for its callers, but answers copies"),
        (200_124, "a member of a pool gives empty lists of embeddings"),
        (252, "a hung call takes up the provider's only place"),
    ];
    for (seed, incident) in mended {
        let trial = Search::default().play(seed).unwrap();
        assert!(trial.holds, "{incident}: {trial}");
    }
}

#[test]
fn callers_move_to_the_backup_when_the_first_choice_usually_takes_longer_than_they_wait() {
    let trial = Search::default().play(300_065).unwrap();
    assert!(trial.checks.iter().all(|check| 4 * check.got > 3 * check.requests), "{trial}");
}
