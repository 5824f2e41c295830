//! Errors that are the caller's doing.

use std::fmt;

use axum::http::StatusCode;

/// A request that is refused, and what to do about it.
#[derive(Debug)]
pub struct Fault {
    pub(crate) status: StatusCode,
    pub(crate) error: String,
    pub(crate) hint: String,
}

impl Fault {
    /// The input is wrong.
    pub fn bad(error: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
        Self::of(StatusCode::BAD_REQUEST, error, hint)
    }

    pub(crate) fn of(
        status: StatusCode,
        error: impl Into<String>,
        hint: impl Into<String>,
    ) -> anyhow::Error {
        Self { status, error: error.into(), hint: hint.into() }.into()
    }

    pub(crate) fn forbidden(error: impl Into<String>) -> anyhow::Error {
        Self::of(StatusCode::FORBIDDEN, error, "ask an administrator if you need this")
    }

    pub(crate) fn missing(what: impl fmt::Display) -> anyhow::Error {
        Self::of(StatusCode::NOT_FOUND, format!("there is no {what}"), "check its name or number")
    }

    pub(crate) fn conflict(error: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
        Self::of(StatusCode::CONFLICT, error, hint)
    }

    /// Checks a line of text that a person typed, and gives it without spaces around it.
    pub(crate) fn line<'a>(what: &str, text: &'a str, most: usize) -> anyhow::Result<&'a str> {
        let text = text.trim();
        if text.is_empty() || text.chars().count() > most || text.contains(char::is_control) {
            let hint = format!("give one line of 1 to {most} characters");
            return Err(Self::bad(
                format!("the {what} is empty, too long or not plain text"),
                hint,
            ));
        }
        Ok(text)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nhint: {}", self.error, self.hint)
    }
}

impl std::error::Error for Fault {}
