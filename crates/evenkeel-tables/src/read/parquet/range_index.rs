//! An index of evenly spaced numbers, which pandas keeps only in a file's metadata.

use parquet::file::metadata::ParquetMetaData;
use serde_json::Value;

use crate::Cell;

pub struct RangeIndex {
    pub name: String,
    start: i64,
    step: i64,
}

impl RangeIndex {
    /// `None` also for the index that only counts the rows.
    pub fn of(file: &ParquetMetaData, pandas: &str) -> Option<Self> {
        let pandas: Value = serde_json::from_str(pandas).ok()?;
        let index = pandas["index_columns"].as_array()?.iter().find(|index| index["kind"] == "range")?;
        let (start, stop, step) =
            (index["start"].as_i64()?, index["stop"].as_i64()?, index["step"].as_i64()?);
        // A tool that drops rows may leave the metadata as it was.
        let last = i128::from(start) + i128::from(step) * i128::from(file.file_metadata().num_rows() - 1);
        let fits =
            (1..=i128::from(step).abs()).contains(&((i128::from(stop) - last) * i128::from(step.signum())));
        let name = match &index["name"] {
            Value::Null if (start, step) == (0, 1) => return None,
            Value::Null => "index".to_owned(),
            Value::String(name) => name.clone(),
            name => name.to_string(),
        };
        fits.then_some(Self { name, start, step })
    }

    /// Rows are counted from 0.
    pub fn cell(&self, row: i64) -> Cell {
        Cell::Integer(self.start.wrapping_add(self.step.wrapping_mul(row)))
    }
}
