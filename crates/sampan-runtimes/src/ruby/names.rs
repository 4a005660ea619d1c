//! Copies what names a function, and makes of it the name that the backtraces of Ruby 3.4 give.

use sampan_capture::input::BIAS;
use sampan_capture::{Block, Expr, Recipe, Var};

use super::binary::Addresses;
use super::layout::{ClassFields, Layout, iseq, method};
use super::literals::Literals;
use super::objects::{
    CLASS_OF, T_CLASS, T_MODULE, Text, field, has_type, is_gone, is_object, resolve_path, word,
};
use crate::frames::copy_part;
use crate::{Function, FunctionName, Lines};

/// The parts. `FIRST_LINE` is copied only if all others could be read.
const FIRST_LINE: usize = 0;
const LABEL: usize = 1;
const BASE_LABEL: usize = 2;
const PATH: usize = 3;
const CLASS: usize = 4;
const OWNER_FLAGS: usize = 5;
const BIAS_WITNESS: usize = 6;
/// It is added to the part of a string that is a literal, whose `len` and `ptr` are copied instead of its bytes.
const LITERAL: usize = 8;

/// Up to 3.2 a class's name is an instance variable, and is looked for among this many.
const MOST_VARIABLES: u64 = 10;

/// The variables that say which function a frame runs.
#[derive(Clone, Copy)]
pub struct Subject {
    /// Its `struct rb_iseq_constant_body`.
    pub body: Var,
    /// The string that it is labelled with.
    pub label: Var,
    /// The class or module that has the method around it, or 0.
    pub owner: Var,
    /// The lexical scope of that method's `def`.
    pub cref: Var,
}

/// Writes the statements that copy a function's parts.
pub struct PartCopier<'a> {
    layout: &'a Layout,
    addresses: &'a Addresses,
    text: Text,
    is_unreadable: Var,
    class: Var,
    string: Var,
    scratch: [Var; 3],
}

impl<'a> PartCopier<'a> {
    /// One for `recipe`.
    pub fn new(
        recipe: &mut Recipe,
        layout: &'a Layout,
        addresses: &'a Addresses,
        text: Text,
    ) -> Self {
        let [is_unreadable, class, string, scratch @ ..] = recipe.vars::<6>();
        Self { layout, addresses, text, is_unreadable, class, string, scratch }
    }

    /// Copies the parts of `subject`.
    pub fn copy(&self, block: &mut Block, subject: Subject) {
        let &Self { is_unreadable, string, .. } = self;
        let literals = &self.addresses.literals;
        block.set(is_unreadable, 0);
        block.when(literals.has_witness(), |block| {
            copy_part(block, BIAS_WITNESS, literals.bias_witness(), 8)
        });
        block.when(subject.owner, |block| self.copy_class(block, subject));
        block.set(string, subject.label);
        self.copy_string(block, LABEL);
        for (part, offset) in [(BASE_LABEL, iseq::BASE_LABEL), (PATH, iseq::PATH)] {
            block.set(string, word(subject.body + offset));
            if part == PATH {
                resolve_path(block, string);
            }
            self.copy_string(block, part);
        }
        block.when(is_unreadable.equals(0), |block| {
            copy_part(block, FIRST_LINE, subject.body + iseq::FIRST_LINE, 4);
        });
    }

    fn copy_string(&self, block: &mut Block, part: usize) {
        let &Self { text, is_unreadable, .. } = self;
        text.locate(block, self.string);
        // The bytes may be another string's, on a page that compaction has protected.
        let is_literal = self.addresses.literals.contains(text.start);
        let has_bytes = is_literal | text.len.equals(0) | Expr::load(text.start, 1).differs(0);
        block.set(is_unreadable, is_unreadable | text.start.equals(0) | has_bytes.equals(0));
        let literals = &self.addresses.literals;
        block.either(
            literals.contains(text.start),
            |block| copy_part(block, part + LITERAL, self.string + 16, 16),
            |block| copy_part(block, part, text.start, text.len),
        );
    }

    fn copy_class(&self, block: &mut Block, Subject { owner, cref, .. }: Subject) {
        let &Self { layout, is_unreadable, class, string, scratch: [home, ..], .. } = self;
        copy_part(block, OWNER_FLAGS, owner, 8);
        block.set(class, owner);
        block.when(word(owner) & layout.singleton, |block| {
            block.set(class, self.attached_object(owner));
            block.set(is_unreadable, is_gone(class));
            block.set(class, class * word(class + CLASS_OF).equals(owner));
        });
        block.set(home, word(cref + method::CREF_CLASS));
        block.set(is_unreadable, is_unreadable | is_gone(owner) | is_gone(cref) | is_gone(home));
        block.fetch(class, 8);
        let is_module = has_type(field(0), T_CLASS) | has_type(field(0), T_MODULE);
        let is_ordinary = is_module & (field(0) & layout.singleton).equals(0);
        // A definition keeps the class around its `def` alive. Another that shares it may be freed, and its address
        // given to a third, which the key would not tell apart.
        block.when(is_ordinary & (home.equals(class) | home.equals(owner)), |block| {
            self.find_classpath(block);
            block.when(is_object(string), |block| self.copy_string(block, CLASS));
        });
    }

    /// Up to 3.2 it is the first instance variable, `__attached__`. The caller checks that the object is of this class.
    fn attached_object(&self, singleton: Var) -> Expr {
        match self.layout.class_fields {
            ClassFields::Table => word(word(variable_table(singleton) + ST_ENTRIES) + ST_RECORD),
            ClassFields::Shaped { .. } => word(word(singleton + CLASS_IV_PTR)),
            ClassFields::Fixed { attached, .. } => word(singleton + attached),
        }
    }

    /// Sets `string` to the name of `class`, or to what is no object.
    fn find_classpath(&self, block: &mut Block) {
        let &Self { is_unreadable, class, string, scratch: [id, list, at], .. } = self;
        let plain_class = word(BIAS + self.addresses.plain_class);
        // It tells which variable holds a name. It never moves, but its page is protected like any other.
        if !matches!(self.layout.class_fields, ClassFields::Fixed { .. }) {
            block.set(at, plain_class.clone());
            block.set(is_unreadable, is_unreadable | is_gone(at));
        }
        match self.layout.class_fields {
            ClassFields::Table => {
                block.set(id, word(word(variable_table(plain_class) + ST_ENTRIES) + ST_KEY));
                block.fetch(variable_table(class), ST_ENTRIES + 8);
                block.set(at, field(ST_ENTRIES_BOUND) * id.differs(0));
                block.fetch(field(ST_ENTRIES), MOST_VARIABLES * ST_ENTRY_SIZE);
                let value_if_name = |index: u64| {
                    let is_name = field(index * ST_ENTRY_SIZE + ST_KEY).equals(id);
                    field(index * ST_ENTRY_SIZE + ST_RECORD)
                        * (is_name & Expr::from(index).below(at))
                };
                block.set(
                    string,
                    (1..MOST_VARIABLES).map(value_if_name).fold(value_if_name(0), |a, b| a | b),
                );
            }
            ClassFields::Shaped { shapes } => {
                let shape = |index: Expr| index * SHAPE_SIZE + list;
                block.set(list, word(word(BIAS + self.addresses.vm) + shapes));
                block.fetch(shape(word(plain_class) >> 32), SHAPE_SIZE);
                block.set(id, field(SHAPE_EDGE_NAME) * Expr::field(SHAPE_NEXT_INDEX, 4).equals(1));
                // Each shape adds one variable to its parent. `at` stays once it has the name's.
                block.set(at, shape(word(class) >> 32));
                for _ in 1..MOST_VARIABLES {
                    let to_parent = shape(Expr::load(at + SHAPE_PARENT, 4)) - at;
                    block.set(at, to_parent * word(at + SHAPE_EDGE_NAME).differs(id) + at);
                }
                block.fetch(at, SHAPE_SIZE);
                let value =
                    word(word(class + CLASS_IV_PTR) + (Expr::field(SHAPE_NEXT_INDEX, 4) - 1) * 8);
                block.set(string, value * (field(SHAPE_EDGE_NAME).equals(id) & id.differs(0)));
            }
            ClassFields::Fixed { classpath, .. } => block.set(string, word(class + classpath)),
        }
    }
}

/// `st_table` and `st_table_entry`
const ST_ENTRIES_BOUND: u64 = 40;
const ST_ENTRIES: u64 = 48;
const ST_KEY: u64 = 8;
const ST_RECORD: u64 = 16;
const ST_ENTRY_SIZE: u64 = 24;

/// `RCLASS_IVPTR` and `rb_shape_t` in 3.2
const CLASS_IV_PTR: u64 = 32;
const SHAPE_EDGE_NAME: u64 = 8;
const SHAPE_NEXT_INDEX: u64 = 16;
const SHAPE_PARENT: u64 = 28;
const SHAPE_SIZE: u64 = 32;

/// `RCLASS_IV_TBL` in 3.1
fn variable_table(class: impl Into<Expr>) -> Expr {
    word(word(class.into() + 24) + 8)
}

/// The function that has these `parts`.
pub fn function(layout: &Layout, literals: &Literals, parts: &[&[u8]]) -> Option<Function> {
    let text = |part: usize| {
        let bytes = match *parts.get(part + LITERAL)? {
            [] => parts[part].to_vec(),
            string => literals.read(string, parts[BIAS_WITNESS])?,
        };
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let number = |part: usize| Some(i32::from_le_bytes(*parts.get(part)?.first_chunk()?));
    // In 3.1 it is a Fixnum.
    let first_line = u32::try_from(number(FIRST_LINE)? >> u32::from(layout.is_3_1())).unwrap_or(0);
    let is_singleton = number(OWNER_FLAGS).is_some_and(|it| it as u64 & layout.singleton != 0);
    let label = text(LABEL).filter(|label| !label.is_empty())?;
    let qualified = qualify(&label, &text(BASE_LABEL)?, &text(CLASS)?, is_singleton);
    let name = FunctionName { qualified, file: text(PATH)?, first_line };
    Some(Function { name, lines: Lines::Direct })
}

/// Puts the class before the method's name, with which a label such as `block in feed` ends.
fn qualify(mut label: &str, method: &str, class: &str, is_singleton: bool) -> String {
    // Code that is evaluated in a clause has the clause's label.
    while let Some(rest) = ["rescue in ", "ensure in "].iter().find_map(|it| label.strip_prefix(it))
    {
        label = rest;
    }
    match label.strip_suffix(method) {
        Some(blocks) if !method.is_empty() && is_constant_path(class) => {
            format!("{blocks}{class}{}{method}", if is_singleton { '.' } else { '#' })
        }
        _ => label.to_owned(),
    }
}

/// A class that is anonymous, or lies within one that is, has a name such as `#<Module:0x1234>::Parser`.
fn is_constant_path(name: &str) -> bool {
    name.split("::").all(|constant| {
        constant.starts_with(char::is_uppercase)
            && constant.chars().all(|it| it == '_' || it.is_alphanumeric() || !it.is_ascii())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_permanent_class_name_qualifies_a_label() {
        assert_eq!(
            qualify("block (2 levels) in go", "go", "A::B", false),
            "block (2 levels) in A::B#go"
        );
        assert_eq!(qualify("ensure in rescue in go", "go", "Über", true), "Über.go");
        for class in ["", "#<Module:0x1234>::Parser", "temporary<name>"] {
            assert_eq!(qualify("block in go", "go", class, false), "block in go");
        }
    }
}
