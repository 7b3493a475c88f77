//! The columns of `results.csv`, in their order, each with its way to and from a cell.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::LazyLock;

use super::number::{self, Decimal};
use super::text;
use crate::{Conditions, Cost, End, FORMAT_VERSION, Metric, Point, Row, Status, Text};

/// The columns that scripts may address by position.
const FIRST: &str = "source transport workload memory rx wait size_bytes channels sockets batch \
    ranks repeat status error bytes seconds gbit_s msgs_s rtt_p50_us rtt_p99_us rtt_p999_us \
    tx_proc_cpu_s rx_proc_cpu_s tx_host_cpu_s rx_host_cpu_s zc_copied_share tx_copy_cpu_share \
    rx_copy_cpu_share verified";

/// Text columns with a fixed vocabulary, where letter case means nothing.
const KEYWORDS: [&str; 12] = [
    "source",
    "transport",
    "workload",
    "memory",
    "rx",
    "wait",
    "pages",
    "touch",
    "path",
    "cycles_source",
    "tx_copies_basis",
    "rx_copies_basis",
];

/// What is wrong with a cell and how to fix it, worded to follow the cell's value.
pub(super) type Problem = &'static str;

/// What the cells of one file share.
pub(super) struct Context {
    pub decimal: Decimal,
    pub texts: HashSet<Text>,
}

trait Cell: Sized {
    fn push(&self, line: &mut String);
    fn parse(cell: &str, column: &str, context: &mut Context) -> Result<Self, Problem>;
}

impl Cell for Text {
    fn push(&self, line: &mut String) {
        text::push_cell(line, self);
    }

    fn parse(cell: &str, column: &str, context: &mut Context) -> Result<Self, Problem> {
        if cell.is_empty() {
            return Ok(Text::default());
        }
        if cell.contains(char::REPLACEMENT_CHARACTER) {
            return Err("is not UTF-8 text; save the file as \"CSV UTF-8\"");
        }
        let mut text = text::restore(cell);
        if KEYWORDS.contains(&column) && text.chars().all(|c| c.is_alphanumeric() || c == '-') {
            text.to_mut().make_ascii_lowercase();
        }
        if let Some(known) = context.texts.get(&*text) {
            return Ok(known.clone());
        }
        let text = Text::from(text);
        context.texts.insert(text.clone());
        Ok(text)
    }
}

impl Cell for Option<u64> {
    fn push(&self, line: &mut String) {
        if let Some(value) = self {
            _ = write!(line, "{value}");
        }
    }

    fn parse(cell: &str, column: &str, context: &mut Context) -> Result<Self, Problem> {
        if let Ok(value) = cell.parse() {
            return Ok(Some(value));
        }
        let Some(value) = context.decimal.parse(cell)? else { return Ok(None) };
        if value.fract() != 0.0 || !(0.0..u64::MAX as f64).contains(&value) {
            return Err("is not a whole number of 0 or more; restore the value that was run");
        }
        // Sizes are binary, so 1.05E+06 has lost digits; a rate of 1E+10 has not.
        if column.ends_with("_bytes") && number::lost_digits(cell, value as u64) {
            return Err("was rounded by a spreadsheet; format the column as a number with no \
                        decimals and save it again, or use the original file");
        }
        Ok(Some(value as u64))
    }
}

impl Cell for Option<u32> {
    fn push(&self, line: &mut String) {
        self.map(u64::from).push(line);
    }

    fn parse(cell: &str, column: &str, context: &mut Context) -> Result<Self, Problem> {
        let value = Option::<u64>::parse(cell, column, context)?.map(u32::try_from);
        value.transpose().map_err(|_| "is too large; restore the value that was run")
    }
}

/// The repeat number.
impl Cell for u32 {
    fn push(&self, line: &mut String) {
        Some(*self).push(line);
    }

    fn parse(cell: &str, column: &str, context: &mut Context) -> Result<Self, Problem> {
        Ok(Option::<u32>::parse(cell, column, context)?.unwrap_or(1))
    }
}

impl Cell for Option<bool> {
    fn push(&self, line: &mut String) {
        if let Some(value) = self {
            _ = write!(line, "{value}");
        }
    }

    fn parse(cell: &str, _: &str, _: &mut Context) -> Result<Self, Problem> {
        let is_any = |words: [&str; 3]| words.iter().any(|word| cell.eq_ignore_ascii_case(word));
        match cell {
            "" => Ok(None),
            _ if is_any(["true", "yes", "1"]) => Ok(Some(true)),
            _ if is_any(["false", "no", "0"]) => Ok(Some(false)),
            _ => Err("is not true or false; write one of these, or leave the cell empty"),
        }
    }
}

impl Cell for Status {
    fn push(&self, line: &mut String) {
        line.push_str(self.name());
    }

    fn parse(cell: &str, _: &str, _: &mut Context) -> Result<Self, Problem> {
        [Self::Ok, Self::Failed, Self::Skipped]
            .into_iter()
            .find(|status| cell.eq_ignore_ascii_case(status.name()))
            .ok_or("is not ok, failed or skipped; correct it, or delete a row that is no trial")
    }
}

/// A field of `T` that is stored in the column of its name.
pub(super) struct Field<T> {
    name: &'static str,
    push: fn(&T, &mut String),
    pub parse: fn(&mut T, &str, &mut Context) -> Result<(), Problem>,
}

/// Lists fields. Without a trailing `..`, a field that is left out does not compile.
macro_rules! fields {
    ($owner:ident { $($field:ident),+ } $($rest:tt)?) => {{
        const _: fn(&$owner) = |$owner { $($field: _,)+ $($rest)? }| ();
        &[$(Field {
            name: stringify!($field),
            push: |owner, line| Cell::push(&owner.$field, line),
            parse: |owner, cell, context| {
                owner.$field = Cell::parse(cell, stringify!($field), context)?;
                Ok(())
            },
        }),+]
    }};
}

static POINT: &[Field<Point>] = fields!(Point {
    label,
    source,
    transport,
    workload,
    memory,
    rx,
    wait,
    pages,
    touch,
    tx_host,
    rx_host,
    size_bytes,
    channels,
    sockets,
    batch,
    ranks,
    pairs,
    chunk_bytes,
    window,
    working_set_bytes,
    rate_bit_s,
    layers
});
static CONDITIONS: &[Field<Conditions>] = fields!(Conditions {
    path,
    engine,
    emulated,
    window_used,
    read_bytes,
    cycles_source,
    tx_copies_basis,
    rx_copies_basis,
    tx_settings,
    rx_settings,
    warnings
});
static TRIAL: &[Field<Row>] = fields!(Row { repeat, status, error, verified, pair_gbit_s }..);

/// Where in a row a column's value lives.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    Point(&'static Field<Point>),
    Conditions(&'static Field<Conditions>),
    Trial(&'static Field<Row>),
    Metric(Metric),
    Cost(End, Cost),
    /// Last and never empty, so that a row cut anywhere is seen to be cut.
    FormatVersion,
}

pub(super) struct Column {
    pub name: String,
    pub slot: Slot,
}

pub(super) static COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| {
    let column = |name: &str, slot| Column { name: name.to_owned(), slot };
    let mut all = Vec::new();
    all.extend(POINT.iter().map(|field| column(field.name, Slot::Point(field))));
    all.extend(Metric::ALL.iter().map(|&metric| column(metric.name(), Slot::Metric(metric))));
    for &cost in Cost::ALL {
        for &end in End::ALL {
            all.push(column(&format!("{}_{}", end.name(), cost.name()), Slot::Cost(end, cost)));
        }
    }
    all.extend(TRIAL.iter().map(|field| column(field.name, Slot::Trial(field))));
    all.extend(CONDITIONS.iter().map(|field| column(field.name, Slot::Conditions(field))));
    all.push(column("format_version", Slot::FormatVersion));
    all.sort_by_key(|column| {
        FIRST.split(' ').position(|name| name == column.name).unwrap_or(usize::MAX)
    });
    all
});

/// The first line of the file, with its line end.
pub(super) fn header_line() -> String {
    COLUMNS.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(",") + "\n"
}

/// Appends `row` as one line, with its line end.
pub(super) fn push_row(line: &mut String, row: &Row) {
    let figure = |line: &mut String, value: Option<f64>| {
        if let Some(value) = value {
            number::push_figure(line, value);
        }
    };
    for column in COLUMNS.iter() {
        match column.slot {
            Slot::Point(field) => (field.push)(&row.point, line),
            Slot::Conditions(field) => (field.push)(&row.conditions, line),
            Slot::Trial(field) => (field.push)(row, line),
            Slot::Metric(metric) => figure(line, row.figures.get(metric)),
            Slot::Cost(end, cost) => figure(line, row.figures.cost(end, cost)),
            Slot::FormatVersion => FORMAT_VERSION.push(line),
        }
        line.push(',');
    }
    line.pop();
    line.push('\n');
}
