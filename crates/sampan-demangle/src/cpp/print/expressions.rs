//! Prints expressions. Like c++filt, it knows no precedence and brackets all but simple operands.

use super::Printer;
use crate::cpp::tree::{Id, List, Node};

impl Printer<'_> {
    pub(super) fn expression(&mut self, id: Id) -> Option<()> {
        match *self.tree.node(id) {
            Node::Prefix(text, operand) => self.prefix(text, operand),
            Node::Binary(left, text, right) => self.binary(left, text, right),
            Node::Operand(inner) => self.operand(inner),
            Node::Call(callee, arguments) => self.call(callee, arguments),
            Node::Braced(of, members) => {
                of.map_or(Some(()), |of| self.node(of))?;
                self.listed("{", members, "}")
            }
            Node::Fold(inner) => {
                self.context.member = None;
                self.between("(", inner, ")")
            }
            _ => None,
        }
    }

    pub(super) fn operand(&mut self, id: Id) -> Option<()> {
        match self.tree.node(id) {
            Node::Identifier(_)
            | Node::Nested(..)
            | Node::Braced(..)
            | Node::Numbered(..)
            | Node::Builtin("auto" | "decltype(auto)") => self.node(id),
            _ => self.between("(", id, ")"),
        }
    }

    fn prefix(&mut self, text: &str, mut operand: Id) -> Option<()> {
        // The address of a member function is `&A::f`, unless it has qualifiers to show.
        if let ("&", &Node::Function(name, signature, _)) = (text, self.tree.node(operand))
            && let (Node::Nested(..), Node::FunctionType(signature)) =
                (self.tree.node(name), self.tree.node(signature))
            && signature.qualifiers.is_empty()
        {
            operand = name;
        }
        self.write(text)?;
        self.operand(operand)
    }

    fn binary(&mut self, left: Id, text: &str, right: Id) -> Option<()> {
        // A bare `>` would seem to end the template arguments.
        let (open, close) = if text == ">" { ("(", ")") } else { ("", "") };
        self.write(open)?;
        self.operand(left)?;
        self.write(text)?;
        self.operand(right)?;
        self.write(close)
    }

    fn call(&mut self, callee: Id, arguments: List) -> Option<()> {
        self.operand(match *self.tree.node(callee) {
            Node::Function(name, ..) => name,
            _ => callee,
        })?;
        self.listed("(", arguments, ")")
    }

    pub(super) fn literal(&mut self, id: Id) -> Option<()> {
        let Node::Literal { of, is_negative, digits } = *self.tree.node(id) else { return None };
        let builtin = if let Node::Builtin(name) = *self.tree.node(of) { name } else { "" };
        let (has_cast, before, after) = match (builtin, digits) {
            ("bool", "0") if !is_negative => return self.write("false"),
            ("bool", "1") if !is_negative => return self.write("true"),
            ("int", _) => (false, "", ""),
            ("unsigned int", _) => (false, "", "u"),
            ("long", _) => (false, "", "l"),
            ("unsigned long", _) => (false, "", "ul"),
            ("long long", _) => (false, "", "ll"),
            ("unsigned long long", _) => (false, "", "ull"),
            // The digits are those of the number's bytes.
            ("half" | "float" | "double" | "long double" | "__float128", _) => (true, "[", "]"),
            _ => (true, "", ""),
        };
        if has_cast {
            self.between("(", of, ")")?;
        }
        let sign = if is_negative { "-" } else { "" };
        [sign, before, digits, after].iter().try_for_each(|text| self.write(text))
    }
}
