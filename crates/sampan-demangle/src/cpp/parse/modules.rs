//! Parses the names of C++20 modules, which share the table of substitutions with names and types.

use super::Parser;
use crate::cpp::tree::{Id, Node};

impl Parser<'_> {
    /// Whether a substitution of a name or a type is next. That of a module only starts a name.
    pub(super) fn at_substitution(&mut self) -> bool {
        if !self.at("S") || self.at("St") {
            return false;
        }
        let rest = self.rest;
        let is_module = self.substituted_module().is_some();
        self.rest = rest;
        !is_module
    }

    /// `a.b:c`, of which `a`, `a.b` and the whole can each be substituted.
    pub(super) fn module_name(&mut self) -> Option<Id> {
        let class = self.class;
        let mut module = if self.at("S") { Some(self.substituted_module()?) } else { None };
        while self.eat("W") {
            let separator = if self.eat("P") { ":" } else { "." };
            let part = self.source_name()?;
            let name = module.map_or(part, |it| self.tree.add(Node::Joined(it, separator, part)));
            let name = self.tree.add(Node::Module(name));
            module = self.substitutable(name);
        }
        self.class = class;
        module
    }

    fn substituted_module(&mut self) -> Option<Id> {
        self.expect("S")?;
        let index = self.index(36)?;
        let id = *self.substitutions.get(index as usize)?;
        matches!(self.tree.node(id), Node::Module(_)).then_some(id)
    }
}
