//! Parses types.

use super::Parser;
use crate::cpp::tree::{Id, List, Node, Qualifiers, Signature};

/// The text of a built-in type, and the length of its code.
fn builtin(code: [u8; 2]) -> Option<(&'static str, usize)> {
    let text = match code {
        [b'v', _] => "void",
        [b'w', _] => "wchar_t",
        [b'b', _] => "bool",
        [b'c', _] => "char",
        [b'a', _] => "signed char",
        [b'h', _] => "unsigned char",
        [b's', _] => "short",
        [b't', _] => "unsigned short",
        [b'i', _] => "int",
        [b'j', _] => "unsigned int",
        [b'l', _] => "long",
        [b'm', _] => "unsigned long",
        [b'x', _] => "long long",
        [b'y', _] => "unsigned long long",
        [b'n', _] => "__int128",
        [b'o', _] => "unsigned __int128",
        [b'f', _] => "float",
        [b'd', _] => "double",
        [b'e', _] => "long double",
        [b'g', _] => "__float128",
        [b'z', _] => "...",
        [b'D', b'd'] => "decimal64",
        [b'D', b'e'] => "decimal128",
        [b'D', b'f'] => "decimal32",
        [b'D', b'h'] => "half",
        [b'D', b'i'] => "char32_t",
        [b'D', b's'] => "char16_t",
        [b'D', b'u'] => "char8_t",
        [b'D', b'a'] => "auto",
        [b'D', b'c'] => "decltype(auto)",
        [b'D', b'n'] => "decltype(nullptr)",
        _ => return None,
    };
    Some((text, if code[0] == b'D' { 2 } else { 1 }))
}

impl<'a> Parser<'a> {
    pub(super) fn type_(&mut self) -> Option<Id> {
        if let Some((text, len)) = builtin(self.peek()) {
            self.take(len);
            return self.add(Node::Builtin(text));
        }
        let id = match self.peek() {
            [b'D', b'F' | b'B' | b'U'] => return self.deeper(Self::sized_type),
            _ if self.at_substitution() => {
                let id = self.substitution()?;
                if !self.at("I") || self.is_converted_to(id) {
                    return Some(id);
                }
                self.with_arguments(id)
            }
            [b'0'..=b'9' | b'N' | b'Z' | b'S' | b'W', _] | [b'U', b't' | b'l'] => {
                self.deeper(Self::name)
            }
            _ => self.deeper(Self::compound_type),
        }?;
        self.substitutable(id)
    }

    fn is_converted_to(&self, id: Id) -> bool {
        self.in_conversion && matches!(self.tree.node(id), Node::TemplateParameter(_))
    }

    fn compound_type(&mut self) -> Option<Id> {
        match self.peek() {
            [b'r' | b'V' | b'K', _] => self.qualified_type(),
            _ if self.at_function_type() => self.function_type(Qualifiers::empty()),
            [b'T', b's' | b'u' | b'e'] => self.take(2).and_then(|_| self.name()),
            [b'T', _] => self.parameter_type(),
            [b'D', b't' | b'T'] => self.decltype(),
            _ if self.eat("P") => self.wrapped(Self::type_, Node::Pointer),
            _ if self.eat("R") => self.wrapped(Self::type_, Node::Lvalue),
            _ if self.eat("O") => self.wrapped(Self::type_, Node::Rvalue),
            _ if self.eat("Dp") => self.wrapped(Self::type_, Node::Expansion),
            _ if self.eat("A") => self.array_type(),
            _ if self.eat("M") => self.member_pointer(),
            _ if self.eat("u") => self.vendor_type(),
            _ if self.eat("Dk") => self.between("", Self::name, " auto"),
            _ if self.eat("DK") => self.between("", Self::name, " decltype(auto)"),
            _ => self.extended_type(),
        }
    }

    pub(super) fn qualifiers(&mut self) -> Qualifiers {
        let mut qualifiers = Qualifiers::empty();
        qualifiers.set(Qualifiers::RESTRICT, self.eat("r"));
        qualifiers.set(Qualifiers::VOLATILE, self.eat("V"));
        qualifiers.set(Qualifiers::CONST, self.eat("K"));
        qualifiers
    }

    pub(super) fn reference_qualifier(&mut self) -> Qualifiers {
        if self.eat("R") {
            Qualifiers::LVALUE
        } else if self.eat("O") {
            Qualifiers::RVALUE
        } else {
            Qualifiers::empty()
        }
    }

    fn qualified_type(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        // The qualifiers of a member function make one substitution with its type.
        if self.at_function_type() {
            return self.function_type(qualifiers);
        }
        let inner = self.type_()?;
        self.add(Node::Qualified(inner, qualifiers))
    }

    fn at_function_type(&self) -> bool {
        matches!(self.peek(), [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'])
    }

    fn function_type(&mut self, mut qualifiers: Qualifiers) -> Option<Id> {
        let exceptions = match self.peek() {
            [b'D', b'o' | b'O' | b'w'] => Some(self.deeper(Self::exceptions)?),
            _ => None,
        };
        qualifiers.set(Qualifiers::TRANSACTION_SAFE, self.eat("Dx"));
        self.expect("F")?;
        // A `Y` marks `extern "C"`.
        self.eat("Y");
        let result = Some(self.type_()?);
        let parameters = self.parameters()?;
        qualifiers |= self.reference_qualifier();
        self.expect("E")?;
        self.add(Node::FunctionType(Signature { result, parameters, qualifiers, exceptions }))
    }

    fn exceptions(&mut self) -> Option<Id> {
        match self.take(2)? {
            "Do" => self.add(Node::Text(" noexcept")),
            "DO" => self.between(" noexcept(", |parser| parser.closed(Self::expression), ")"),
            _ => self.listed(" throw(", Self::type_, ")"),
        }
    }

    pub(super) fn parameters(&mut self) -> Option<List> {
        let goes_on =
            |parser: &Self| !matches!(parser.peek(), [0 | b'E' | b'Q', _] | [b'R' | b'O', b'E']);
        let parameters = self.list_while(goes_on, Self::type_)?;
        match *self.tree.list(parameters) {
            [] => None,
            [only] if matches!(self.tree.node(only), Node::Builtin("void")) => {
                Some(List::default())
            }
            _ => Some(parameters),
        }
    }

    pub(super) fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        // A parameter of another level of templates than the function's own.
        let has_level = self.eat("L");
        if has_level {
            self.index(10)?;
        }
        let index = self.index(10)?;
        self.add(if has_level { Node::Unprintable } else { Node::TemplateParameter(index) })
    }

    fn parameter_type(&mut self) -> Option<Id> {
        let parameter = self.template_parameter()?;
        if !self.at("I") || self.in_conversion {
            return Some(parameter);
        }
        self.substitutions.push(parameter);
        self.with_arguments(parameter)
    }

    pub(super) fn decltype(&mut self) -> Option<Id> {
        self.take(2);
        self.between("decltype (", |parser| parser.closed(Self::expression), ")")
    }

    /// A number, an expression or nothing, and an `_`.
    fn dimension(&mut self) -> Option<Id> {
        let length = match self.digits() {
            Some(digits) => self.add(Node::Identifier(digits)),
            None if self.at("_") => self.add(Node::Text("")),
            None => self.expression(),
        }?;
        self.expect("_")?;
        Some(length)
    }

    fn array_type(&mut self) -> Option<Id> {
        let (length, element) = (self.dimension()?, self.type_()?);
        self.add(Node::Array { element, length })
    }

    fn member_pointer(&mut self) -> Option<Id> {
        let (class, member) = (self.type_()?, self.type_()?);
        self.add(Node::MemberPointer { class, member })
    }

    fn vendor_type(&mut self) -> Option<Id> {
        let name = self.source_name()?;
        if !self.eat("I") {
            return Some(name);
        }
        // A trait of the compiler's, such as `__decay(T)`.
        let arguments = self.list(Self::template_argument)?;
        self.add(Node::Call(name, arguments))
    }

    fn extended_type(&mut self) -> Option<Id> {
        let word = match self.take(1)? {
            "C" => self.add(Node::Text("_Complex")),
            "G" => self.add(Node::Text("_Imaginary")),
            "U" => self.deeper(Self::simple_id),
            "D" if self.eat("v") => {
                self.eat("_");
                self.between("__vector(", Self::dimension, ")")
            }
            _ => None,
        }?;
        let inner = self.type_()?;
        self.add(Node::Extended(inner, word))
    }

    fn sized_type(&mut self) -> Option<Id> {
        match self.take(2)? {
            "DB" => self.between("_BitInt(", Self::dimension, ")"),
            "DU" => self.between("unsigned _BitInt(", Self::dimension, ")"),
            _ if self.eat("16b") => self.add(Node::Builtin("std::bfloat16_t")),
            _ => {
                let bits = Node::Identifier(self.digits()?);
                let bits = self.tree.add(bits);
                let suffix = if self.eat("x") { "x" } else { self.expect("_").and(Some(""))? };
                self.add(Node::Between("_Float", bits, suffix))
            }
        }
    }
}
