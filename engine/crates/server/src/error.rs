//! A failure, with the HTTP status that it deserves.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use poolwright_model::{Failure, FailureKind};

pub type Answer<T> = Result<T, Error>;

#[derive(Debug)]
pub struct Error(pub StatusCode, pub Failure);

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, Failure::new(message).kind(kind_of(status)))
    }

    /// The same whether the thing is another tenant's or nobody's.
    pub fn unknown(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self(self.0, self.1.help(help))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }
}

/// The kind of an error that has only its status to go by.
fn kind_of(status: StatusCode) -> FailureKind {
    match status {
        StatusCode::UNAUTHORIZED => FailureKind::Unauthorized,
        StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS => FailureKind::Denied,
        StatusCode::NOT_FOUND => FailureKind::NotFound,
        StatusCode::REQUEST_TIMEOUT => FailureKind::Timeout,
        StatusCode::CONFLICT => FailureKind::Stale,
        StatusCode::BAD_GATEWAY => FailureKind::Site,
        status if status.is_client_error() => FailureKind::Invalid,
        _ => FailureKind::Other,
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            // No fault of the server's, so the caller may read it: a newer release's record.
            FailureKind::State if failure.permanent => Self(StatusCode::CONFLICT, failure),
            _ => Self(StatusCode::INTERNAL_SERVER_ERROR, failure),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Failure::caused("using the server's database", &error).kind(FailureKind::State).into()
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Failure::caused("a record of the server's is damaged", &error)
            .kind(FailureKind::State)
            .into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        error.1
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let Self(status, failure) = self;
        let mut failure = failure.or_kind(kind_of(status));
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("{failure}");
            failure = Failure::new("the server has failed; its log says why").kind(failure.kind);
        }
        // The console shows it as a page.
        (status, Extension(failure.clone()), Json(failure)).into_response()
    }
}
