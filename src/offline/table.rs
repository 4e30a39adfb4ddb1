//! Rows of text, for a terminal or a spreadsheet.

use std::io::{self, Write};

use spanway_exporters::debug::printable;

/// The first `text_columns` are aligned left, and the rest right.
pub fn write_table(out: &mut impl Write, rows: &[Vec<String>], text_columns: usize) -> io::Result<()> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in &rows {
        let pad = |(column, (cell, &width))| {
            if column < text_columns { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        writeln!(
            out,
            "{}",
            row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end()
        )?;
    }
    Ok(())
}

/// A cell that a spreadsheet would take for a formula gets an apostrophe, which makes it text.
pub fn write_csv(out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    let cell = |text: &String| {
        let text = text.replace(char::is_control, " ");
        let text =
            if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text };
        if text.contains([',', '"', ';']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
    };
    rows.iter().try_for_each(|row| writeln!(out, "{}", row.iter().map(cell).collect::<Vec<_>>().join(",")))
}
