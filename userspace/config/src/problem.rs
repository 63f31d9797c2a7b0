//! What is wrong with an input, and where.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// An error or a warning, shown as `file:line: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{at}: {cause}")]
pub struct Problem {
    pub at: Place,
    pub cause: String,
}

/// A file or a flag, and a line of it where one is to blame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    source: Arc<str>,
    line: Option<usize>,
}

impl Place {
    pub fn named(source: &str) -> Self {
        Self { source: source.into(), line: None }
    }

    pub fn file(path: &Path) -> Self {
        Self::named(&path.to_string_lossy())
    }

    #[must_use]
    pub fn line(&self, line: usize) -> Self {
        Self { source: self.source.clone(), line: Some(line) }
    }

    /// Control characters in `cause`, which may quote the input, are escaped.
    pub fn problem(&self, cause: impl fmt::Display) -> Problem {
        let mut text = String::new();
        for c in cause.to_string().chars() {
            if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
        }
        Problem { at: self.clone(), cause: text }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
