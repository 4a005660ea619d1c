//! The colours of text on a terminal.

use std::fmt::Display;

/// For titles and names.
pub const BOLD: &str = "1";
/// For what matters little.
pub const DIM: &str = "2";
/// For large costs.
pub const RED: &str = "31";
/// For warnings and middling costs.
pub const YELLOW: &str = "33";

/// `text` in `style`, if there is one.
pub fn styled(style: Option<&str>, text: impl Display) -> String {
    style.map_or_else(|| text.to_string(), |style| format!("\x1b[{style}m{text}\x1b[0m"))
}

/// The style of a share that is large enough to stand out.
pub fn of_share(share: f64) -> Option<&'static str> {
    match share {
        0.2.. => Some(RED),
        0.05.. => Some(YELLOW),
        _ => None,
    }
}
