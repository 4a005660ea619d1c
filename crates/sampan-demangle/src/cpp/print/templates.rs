//! Prints templates, and puts their arguments in the place of parameters and packs.

use super::Printer;
use crate::cpp::tree::{Id, List, Node};

/// The arguments of a template whose signature is being printed.
pub struct Scope {
    arguments: List,
    /// The scope of the parameters in those arguments. As it is an earlier one, a parameter that
    /// refers to itself runs out of scopes.
    outer: Option<u32>,
}

/// What a template parameter means at a place.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// An index into the printer's scopes.
    scope: Option<u32>,
    /// In a lambda's signature, that lambda. Parameters there have names and no arguments.
    lambda: Option<Id>,
    /// In the name of a template, that template. A conversion operator refers ahead to its arguments.
    template: Option<Id>,
    /// The member that a pack stands for, in an expansion.
    pub member: Option<u32>,
}

impl Printer<'_> {
    pub(super) fn enter(&mut self, arguments: List) {
        if !self.tree.list(arguments).is_empty() {
            self.scopes.push(Scope { arguments, outer: self.context.scope });
            self.context.scope = Some(self.scopes.len() as u32 - 1);
            self.context.lambda = None;
        }
    }

    /// What `id` stands for, if it is a template parameter. The context becomes that of the result.
    pub(super) fn resolve(&mut self, mut id: Id) -> Option<Id> {
        while let (&Node::TemplateParameter(index), None) =
            (self.tree.node(id), self.context.lambda)
        {
            self.spend(1)?;
            let scope = self.scopes.get(self.context.scope? as usize)?;
            id = *self.tree.list(scope.arguments).get(index as usize)?;
            self.context.scope = scope.outer;
            if let (&Node::Pack(members), Some(member)) = (self.tree.node(id), self.context.member)
            {
                let members = self.tree.list(members);
                self.pack_len.get_or_insert(members.len());
                // An empty pack prints as nothing, and its expansion is then taken back.
                if !members.is_empty() {
                    id = *members.get(member as usize)?;
                }
            }
        }
        Some(id)
    }

    pub(super) fn template(&mut self, id: Id) -> Option<()> {
        let Node::Template(name, arguments) = *self.tree.node(id) else { return None };
        self.context.template = Some(id);
        self.node(name)?;
        self.context.template = None;
        self.write(if self.last == b'<' { " <" } else { "<" })?;
        self.list(arguments)?;
        self.write(if self.last == b'>' { " >" } else { ">" })
    }

    pub(super) fn conversion(&mut self, id: Id) -> Option<()> {
        let Node::Conversion(target) = *self.tree.node(id) else { return None };
        if let Some(template) = self.context.template
            && let Node::Template(_, arguments) = *self.tree.node(template)
        {
            self.enter(arguments);
        }
        self.between("operator ", target, "")
    }

    pub(super) fn template_parameter(&mut self, id: Id) -> Option<()> {
        let argument = self.resolve(id)?;
        match *self.tree.node(argument) {
            Node::TemplateParameter(index) => self.lambda_parameter(index as usize),
            _ => self.node(argument),
        }
    }

    fn lambda_parameter(&mut self, index: usize) -> Option<()> {
        let Node::Lambda { declarations, .. } = *self.tree.node(self.context.lambda?) else {
            return None;
        };
        match self.tree.list(declarations).get(index).map(|&id| self.tree.node(id)) {
            Some(Node::Declaration(_, prefix)) => self.write(prefix).and(self.number(index)),
            _ => self.write("auto:").and(self.number(index.checked_add(1)?)),
        }
    }

    pub(super) fn lambda(&mut self, id: Id) -> Option<()> {
        let Node::Lambda { declarations, parameters, number } = *self.tree.node(id) else {
            return None;
        };
        self.context.lambda = Some(id);
        self.write("{lambda")?;
        let declarations = self.tree.list(declarations);
        for (index, &declaration) in declarations.iter().enumerate() {
            self.between(if index == 0 { "<" } else { ", " }, declaration, " ")?;
            self.lambda_parameter(index)?;
        }
        self.listed(if declarations.is_empty() { "(" } else { ">(" }, parameters, ")")?;
        self.numbered("#", number)
    }

    /// Prints an expansion, and returns the number of its members if that is known.
    pub(super) fn expand(&mut self, id: Id) -> Option<Option<usize>> {
        let Node::Expansion(pattern) = *self.tree.node(id) else { return None };
        let (start, last, outer_len) = (self.text.0.len(), self.last, self.pack_len.take());
        // Printing the first member finds the pack.
        self.context.member = Some(0);
        self.node(pattern)?;
        let len = self.pack_len;
        if matches!(len, None | Some(0)) {
            self.take_back(start)?;
            self.last = last;
        }
        if len.is_none() {
            self.operand(pattern)?;
            self.write("...")?;
        }
        for member in 1..len.unwrap_or(0) {
            self.context.member = Some(member as u32);
            self.between(", ", pattern, "")?;
        }
        self.pack_len = outer_len;
        Some(len)
    }

    pub(super) fn count(&mut self, id: Id) -> Option<()> {
        let Node::Count(arguments) = *self.tree.node(id) else { return None };
        let (start, mut count) = (self.text.0.len(), 0);
        for &argument in self.tree.list(arguments) {
            self.spend(1)?;
            let is_expansion = matches!(self.tree.node(argument), Node::Expansion(_));
            count += if is_expansion { self.expand(argument)?? } else { 1 };
            self.take_back(start)?;
        }
        self.number(count)
    }
}
