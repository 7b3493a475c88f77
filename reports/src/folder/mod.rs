//! A result folder, and the way from any input path to its rows.

mod input;
mod merged;

use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::import::import;
use crate::table::{Header, read_rows};
use crate::{Error, FORMAT_VERSION, Result, Row, Run, RunInfo};
pub(crate) use input::{Input, MAX_ROWS};
pub use merged::{load_runs, write_runs};

/// The table of trials in a result folder.
pub const RESULTS_FILE: &str = "results.csv";
/// The description of the sweep in a result folder.
pub const RUN_FILE: &str = "run.json";
/// The descriptions of the runs in a merged folder, in place of [`RUN_FILE`].
pub const RUNS_FILE: &str = "runs.json";

/// Reads a result folder, a results table or another tool's output, recognised by content.
///
/// The run is named after the folder or file; its rows keep the labels that they were stored with.
pub fn load(path: &Path) -> Result<Run> {
    if let Some(folder) = result_folder(path) {
        return load_folder(folder);
    }
    let label = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Run { label, info: None, rows: load_file(path)? })
}

/// The folder that `path` is, or that it stands for as one of a result folder's own files.
fn result_folder(path: &Path) -> Option<&Path> {
    let is_own = [RESULTS_FILE, RUN_FILE, RUNS_FILE].iter().any(|name| path.ends_with(name));
    if path.is_dir() {
        Some(path)
    } else {
        Some(folder_of(path)).filter(|folder| is_own && folder.join(RESULTS_FILE).is_file())
    }
}

fn load_folder(folder: &Path) -> Result<Run> {
    // First, so that a newer format is refused by name whatever its table is like.
    let run_file = folder.join(RUN_FILE);
    let info = run_file.exists().then(|| read_run_info(&run_file)).transpose()?;
    let results = folder.join(RESULTS_FILE);
    if !results.exists() {
        return Err(Error::Input(format!(
            "{} is not a result folder: it has no {RESULTS_FILE}; name a sweep's --out folder, or \
             the files themselves",
            folder.display()
        )));
    }
    let named = match folder.file_name() {
        Some(_) => folder.to_owned(),
        None => fs::canonicalize(folder).map_err(Error::io("read", folder))?,
    };
    let label = named.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Run { label, info, rows: load_file(&results)? })
}

fn load_file(path: &Path) -> Result<Vec<Row>> {
    let input = Input::open(path)?;
    match Header::find(input.head()) {
        Some(header) => read_rows(input, &header),
        None => import(&input.into_text()?)
            .map_err(|problem| Error::Input(format!("{}: {problem}", path.display()))),
    }
}

/// Reads a `run.json`. A format newer than [`FORMAT_VERSION`] is refused.
pub fn read_run_info(path: &Path) -> Result<RunInfo> {
    read_versioned(path)
}

fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format_version: u64,
    }
    let text = Input::open(path)?.into_text()?;
    let damaged = |cause: serde_json::Error| {
        Error::Input(format!(
            "{} is damaged: {cause}; restore it, or remove it to use the rows alone",
            path.display()
        ))
    };
    let Versioned { format_version } = serde_json::from_str(&text).map_err(damaged)?;
    check_format_version(format_version)
        .map_err(|problem| Error::Input(format!("{}: {problem}", path.display())))?;
    serde_json::from_str(&text).map_err(damaged)
}

pub(crate) fn check_format_version(version: u64) -> Result<(), String> {
    if version > u64::from(FORMAT_VERSION) {
        return Err(format!(
            "format version {version} is newer than version {FORMAT_VERSION}, which this release \
             reads; upgrade wirecost"
        ));
    }
    Ok(())
}

/// Replaces the `run.json` at `path`, wholly or not at all.
pub fn write_run_info(path: &Path, info: &RunInfo) -> Result<()> {
    write_json(path, info)
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace_file(path, |file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        writeln!(file)
    })
}

/// Fills a temporary file beside `path` and renames it. On failure the temporary file is removed.
pub(crate) fn replace_file(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let replace = || {
        let mut temporary = tempfile::Builder::new()
            .prefix(".wirecost-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder_of(path))?;
        let mut writer = BufWriter::with_capacity(1 << 16, temporary.as_file_mut());
        fill(&mut writer)?;
        writer.into_inner()?.sync_data()?;
        temporary.persist(path)?;
        Ok(())
    };
    replace().map_err(Error::io("write", path))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}
