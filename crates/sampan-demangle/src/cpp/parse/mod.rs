//! Parses a mangled name by recursive descent. The next bytes choose each rule, and none is undone.
//!
//! The functions are named after the rules of the ABI's grammar. Each is small, because without
//! optimisation a frame has room for the temporaries of all of its branches.

mod expressions;
mod modules;
mod names;
mod special;
mod types;

use super::CPP_DEPTH;
use super::tree::{Id, List, Node, Qualifiers, Tree};

/// Parses what follows `_Z`.
pub fn parse(mangled: &str) -> Option<(Tree<'_>, Id)> {
    // In an expression, `A::b` is `sr1AE1b` by the ABI and `sr1A1b` from gcc, and the two number
    // their substitutions differently. Nothing nearby tells them apart, but a name has one compiler.
    for scopes_are_types in [false, true] {
        let mut parser = Parser {
            rest: mangled,
            tree: Tree::new(),
            substitutions: Vec::with_capacity(32),
            pending: Vec::with_capacity(16),
            depth: 0,
            class: None,
            qualifiers_of_name: Qualifiers::empty(),
            in_conversion: false,
            scopes_are_types,
            met_ambiguous_scope: false,
        };
        match parser.encoding() {
            Some(root) if parser.is_at_end() => return Some((parser.tree, root)),
            _ if parser.met_ambiguous_scope => {}
            _ => break,
        }
    }
    None
}

struct Parser<'a> {
    rest: &'a str,
    tree: Tree<'a>,
    substitutions: Vec<Id>,
    /// The members so far of the lists that are open.
    pending: Vec<Id>,
    depth: u32,
    /// The last identifier outside of template arguments, after which a constructor is named.
    class: Option<&'a str>,
    /// What the last name had, such as the `const` of a member function.
    qualifiers_of_name: Qualifiers,
    /// In `cvT_IiE`, the arguments are those of the operator and not those of `T_`.
    in_conversion: bool,
    scopes_are_types: bool,
    met_ambiguous_scope: bool,
}

type Rule<'a> = fn(&mut Parser<'a>) -> Option<Id>;

impl<'a> Parser<'a> {
    /// The next two bytes, with zeros past the end.
    fn peek(&self) -> [u8; 2] {
        match *self.rest.as_bytes() {
            [] | [b'.', ..] => [0, 0],
            [first] => [first, 0],
            [first, second, ..] => [first, second],
        }
    }

    /// A dot starts a suffix such as `.cold`, except within an identifier such as gcc's `._anon_0`.
    fn is_at_end(&self) -> bool {
        self.rest.is_empty() || self.at(".")
    }

    fn at(&self, text: &str) -> bool {
        self.rest.starts_with(text)
    }

    fn take(&mut self, len: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(taken)
    }

    fn take_while(&mut self, wanted: fn(&u8) -> bool) -> &'a str {
        self.take(self.rest.bytes().take_while(wanted).count()).unwrap_or_default()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.at(text) && self.take(text.len()).is_some()
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    fn digits(&mut self) -> Option<&'a str> {
        Some(self.take_while(u8::is_ascii_digit)).filter(|digits| !digits.is_empty())
    }

    /// 0 for `_`, 1 for `0_`, and so on.
    fn index(&mut self, radix: u32) -> Option<u32> {
        let digits = self.take_while(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
        self.expect("_")?;
        if digits.is_empty() {
            return Some(0);
        }
        u32::from_str_radix(digits, radix).ok()?.checked_add(1)
    }

    /// 1 for `_`, 2 for `0_`, and so on.
    fn ordinal(&mut self) -> Option<u32> {
        self.index(10)?.checked_add(1)
    }

    fn add(&mut self, node: Node<'a>) -> Option<Id> {
        Some(self.tree.add(node))
    }

    fn substitutable(&mut self, id: Id) -> Option<Id> {
        self.substitutions.push(id);
        Some(id)
    }

    /// Every cycle of rules passes through here.
    fn deeper(&mut self, rule: Rule<'a>) -> Option<Id> {
        if self.depth == CPP_DEPTH {
            return None;
        }
        self.depth += 1;
        let id = rule(self);
        self.depth -= 1;
        id
    }

    fn list_while(&mut self, goes_on: fn(&Self) -> bool, rule: Rule<'a>) -> Option<List> {
        let start = self.pending.len();
        while goes_on(self) {
            let member = rule(self)?;
            self.pending.push(member);
        }
        Some(self.tree.add_list(self.pending.drain(start..)))
    }

    /// Any number of `rule`, and an `E`.
    fn list(&mut self, rule: Rule<'a>) -> Option<List> {
        let list = self.list_while(|parser| !parser.at("E"), rule)?;
        self.expect("E")?;
        Some(list)
    }

    /// `rule`, and an `E`.
    fn closed(&mut self, rule: Rule<'a>) -> Option<Id> {
        let id = rule(self)?;
        self.expect("E")?;
        Some(id)
    }

    fn between(&mut self, before: &'static str, rule: Rule<'a>, after: &'static str) -> Option<Id> {
        let id = rule(self)?;
        self.add(Node::Between(before, id, after))
    }

    fn listed(&mut self, before: &'static str, rule: Rule<'a>, after: &'static str) -> Option<Id> {
        let list = self.list(rule)?;
        self.add(Node::Listed(before, list, after))
    }

    fn joined(&mut self, left: Rule<'a>, text: &'static str, right: Rule<'a>) -> Option<Id> {
        let (left, right) = (left(self)?, right(self)?);
        self.add(Node::Joined(left, text, right))
    }

    fn wrapped(&mut self, rule: Rule<'a>, node: fn(Id) -> Node<'a>) -> Option<Id> {
        let id = rule(self)?;
        self.add(node(id))
    }
}
