//! The two-letter codes of the operators that a function can be named after.

/// How an expression with the operator is laid out.
#[derive(Clone, Copy)]
pub enum Form {
    Unary,
    Binary,
    /// It has a grammar of its own.
    Special,
}

pub fn operator(code: &str) -> Option<(&'static str, Form)> {
    use Form::{Binary, Special, Unary};
    Some(match code {
        "nw" => ("new", Special),
        "na" => ("new[]", Special),
        "dl" => ("delete ", Unary),
        "da" => ("delete[] ", Unary),
        "aw" => ("co_await ", Unary),
        "ps" => ("+", Unary),
        "ng" => ("-", Unary),
        "ad" => ("&", Unary),
        "de" => ("*", Unary),
        "co" => ("~", Unary),
        "nt" => ("!", Unary),
        "pl" => ("+", Binary),
        "mi" => ("-", Binary),
        "ml" => ("*", Binary),
        "dv" => ("/", Binary),
        "rm" => ("%", Binary),
        "an" => ("&", Binary),
        "or" => ("|", Binary),
        "eo" => ("^", Binary),
        "aS" => ("=", Binary),
        "pL" => ("+=", Binary),
        "mI" => ("-=", Binary),
        "mL" => ("*=", Binary),
        "dV" => ("/=", Binary),
        "rM" => ("%=", Binary),
        "aN" => ("&=", Binary),
        "oR" => ("|=", Binary),
        "eO" => ("^=", Binary),
        "ls" => ("<<", Binary),
        "rs" => (">>", Binary),
        "lS" => ("<<=", Binary),
        "rS" => (">>=", Binary),
        "eq" => ("==", Binary),
        "ne" => ("!=", Binary),
        "lt" => ("<", Binary),
        "gt" => (">", Binary),
        "le" => ("<=", Binary),
        "ge" => (">=", Binary),
        "ss" => ("<=>", Binary),
        "aa" => ("&&", Binary),
        "oo" => ("||", Binary),
        "cm" => (",", Binary),
        "pm" => ("->*", Binary),
        "ds" => (".*", Binary),
        "pt" => ("->", Binary),
        "dt" => (".", Binary),
        "pp" => ("++", Special),
        "mm" => ("--", Special),
        "cl" => ("()", Special),
        "ix" => ("[]", Special),
        "qu" => ("?", Special),
        _ => return None,
    })
}
