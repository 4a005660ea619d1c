//! Derives qualified names from the source, for 3.9 and 3.10, whose code objects have no `co_qualname`.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::{FunctionName, ReadSource};

/// When this many files have been scanned, all are forgotten.
const MOST_FILES: usize = 4096;
/// CPython's `MAXINDENT`.
const DEEPEST: usize = 100;
const LONGEST_NAME: usize = 1024;
/// Stands for the names of all four kinds.
const COMPREHENSION: &str = "<comprehension>";

/// The definitions in the files that have been scanned.
#[derive(Default)]
pub struct Sources(Mutex<FxHashMap<String, Vec<Definition>>>);

struct Definition {
    /// Those that its `co_firstlineno` may be.
    lines: RangeInclusive<u32>,
    name: String,
    /// What its qualified name has before `name`.
    prefix: String,
}

impl Sources {
    /// Adds the enclosing classes and functions to a name, if the source has that very function on that line.
    pub fn qualify(&self, function: &mut FunctionName, read_source: ReadSource) {
        let FunctionName { qualified, file, first_line } = function;
        let name = match qualified.as_str() {
            _ if file.starts_with('<') => return,
            "<module>" => return,
            "<listcomp>" | "<setcomp>" | "<dictcomp>" | "<genexpr>" => COMPREHENSION,
            name => name,
        };
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if files.len() >= MOST_FILES {
            files.clear();
        }
        let scan_file = || scan(&read_source(file).unwrap_or_default());
        let definitions = files.entry(file.clone()).or_insert_with(scan_file);
        let index = definitions.partition_point(|it| it.lines.end() < first_line);
        if let Some(it) =
            definitions.get(index).filter(|it| it.lines.contains(first_line) && it.name == name)
        {
            qualified.insert_str(0, &it.prefix);
        }
    }
}

/// A logical line.
#[derive(Default)]
struct Statement<'a> {
    indent: usize,
    first_line: u32,
    last_line: u32,
    is_decorator: bool,
    /// Its names and keywords.
    words: Vec<&'a [u8]>,
    lambdas: u32,
    comprehensions: u32,
}

struct Scope<'a> {
    indent: usize,
    prefix: String,
    /// What is defined under one of these names gets no prefix.
    globals: Vec<&'a [u8]>,
}

/// The definitions that have a prefix, by line.
fn scan(source: &[u8]) -> Vec<Definition> {
    let mut scanner =
        Scanner { rest: source.strip_prefix(b"\xef\xbb\xbf").unwrap_or(source), line: 1 };
    let (mut definitions, mut scopes, mut decorated) = (Vec::new(), Vec::<Scope>::new(), None);
    while let Some(statement) = scanner.statement() {
        let Statement { indent, first_line, last_line, .. } = statement;
        scopes.truncate(scopes.partition_point(|scope| scope.indent < indent));
        let start = *decorated.get_or_insert(first_line);
        decorated = decorated.filter(|_| statement.is_decorator);
        let prefix = scopes.last().map_or("", |scope| &scope.prefix);
        let words = statement.words.strip_prefix(&[&b"async"[..]]).unwrap_or(&statement.words);
        match *words {
            _ if statement.is_decorator => {}
            [keyword @ (b"def" | b"class"), name, ..] => {
                let is_global = scopes.last().is_some_and(|scope| scope.globals.contains(&name));
                let prefix = if is_global { "" } else { prefix }.to_owned();
                let name = String::from_utf8_lossy(name).into_owned();
                let inner =
                    format!("{prefix}{name}.{}", if keyword == b"def" { "<locals>." } else { "" });
                if scopes.len() >= DEEPEST || inner.len() > LONGEST_NAME {
                    break;
                }
                scopes.push(Scope { indent, prefix: inner, globals: Vec::new() });
                definitions.push(Definition { lines: start..=start, name, prefix });
            }
            [b"global", ref names @ ..] => {
                scopes.last_mut().into_iter().for_each(|scope| scope.globals.extend(names));
            }
            // Of several in one statement, we could not tell which encloses which.
            _ if statement.lambdas + statement.comprehensions == 1 => {
                let name = if statement.lambdas == 1 { "<lambda>" } else { COMPREHENSION }.into();
                definitions.push(Definition {
                    lines: first_line..=last_line,
                    name,
                    prefix: prefix.into(),
                });
            }
            _ => {}
        }
    }
    definitions.retain(|definition| !definition.prefix.is_empty());
    definitions
}

struct Scanner<'a> {
    rest: &'a [u8],
    line: u32,
}

impl<'a> Scanner<'a> {
    /// The next byte, with every kind of line ending as `\n`.
    fn next(&mut self) -> Option<u8> {
        let mut byte = *self.rest.split_off_first()?;
        if byte == b'\r' {
            self.rest = self.rest.strip_prefix(b"\n").unwrap_or(self.rest);
            byte = b'\n';
        }
        self.line = self.line.saturating_add((byte == b'\n').into());
        Some(byte)
    }

    fn take_while(&mut self, is_wanted: fn(u8) -> bool) -> &'a [u8] {
        let len = self.rest.iter().position(|&byte| !is_wanted(byte)).unwrap_or(self.rest.len());
        self.rest.split_off(..len).unwrap_or_default()
    }

    fn skip_comment(&mut self) {
        self.take_while(|byte| !matches!(byte, b'\n' | b'\r'));
    }

    fn skip_string(&mut self, quote: u8) {
        let is_long = self.rest.starts_with(&[quote; 2]);
        self.rest = &self.rest[if is_long { 2 } else { 0 }..];
        while let Some(byte) = self.next() {
            if byte == b'\\' {
                self.next();
            } else if byte == quote && (!is_long || self.rest.starts_with(&[quote; 2])) {
                self.rest = &self.rest[if is_long { 2 } else { 0 }..];
                return;
            }
        }
    }

    /// Skips blank lines and comments, and gives the indentation of what follows.
    fn indentation(&mut self) -> Option<usize> {
        loop {
            let blanks = self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\x0c'));
            if !matches!(self.rest.first()?, b'#' | b'\n' | b'\r') {
                return Some(blanks.iter().fold(0, |column, blank| match blank {
                    b' ' => column + 1,
                    b'\t' => column / 8 * 8 + 8,
                    _ => 0,
                }));
            }
            self.skip_comment();
            self.next();
        }
    }

    fn statement(&mut self) -> Option<Statement<'a>> {
        let (indent, is_decorator) = (self.indentation()?, self.rest.starts_with(b"@"));
        let mut it =
            Statement { indent, is_decorator, first_line: self.line, ..Statement::default() };
        // For each open bracket, whether it has had a `for`.
        let mut brackets = Vec::new();
        loop {
            let word =
                self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte > 127);
            match (word, brackets.last_mut()) {
                (b"", _) => {}
                (b"lambda", _) => it.lambdas += 1,
                (b"for", Some(has_for)) => {
                    it.comprehensions += u32::from(!std::mem::replace(has_for, true))
                }
                _ => it.words.push(word),
            }
            it.last_line = self.line;
            match self.next() {
                None => return Some(it),
                Some(b'\n') if brackets.is_empty() => return Some(it),
                Some(b'(' | b'[' | b'{') => brackets.push(false),
                Some(b')' | b']' | b'}') => _ = brackets.pop(),
                Some(b'\\') => _ = self.next(),
                Some(b'#') => self.skip_comment(),
                Some(quote @ (b'"' | b'\'')) => self.skip_string(quote),
                Some(_) => {}
            }
        }
    }
}
