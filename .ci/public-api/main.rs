//! Prints each public item in a rustdoc JSON file on a line. `cargo public-api` would, but only on nightly Rust.

/// What the compiler or a macro implements, and no user can name.
const UNNAMEABLE: [&str; 4] =
    ["marker::Freeze", "marker::StructuralPartialEq", "marker::UnsafeUnpin", "::__private::"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("usage: list-public-api FILE.json")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    for item in api.items().map(ToString::to_string) {
        if !UNNAMEABLE.iter().any(|name| item.contains(name)) {
            println!("{item}");
        }
    }
    Ok(())
}
