//! What is wrong, before it is known of which file or setting.

use std::fmt::{self, Display};
use std::sync::{Arc, OnceLock};

/// The words of an [`Error`](super::Error), on their way up to code that can say what they are about.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(super) text: String,
    pub(super) hint: Option<String>,
    pub(super) source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// Another library's error as a problem, of which it stays the source.
pub(crate) fn problem(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Problem {
    let source = source.into();
    Problem { text: source.to_string(), hint: None, source: Some(source.into()) }
}

impl Problem {
    /// Puts `context` in front of the text.
    pub fn after(self, context: impl Display) -> Self {
        self.reworded(|text| format!("{context}{text}"))
    }

    /// Changes the text, and keeps the hint and the source.
    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self { text: reword(&self.text), ..self }
    }
}

static SPELLING: OnceLock<fn(&str) -> String> = OnceLock::new();

/// Has every later [hint](super::Error::hint) pass through `respell`, so that a program can name
/// settings as its own users know them: in logs, health and the viewer too. The first call counts.
pub fn spell_hints_with(respell: fn(&str) -> String) {
    SPELLING.get_or_init(|| respell);
}

/// Gives a remedy to a problem, or to plain text.
pub(crate) trait Hint: Into<Problem> {
    fn hint(self, hint: impl Into<String>) -> Problem {
        let hint = hint.into();
        let hint = SPELLING.get().map(|respell| respell(&hint)).unwrap_or(hint);
        Problem { hint: Some(hint), ..self.into() }
    }
}

impl Hint for &str {}
impl Hint for String {}
impl Hint for Problem {}

impl From<String> for Problem {
    fn from(text: String) -> Self {
        Self { text, hint: None, source: None }
    }
}

impl From<&str> for Problem {
    fn from(text: &str) -> Self {
        String::from(text).into()
    }
}

impl From<&Problem> for Problem {
    fn from(problem: &Problem) -> Self {
        problem.clone()
    }
}

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        (&self.text, &self.hint) == (&other.text, &other.hint)
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}
