//! The core's errors as the exceptions of `sealmq.errors`.

use pyo3::import_exception;
use pyo3::prelude::*;
use sealmq_client::{Error, Refusal};
use sealmq_signals::FrameError as BadFrame;

import_exception!(sealmq.errors, BusyError);
import_exception!(sealmq.errors, ClosedError);
import_exception!(sealmq.errors, EnrolmentError);
import_exception!(sealmq.errors, EnvelopeError);
import_exception!(sealmq.errors, ForbiddenError);
import_exception!(sealmq.errors, ForkedError);
import_exception!(sealmq.errors, FrameError);
import_exception!(sealmq.errors, IdentityError);
import_exception!(sealmq.errors, NotAcceptedError);
import_exception!(sealmq.errors, RefusedError);
import_exception!(sealmq.errors, SealmqError);
import_exception!(sealmq.errors, SpoolFullError);
import_exception!(sealmq.errors, StorageError);
import_exception!(sealmq.errors, TooLargeError);
import_exception!(sealmq.errors, TopicError);
import_exception!(sealmq.errors, UndeliveredError);
import_exception!(sealmq.errors, UnreachableError);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

impl<T> OrRaise<T> for Result<T, Refusal> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|it| EnvelopeError::new_err((format!("it was refused: {it}"), it.name())))
    }
}

impl<T> OrRaise<T> for Result<T, BadFrame> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| FrameError::new_err(error.to_string()))
    }
}

pub fn closed() -> PyErr {
    ClosedError::new_err("this has been closed\nhint: open the identity again")
}

#[cold]
fn exception(error: Error) -> PyErr {
    let text = error.to_string();
    match error {
        Error::NoIdentity(_) | Error::Corrupt(..) | Error::WrongRole { .. } | Error::Locked => {
            IdentityError::new_err(text)
        }
        Error::TokenSpent(_) | Error::Enrolment(..) => EnrolmentError::new_err(text),
        Error::NotAccepted(_) | Error::Stock(_) => NotAcceptedError::new_err(text),
        Error::Unreachable { .. } | Error::Connection(_) => UnreachableError::new_err(text),
        Error::Topic(..) | Error::Share(..) => TopicError::new_err(text),
        Error::Forbidden { .. } => ForbiddenError::new_err(text),
        Error::TooLarge(_) | Error::TooLargeForBroker { .. } => TooLargeError::new_err(text),
        Error::Refused { count, .. } => RefusedError::new_err((text, count)),
        Error::Undelivered { pending, .. } => UndeliveredError::new_err((text, pending)),
        Error::SpoolFull(_) => SpoolFullError::new_err(text),
        Error::SpoolDamaged(_) | Error::Disk(_) => StorageError::new_err(text),
        Error::Busy => BusyError::new_err(text),
        Error::Forked => ForkedError::new_err(text),
        _ => SealmqError::new_err(text),
    }
}
