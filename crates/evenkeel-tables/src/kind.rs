//! The type of a column, for formats that need one.

use super::Cell;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// No value has been seen.
    #[default]
    Empty,
    Text,
    Integer,
    /// With an integer that a float cannot hold.
    LargeInteger,
    Number,
    Boolean,
    Date,
    DateTime,
    Time,
    /// A list of 32-bit floats.
    Vector,
    /// Values that share no type but text.
    Mixed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// Of the items, if it is a list.
    pub kind: Kind,
    pub is_list: bool,
}

impl Kind {
    pub fn of(cell: &Cell) -> Self {
        match cell {
            Cell::Empty | Cell::Absent => Self::Empty,
            Cell::Text(_) | Cell::Timestamp(..) | Cell::Duration(_) | Cell::Binary(_) => Self::Text,
            Cell::Integer(_) if cell.float().is_some() => Self::Integer,
            Cell::Integer(_) => Self::LargeInteger,
            Cell::Number(_) if cell.float().is_some() => Self::Number,
            Cell::Number(_) | Cell::Json(_) => Self::Mixed,
            Cell::Boolean(_) => Self::Boolean,
            Cell::Date(_) => Self::Date,
            Cell::DateTime(_) => Self::DateTime,
            Cell::Time(_) => Self::Time,
            Cell::Vector(_) => Self::Vector,
        }
    }

    /// The narrowest kind that holds the values of both.
    pub fn with(self, other: Self) -> Self {
        use Kind::*;
        match (self, other) {
            _ if self == other => self,
            (Empty, kind) | (kind, Empty) => kind,
            (Integer, kind @ (LargeInteger | Number)) | (kind @ (LargeInteger | Number), Integer) => kind,
            (Date, DateTime) | (DateTime, Date) => DateTime,
            _ => Mixed,
        }
    }
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self { name: name.into(), kind, is_list: false }
    }

    /// Widens the type so that it holds `cell` too.
    pub fn admit(&mut self, cell: &Cell) {
        if matches!(cell, Cell::Empty | Cell::Absent) {
            return;
        }
        let items = cell.items();
        let is_first = self.kind == Kind::Empty && !self.is_list;
        self.kind = match &items {
            _ if !is_first && self.is_list != items.is_some() => Kind::Mixed,
            Some(items) => items.iter().map(Kind::of).fold(self.kind, Kind::with),
            None => self.kind.with(Kind::of(cell)),
        };
        self.is_list = items.is_some() && self.kind != Kind::Mixed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_takes_the_narrowest_type_that_loses_nothing() {
        for (cells, kind, is_list) in [
            ("[1, null, 2]", Kind::Integer, false),
            ("[1, 2.5]", Kind::Number, false),
            ("[9007199254740993, 2.5]", Kind::Mixed, false),
            (r#"[1, "n/a"]"#, Kind::Mixed, false),
            (r#"[[], ["a"], null]"#, Kind::Text, true),
            (r#"[["a"], "a"]"#, Kind::Mixed, false),
            (r#"[[{"a": 1}], []]"#, Kind::Mixed, false),
        ] {
            let mut column = Column::default();
            Cell::Json(cells.into()).items().unwrap().iter().for_each(|cell| column.admit(cell));
            assert_eq!((column.kind, column.is_list), (kind, is_list), "{cells}");
        }
    }
}
