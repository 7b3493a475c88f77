//! Writes a results table so that no crash or full disk damages a finished row.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::columns::{header_line, push_row};
use crate::folder::replace_file;
use crate::{Error, Result, Row};

/// Adds rows to a `results.csv` as their trials end.
#[derive(Debug)]
pub struct ResultsWriter {
    file: File,
    path: PathBuf,
    /// Where the last whole line ends.
    length: u64,
}

impl ResultsWriter {
    /// Creates the file with its header, or continues it after its last whole row.
    pub fn append_to(path: &Path) -> Result<Self> {
        // Not O_APPEND, under which a cached 9p share, as in a VM, stores whole pages twice.
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(Error::io("open", path))?;
        let length = file.metadata().map_err(Error::io("read", path))?.len();
        let header = header_line();
        let mut start = vec![0; length.min(header.len() as u64) as usize];
        file.read_exact_at(&mut start, 0).map_err(Error::io("read", path))?;
        if !header.as_bytes().starts_with(&start) {
            return Err(Error::Input(format!(
                "cannot add rows to {}: another program or release saved it, with other columns or \
                 line ends; restore the original, or write to a new folder",
                path.display()
            )));
        }
        let last_line = unended_line(&file, length).map_err(Error::io("read", path))?;
        let mut writer = Self { file, path: path.to_owned(), length };
        if is_whole_row(&last_line, header.split(',').count()) {
            writer.append("\n")?;
        } else if !last_line.is_empty() {
            writer.length -= last_line.len() as u64;
            writer.file.set_len(writer.length).map_err(Error::io("repair", path))?;
        }
        if writer.length == 0 {
            writer.append(&header)?;
        }
        Ok(writer)
    }

    /// Appends `row` with one write. If that fails, as on a full disk, the file is as before.
    pub fn write(&mut self, row: &Row) -> Result<()> {
        let mut line = String::new();
        push_row(&mut line, row);
        self.append(&line)
    }

    fn append(&mut self, line: &str) -> Result<()> {
        if let Err(cause) = self.file.write_all_at(line.as_bytes(), self.length) {
            let outcome = match self.file.set_len(self.length) {
                Ok(()) => "the unfinished row was taken back and all earlier rows are intact",
                Err(_) => "all earlier rows are intact and the unfinished one will be ignored",
            };
            let cause = io::Error::new(cause.kind(), format!("{cause}; {outcome}"));
            return Err(Error::io("add a row to", &self.path)(cause));
        }
        self.length += line.len() as u64;
        Ok(())
    }
}

/// The bytes after the file's last line feed.
fn unended_line(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut span = 4096;
    loop {
        let mut tail = vec![0; length.min(span) as usize];
        file.read_exact_at(&mut tail, length.saturating_sub(span))?;
        match tail.iter().rposition(|&byte| byte == b'\n') {
            Some(at) => return Ok(tail.split_off(at + 1)),
            None if span >= length => return Ok(tail),
            None => span *= 2,
        }
    }
}

/// Whether `line` lacks nothing but its line end: the last cell is the format version.
fn is_whole_row(line: &[u8], width: usize) -> bool {
    let mut reader = super::Header::csv(b',').from_reader(line);
    line.last().is_some_and(u8::is_ascii_digit)
        && reader.byte_records().flatten().any(|record| record.len() == width)
}

/// Replaces the file at `path` with these rows, wholly or not at all.
pub fn write_results<'a>(path: &Path, rows: impl IntoIterator<Item = &'a Row>) -> Result<()> {
    replace_file(path, |file| {
        let mut line = header_line();
        file.write_all(line.as_bytes())?;
        rows.into_iter().try_for_each(|row| {
            line.clear();
            push_row(&mut line, row);
            file.write_all(line.as_bytes())
        })
    })
}
