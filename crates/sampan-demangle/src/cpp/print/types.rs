//! Prints types. C++ writes one around the place of a name, as in `int (*name)[3]`, so each has a
//! left part and a right part.

use super::Printer;
use crate::cpp::tree::{Id, Node, Qualifiers, Signature};

/// What a pointer or the like applies to, which decides whether it needs brackets.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Array,
    Function,
    Other,
}

impl Printer<'_> {
    pub(super) fn type_(&mut self, id: Id) -> Option<()> {
        self.left(id)?;
        self.right(id)
    }

    fn left(&mut self, id: Id) -> Option<()> {
        self.deeper(id, |printer, id| {
            let id = printer.resolve(id)?;
            match *printer.tree.node(id) {
                Node::Qualified(inner, qualifiers) => printer.qualified(inner, qualifiers),
                Node::Array { element, .. } => printer.left(element),
                Node::FunctionType(Signature { result, .. }) => printer.before_name(result),
                Node::Pointer(_)
                | Node::Lvalue(_)
                | Node::Rvalue(_)
                | Node::MemberPointer { .. }
                | Node::Extended(..) => printer.modified(id),
                _ => printer.node(id),
            }
        })
    }

    fn right(&mut self, id: Id) -> Option<()> {
        self.deeper(id, |printer, id| {
            let id = printer.resolve(id)?;
            match printer.tree.node(id) {
                Node::Array { .. } => printer.dimensions(id),
                Node::FunctionType(signature) => printer.after_name(signature, signature.result),
                _ => printer.close(id),
            }
        })
    }

    /// The type that `id` modifies, if it is a pointer or the like.
    fn modifies(&self, id: Id) -> Option<Id> {
        match *self.tree.node(id) {
            Node::Qualified(inner, _)
            | Node::Pointer(inner)
            | Node::Lvalue(inner)
            | Node::Rvalue(inner)
            | Node::MemberPointer { member: inner, .. }
            | Node::Extended(inner, _) => Some(inner),
            _ => None,
        }
    }

    /// The shape of `id`, looking through the modifiers that `is_skipped` picks.
    fn shape(&mut self, mut id: Id, is_skipped: fn(&Node) -> bool) -> Option<Shape> {
        let context = self.context;
        let shape = loop {
            self.spend(1)?;
            id = self.resolve(id)?;
            match (self.tree.node(id), self.modifies(id)) {
                (Node::Array { .. }, _) => break Shape::Array,
                (Node::FunctionType(_), _) => break Shape::Function,
                (node, Some(inner)) if is_skipped(node) => id = inner,
                _ => break Shape::Other,
            }
        };
        self.context = context;
        Some(shape)
    }

    fn unqualified_shape(&mut self, id: Id) -> Option<Shape> {
        self.shape(id, |node| matches!(node, Node::Qualified(..)))
    }

    /// The innermost of a chain of references, and its sign: `T&&` is `int&` if `T` is `int&`.
    /// The context becomes that of the result.
    fn collapse(&mut self, mut id: Id) -> Option<(Id, &'static str)> {
        let mut sign = "&&";
        loop {
            self.spend(1)?;
            if matches!(self.tree.node(id), Node::Lvalue(_)) {
                sign = "&";
            }
            let context = self.context;
            let inner = self.resolve(self.modifies(id)?)?;
            if !matches!(self.tree.node(inner), Node::Lvalue(_) | Node::Rvalue(_)) {
                self.context = context;
                return Some((id, sign));
            }
            id = inner;
        }
    }

    /// The type that `id` modifies, and the sign that it adds.
    fn target(&mut self, id: Id) -> Option<(Id, &'static str)> {
        let (id, sign) = match self.tree.node(id) {
            Node::Lvalue(_) | Node::Rvalue(_) => self.collapse(id)?,
            _ => (id, "*"),
        };
        Some((self.modifies(id)?, sign))
    }

    fn modified(&mut self, id: Id) -> Option<()> {
        let (inner, sign) = self.target(id)?;
        self.left(inner)?;
        let node = self.tree.node(id);
        let is_tight = self.last == b'*' && !matches!(node, Node::MemberPointer { .. });
        match self.unqualified_shape(inner)? {
            Shape::Function if is_tight || matches!(self.last, b' ' | b'(') => self.write("("),
            Shape::Function | Shape::Array => self.write(" ("),
            Shape::Other => Some(()),
        }?;
        match *node {
            Node::MemberPointer { class, .. } => {
                self.between(if self.last == b'(' { "" } else { " " }, class, "::*")
            }
            Node::Extended(_, word) => self.between(" ", word, ""),
            _ => self.write(sign),
        }
    }

    fn close(&mut self, id: Id) -> Option<()> {
        if self.modifies(id).is_none() {
            return Some(());
        }
        let (inner, _) = self.target(id)?;
        let is_qualified = matches!(self.tree.node(id), Node::Qualified(..));
        if !is_qualified && self.unqualified_shape(inner)? != Shape::Other {
            self.write(")")?;
        }
        self.right(inner)
    }

    fn qualified(&mut self, inner: Id, qualifiers: Qualifiers) -> Option<()> {
        let inner = self.resolve(inner)?;
        match *self.tree.node(inner) {
            // A function has no qualifiers to take from a template.
            Node::FunctionType(_) => return self.left(inner),
            // `const T` has one `const` if `T` is `const int`.
            Node::Qualified(bare, own) => {
                self.left(bare)?;
                self.qualifiers(own - qualifiers)
            }
            _ => self.left(inner),
        }?;
        self.qualifiers(qualifiers)
    }

    fn dimensions(&mut self, mut id: Id) -> Option<()> {
        self.write(" ")?;
        while let Node::Array { element, length } = *self.tree.node(id) {
            self.between("[", length, "]")?;
            id = self.resolve(element)?;
        }
        self.right(id)
    }

    pub(super) fn before_name(&mut self, result: Option<Id>) -> Option<()> {
        let Some(result) = result else { return Some(()) };
        self.left(result)?;
        if self.shape(result, |_| true)? == Shape::Other { self.write(" ") } else { Some(()) }
    }

    pub(super) fn after_name(&mut self, signature: &Signature, result: Option<Id>) -> Option<()> {
        self.listed("(", signature.parameters, ")")?;
        if signature.qualifiers.contains(Qualifiers::TRANSACTION_SAFE) {
            self.write(" transaction_safe")?;
        }
        if let Some(exceptions) = signature.exceptions {
            self.node(exceptions)?;
        }
        self.qualifiers(signature.qualifiers)?;
        result.map_or(Some(()), |result| self.right(result))
    }
}
