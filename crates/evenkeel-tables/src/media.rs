//! The types of file that models take, as their content shows them.

pub const PDF: &str = "application/pdf";
/// Enough of a file's start to tell its type.
pub const OPENING_BYTES: u64 = 1024;

pub fn type_of(opening: &[u8]) -> Option<&'static str> {
    Some(match opening {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ if opening
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(opening)
            .trim_ascii_start()
            .starts_with(b"%PDF-") =>
        {
            PDF
        }
        _ => return None,
    })
}

/// Whether the name ends as that of an image or a PDF does, even of a type that no model takes.
pub fn is_named_as_one(name: &str) -> bool {
    const ENDINGS: [&str; 12] =
        ["png", "jpg", "jpeg", "gif", "webp", "pdf", "tif", "tiff", "bmp", "heic", "heif", "avif"];
    name.rsplit_once('.')
        .is_some_and(|(_, ending)| ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending)))
}
