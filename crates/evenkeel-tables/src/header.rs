//! Finding columns by name, in any format.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

/// How far down the header may be, below a title or Excel's `sep=` line.
pub const SEARCH_ROWS: usize = 20;

/// An exact match comes before one in another case.
pub fn position(header: &[impl AsRef<str>], name: &str) -> Option<usize> {
    let find = |same: &dyn Fn(&str) -> bool| header.iter().position(|cell| same(cell.as_ref().trim()));
    find(&|cell| cell == name).or_else(|| find(&|cell| cell.to_lowercase() == name.to_lowercase()))
}

pub fn known(header: &[impl AsRef<str>], columns: &[&str]) -> usize {
    columns.iter().filter(|name| position(header, name).is_some()).count()
}

pub fn filled(row: &[impl AsRef<str>]) -> usize {
    row.iter().filter(|cell| !cell.as_ref().trim().is_empty()).count()
}

/// The first of a table's `top` rows that has all the `columns`, unless that is a title which is also a column's name.
pub fn find<S: AsRef<str>>(top: &[Vec<S>], columns: &[&str]) -> Option<usize> {
    let mut matches = (0..top.len()).filter(|&index| known(&top[index], columns) == columns.len());
    let is_wide = |index: usize| top.get(index).is_some_and(|row| filled(row) > 1);
    let first = matches.next()?;
    let below_title = matches.find(|&index| is_wide(index) && is_wide(index + 1));
    Some(below_title.filter(|_| !is_wide(first)).unwrap_or(first))
}

/// Refuses a header that is more likely a row of data, in which one cell happens to be a mistyped column's name.
pub fn check_is_not_data<S: AsRef<str>>(
    path: &Path,
    above: &[Vec<S>],
    header: &[S],
    columns: &[&str],
) -> Result<()> {
    let is_one_column = columns.iter().all(|name| *name == columns[0]);
    match above.iter().find(|row| is_one_column && filled(row) >= filled(header).max(3)) {
        Some(real) => {
            bail!("{}. If that row is not the header, delete it", missing(path, real, columns))
        }
        None => Ok(()),
    }
}

/// Where each of `columns` is. The error names the one that is missing or repeated.
pub fn locate(path: &Path, header: &[impl AsRef<str>], columns: &[&str]) -> Result<Vec<usize>> {
    let locate = |name: &&str| {
        let index = position(header, name).ok_or_else(|| missing(path, header, columns))?;
        let name = header[index].as_ref().trim();
        let count = header.iter().filter(|other| other.as_ref().trim() == name).count();
        ensure!(count == 1, "{} has {count} columns named {name:?}: rename all but one", path.display());
        Ok(index)
    };
    columns.iter().map(locate).collect()
}

pub fn missing(path: &Path, header: &[impl AsRef<str>], columns: &[&str]) -> anyhow::Error {
    let missing = columns.iter().find(|name| position(header, name).is_none()).unwrap_or(&"");
    let names: Vec<_> =
        header.iter().take(50).map(|name| format!("{:?}", format!("{:.60}", name.as_ref().trim()))).collect();
    anyhow!("{} has no column {missing:?}; its columns are {}", path.display(), names.join(", "))
}

/// Names for a format that needs each to be different: `column_3` for a blank one, and `note_2` for a repeat.
pub fn distinct<'a>(names: &[String], reserved: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().cloned().chain(reserved.map(str::to_owned)).collect();
    // For each name that has been seen, the number to try next.
    let mut next = HashMap::new();
    let mut rename = |(index, name): (usize, &String)| {
        let mut position = index + 1;
        let (stem, number) = match next.get_mut(name) {
            Some(number) => (&**name, number),
            None if name.trim().is_empty() => ("column", &mut position),
            None => {
                next.insert(name.clone(), 2);
                return name.clone();
            }
        };
        while !taken.insert(format!("{stem}_{number}")) {
            *number += 1;
        }
        format!("{stem}_{number}")
    };
    names.iter().enumerate().map(&mut rename).collect()
}

/// `name`, or else `name_2` or the next that none of the `names` has.
pub fn free_name(name: &str, names: &[String]) -> String {
    let taken: HashSet<_> = names.iter().map(|name| name.trim().to_lowercase()).collect();
    let mut choices = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
    choices.find(|choice| !taken.contains(&choice.to_lowercase())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_and_repeated_names_get_free_ones() {
        let names = ["", "a", "a", "a_2"].map(String::from);
        assert_eq!(distinct(&names, ["a_3"].into_iter()), ["column_1", "a", "a_4", "a_2"]);
    }
}
