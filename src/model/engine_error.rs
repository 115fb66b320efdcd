//! The engine's failures as the library's errors.

use fathom_engine::EngineError;

use crate::error::problem;
use crate::{Error, ErrorKind};

/// For `map_err`: a failure of the model `name` in the engine.
pub(crate) fn engine_error(name: &str) -> impl FnOnce(EngineError) -> Error {
    move |cause| {
        let hint = match cause {
            EngineError::Unsupported { .. } => {
                Some("export the network again with standard ONNX operators at opset 17")
            }
            EngineError::NoRanges { .. } => Some("fit it again, or pass `precision = f32`"),
            EngineError::Gpu { .. } => Some("try `device = cpu`"),
            _ => None,
        };
        let error = Error::of(ErrorKind::Engine, problem(cause).after(format!("model {name}: ")));
        hint.into_iter().fold(error, Error::with_hint)
    }
}
