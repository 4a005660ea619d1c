//! Names a function, from the parts of it that the recipe has copied.

use super::layout::{Layout, func, string};
use crate::{Function, FunctionName, Lines};

/// The index of each part. The first is the start of the `zend_function`, and the others are whole `zend_string`s.
pub(super) mod part {
    pub const FUNCTION: usize = 0;
    pub const FILE: usize = 1;
    pub const CLASS: usize = 2;
    pub const NAME: usize = 3;
}

pub(super) fn function(layout: &Layout, parts: &[&[u8]]) -> Option<Function> {
    let field = |offset, size| integer(parts.get(part::FUNCTION)?, offset, size);
    let text = |index: usize| text(parts.get(index)?);
    let (file, first_line) = match field(func::TYPE, 1)? {
        func::INTERNAL => (String::new(), 0),
        func::USER | func::EVAL_CODE => (text(part::FILE)?, field(layout.line_start, 4)? as u32),
        _ => return None,
    };
    let qualified = if field(func::NAME, 8)? == 0 {
        "{main}".into()
    } else if field(func::FLAGS, 4)? & (func::CLOSURE | func::FAKE_CLOSURE) == func::CLOSURE {
        // Its own name has its namespace or, from 8.4, its place, and its scope is whatever it was last bound to.
        "{closure}".into()
    } else if field(func::SCOPE, 8)? == 0 {
        text(part::NAME)?
    } else {
        format!("{}::{}", text(part::CLASS)?, text(part::NAME)?)
    };
    Some(Function { name: FunctionName { qualified, file, first_line }, lines: Lines::Direct })
}

/// The text of a `zend_string`, up to any NUL: an anonymous class has its place and a number after one.
fn text(copy: &[u8]) -> Option<String> {
    // Freeing a string overwrites its type with a pointer.
    let is_live = integer(copy, string::TYPE_INFO, 4)? & !string::FLAGS_MASK == string::IS_STRING;
    let bytes = copy.get(string::VAL as usize..)?;
    let is_whole = integer(copy, string::LEN, 8)? == bytes.len() as u64;
    let shown = bytes.split(|&byte| byte == 0).next()?;
    (is_live && is_whole).then(|| String::from_utf8_lossy(shown).into_owned())
}

fn integer(bytes: &[u8], offset: u64, size: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..size].copy_from_slice(bytes.get(offset as usize..)?.get(..size)?);
    Some(u64::from_le_bytes(word))
}
