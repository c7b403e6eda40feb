//! Arrow's own schema, which pandas and polars keep in a Parquet file. It holds what Parquet's types cannot, such as
//! a time zone or a category, and it must list every column.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use polars_arrow_format::ipc::planus::{Builder, ReadAsRoot};
use polars_arrow_format::ipc::{self, Field, Message, MessageHeader, MessageRef, Type};

use crate::{Column, Kind};

pub const KEY: &str = "ARROW:schema";
/// Stands before the message's length.
const CONTINUATION: [u8; 4] = [0xff; 4];

fn decode(encoded: &str) -> Option<Message> {
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    let message = bytes.strip_prefix(&CONTINUATION).unwrap_or(&bytes).get(4..)?;
    Message::try_from(MessageRef::read_as_root(message).ok()?).ok()
}

/// `None` if the schema cannot be read.
pub fn fields(encoded: &str) -> Option<Vec<Field>> {
    let Some(MessageHeader::Schema(schema)) = decode(encoded)?.header else { return None };
    schema.fields
}

/// The schema with the `new` columns at its end. `None` if it cannot be read.
pub fn extend(encoded: &str, new: &[Column]) -> Option<String> {
    let mut message = decode(encoded)?;
    let Some(MessageHeader::Schema(schema)) = &mut message.header else { return None };
    schema.fields.as_mut()?.extend(new.iter().map(field));

    let mut message = Builder::new().finish(&message, None).to_vec();
    message.resize(message.len().next_multiple_of(8), 0);
    let length = i32::try_from(message.len()).ok()?.to_le_bytes();
    Some(BASE64_STANDARD.encode([&CONTINUATION[..], &length, &message].concat()))
}

fn field(column: &Column) -> Field {
    let field = |name: &str, kind, children| Field {
        name: Some(name.to_owned()),
        nullable: true,
        type_: Some(kind),
        dictionary: None,
        children: Some(children),
        custom_metadata: None,
    };
    // An answer is JSON, which has no dates.
    let kind = match column.kind {
        Kind::Integer | Kind::LargeInteger => {
            Type::Int(Box::new(ipc::Int { bit_width: 64, is_signed: true }))
        }
        Kind::Number => {
            Type::FloatingPoint(Box::new(ipc::FloatingPoint { precision: ipc::Precision::Double }))
        }
        Kind::Vector => {
            Type::FloatingPoint(Box::new(ipc::FloatingPoint { precision: ipc::Precision::Single }))
        }
        Kind::Boolean => Type::Bool(Box::new(ipc::Bool {})),
        _ => Type::Utf8(Box::new(ipc::Utf8 {})),
    };
    match column.is_list || column.kind == Kind::Vector {
        true => {
            field(&column.name, Type::List(Box::new(ipc::List {})), vec![field("element", kind, Vec::new())])
        }
        false => field(&column.name, kind, Vec::new()),
    }
}
