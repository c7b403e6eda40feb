//! The scenarios that come with the binary. To add one, put its file in `scenarios/` and its name here.

use std::fmt::Write;

/// Each name with its file's text.
macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../scenarios/", $name, ".toml")))),*] };
}

#[rustfmt::skip]
const GROUPS: [(&str, &[(&str, &str)]); 3] = [
    ("Basic faults", files!["brownout", "squeeze", "outage", "billing", "blackout", "streams", "demo"]),
    ("Incidents for one deployment", files![
        "blip", "flapping", "lost_probe", "gone", "poison", "ceiling", "ration", "ration_wait", "lottery", "herd",
        "swamped", "neighbour"
    ]),
    ("Incidents for a deployment with a backup", files![
        "hung", "dead", "unreachable", "slow", "cutting", "revoked", "calm", "longer"
    ]),
];

/// Each scenario's name and text.
pub fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    GROUPS.iter().flat_map(|(_, files)| files.iter().copied())
}

/// The names and descriptions, for `--help`.
pub fn catalogue() -> String {
    let mut list = String::new();
    for (heading, files) in GROUPS {
        let _ = write!(list, "\n\n{heading}:");
        for (name, text) in files {
            // Every command builds the help, so the files are not parsed for it.
            let description = text.lines().find_map(|line| line.strip_prefix("description = "));
            let _ = write!(list, "\n  {name:13}{}", description.unwrap_or_default().trim_matches('"'));
        }
    }
    list
}
