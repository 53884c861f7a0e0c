//! Files that users write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads UTF-8, or UTF-16 with a byte order mark. Other bytes become U+FFFD.
pub fn read_text(path: &Path, max_length: u64) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?.take(max_length + 1), Vec::new());
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        let cause = format!("the file is larger than {max_length} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
