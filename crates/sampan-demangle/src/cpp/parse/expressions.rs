//! Parses expressions, which are in template arguments, in `decltype` and in constraints.

use std::mem::replace;

use super::{Parser, Rule};
use crate::cpp::operators::{Form, operator};
use crate::cpp::tree::{Id, Node};

impl<'a> Parser<'a> {
    pub(super) fn expression(&mut self) -> Option<Id> {
        let rule: Rule<'a> = match self.rest.as_bytes() {
            [b'L', ..] => Self::literal,
            [b'T', ..] => {
                |parser| parser.template_parameter().and_then(|id| parser.with_arguments(id))
            }
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => Self::function_parameter,
            [b'f', ..] => Self::fold,
            [b'0'..=b'9', ..] | [b'o' | b'd', b'n', ..] | [b's', b'r', ..] => Self::unresolved_name,
            [b'u', ..] => Self::vendor_expression,
            _ => Self::operation,
        };
        let outer = replace(&mut self.in_conversion, false);
        let id = self.deeper(rule);
        self.in_conversion = outer;
        id
    }

    fn operand(&mut self) -> Option<Id> {
        self.wrapped(Self::expression, Node::Operand)
    }

    fn operation(&mut self) -> Option<Id> {
        let code = self.take(2)?;
        match operator(code) {
            Some((text, Form::Unary)) => self.prefix(text),
            Some((text, Form::Binary)) => self.binary(text),
            _ => {
                let (before, rule, after) = Self::special_form(code)?;
                let id = self.deeper(rule)?;
                let is_bare = before.is_empty() && after.is_empty();
                if is_bare { Some(id) } else { self.add(Node::Between(before, id, after)) }
            }
        }
    }

    /// The rule for what follows a code, and the texts around that.
    fn special_form(code: &str) -> Option<(&'static str, Rule<'a>, &'static str)> {
        Some(match code {
            "pp" => ("", |parser| parser.step("++"), ""),
            "mm" => ("", |parser| parser.step("--"), ""),
            "cl" => ("", |parser| parser.call(Self::expression, Self::expression), ""),
            "ix" => ("", |parser| parser.joined(Self::operand, "[", Self::expression), "]"),
            "qu" => ("", |parser| parser.joined(Self::operand, "?", Self::alternatives), ""),
            "nw" => ("new ", Self::allocation, ""),
            "na" => ("new[] ", Self::allocation, ""),
            "gs" => ("::", Self::expression, ""),
            "cv" => ("(", |parser| parser.joined(Self::type_, ")", Self::converted), ""),
            "dc" => ("dynamic_cast<", Self::cast, ")"),
            "sc" => ("static_cast<", Self::cast, ")"),
            "cc" => ("const_cast<", Self::cast, ")"),
            "rc" => ("reinterpret_cast<", Self::cast, ")"),
            "st" => ("sizeof (", Self::type_, ")"),
            "sz" => ("sizeof ", Self::operand, ""),
            "at" => ("alignof (", Self::type_, ")"),
            "az" => ("alignof ", Self::operand, ""),
            "ti" => ("typeid (", Self::type_, ")"),
            "te" => ("typeid (", Self::expression, ")"),
            "nx" => ("noexcept (", Self::expression, ")"),
            "tw" => ("throw ", Self::operand, ""),
            "tr" => ("", |parser| parser.add(Node::Text("throw")), ""),
            "sp" => ("", |parser| parser.wrapped(Self::expression, Node::Expansion), ""),
            "sZ" => ("", Self::size_of_pack, ""),
            "sP" => ("", Self::size_of_arguments, ""),
            "il" => ("", |parser| parser.braced(None), ""),
            "tl" => ("", |parser| parser.type_().and_then(|of| parser.braced(Some(of))), ""),
            "di" => (".", |parser| parser.joined(Self::source_name, "", Self::designated), ""),
            "dx" => ("[", |parser| parser.joined(Self::expression, "]", Self::designated), ""),
            "dX" => ("[", |parser| parser.joined(Self::range, "]", Self::designated), ""),
            "rq" => ("", Self::requirements, ""),
            "rQ" => ("", Self::requirements_with_parameters, ""),
            _ => return None,
        })
    }

    fn prefix(&mut self, text: &'static str) -> Option<Id> {
        let operand = self.expression()?;
        self.add(Node::Prefix(text, operand))
    }

    fn binary(&mut self, text: &'static str) -> Option<Id> {
        let (left, right) = (self.expression()?, self.expression()?);
        self.add(Node::Binary(left, text, right))
    }

    fn step(&mut self, text: &'static str) -> Option<Id> {
        if self.eat("_") { self.prefix(text) } else { self.between("", Self::operand, text) }
    }

    fn alternatives(&mut self) -> Option<Id> {
        self.joined(Self::operand, " : ", Self::operand)
    }

    fn converted(&mut self) -> Option<Id> {
        if self.eat("_") { self.listed("(", Self::expression, ")") } else { self.operand() }
    }

    fn cast(&mut self) -> Option<Id> {
        self.joined(Self::type_, ">(", Self::expression)
    }

    fn allocation(&mut self) -> Option<Id> {
        if self.eat("_") {
            return self.joined(Self::type_, "", Self::initialiser);
        }
        let places = self.list_while(|parser| !parser.at("_"), Self::expression)?;
        let places = self.tree.add(Node::Listed("(", places, ")"));
        let rest = self.deeper(Self::allocation)?;
        self.add(Node::Joined(places, " ", rest))
    }

    fn initialiser(&mut self) -> Option<Id> {
        match self.peek() {
            [b'i', b'l'] => self.expression(),
            _ if self.eat("pi") => self.listed("(", Self::expression, ")"),
            _ => self.closed(|parser| parser.add(Node::Text(""))),
        }
    }

    fn braced(&mut self, of: Option<Id>) -> Option<Id> {
        let members = self.list(Self::expression)?;
        self.add(Node::Braced(of, members))
    }

    fn range(&mut self) -> Option<Id> {
        self.joined(Self::expression, " ... ", Self::expression)
    }

    fn designated(&mut self) -> Option<Id> {
        match self.peek() {
            [b'd', b'i' | b'x' | b'X'] => self.expression(),
            _ => self.between("=", Self::operand, ""),
        }
    }

    fn size_of_pack(&mut self) -> Option<Id> {
        if !self.at("T") {
            return self.between("sizeof...(", Self::expression, ")");
        }
        let members = self.wrapped(Self::template_parameter, Node::Expansion)?;
        let members = self.tree.add_list([members]);
        self.add(Node::Count(members))
    }

    fn size_of_arguments(&mut self) -> Option<Id> {
        let arguments = self.list(Self::template_argument)?;
        self.add(Node::Count(arguments))
    }

    fn fold(&mut self) -> Option<Id> {
        let kind = self.take(2)?;
        let (text, _) = operator(self.take(2)?)?;
        let dots = self.tree.add(Node::Text("..."));
        let first = self.operand()?;
        let mut fold = self.tree.add(match kind {
            "fl" => Node::Joined(dots, text, first),
            "fr" | "fL" | "fR" => Node::Joined(first, text, dots),
            _ => return None,
        });
        if matches!(kind, "fL" | "fR") {
            let second = self.operand()?;
            fold = self.tree.add(Node::Joined(fold, text, second));
        }
        self.add(Node::Fold(fold))
    }

    fn function_parameter(&mut self) -> Option<Id> {
        if self.eat("fpT") {
            return self.add(Node::Identifier("this"));
        }
        if self.take(2)? == "fL" {
            self.digits();
            self.expect("p")?;
        }
        self.qualifiers();
        self.numbered("{parm#")
    }

    fn call(&mut self, callee: Rule<'a>, argument: Rule<'a>) -> Option<Id> {
        let (callee, arguments) = (callee(self)?, self.list(argument)?);
        self.add(Node::Call(callee, arguments))
    }

    fn vendor_expression(&mut self) -> Option<Id> {
        self.expect("u")?;
        self.call(Self::source_name, Self::template_argument)
    }

    fn literal(&mut self) -> Option<Id> {
        self.expect("L")?;
        // Older versions of gcc left out the underscore.
        if self.eat("_Z") || self.eat("Z") {
            return self.closed(Self::encoding);
        }
        let of = self.type_()?;
        let is_negative = self.eat("n");
        let digits = self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'_'));
        self.expect("E")?;
        // `nullptr`, a string and a lambda have no more than their type.
        if digits.is_empty() {
            Some(of)
        } else {
            self.add(Node::Literal { of, is_negative, digits })
        }
    }

    pub(super) fn simple_id(&mut self) -> Option<Id> {
        let name = self.source_name()?;
        self.with_arguments(name)
    }

    fn unresolved_name(&mut self) -> Option<Id> {
        let scope = if self.eat("sr") { Some(self.deeper(Self::unresolved_scope)?) } else { None };
        let mut name = match self.peek() {
            _ if self.eat("on") => self.unqualified_name(),
            [b'd', b'n'] => self.destructor_name(),
            _ => self.unqualified_name(),
        }?;
        if let Some(scope) = scope {
            name = self.tree.add(Node::Nested(scope, name));
        }
        self.with_arguments(name)
    }

    fn destructor_name(&mut self) -> Option<Id> {
        self.expect("dn")?;
        let is_name = self.peek()[0].is_ascii_digit();
        self.between("~", if is_name { Self::simple_id } else { Self::type_ }, "")
    }

    fn unresolved_scope(&mut self) -> Option<Id> {
        if self.scopes_are_types || !self.peek()[0].is_ascii_digit() {
            return self.type_();
        }
        self.met_ambiguous_scope = true;
        let mut scope = self.simple_id()?;
        while !self.eat("E") {
            let part = self.unqualified_name()?;
            scope = self.tree.add(Node::Nested(scope, part));
            scope = self.with_arguments(scope)?;
        }
        Some(scope)
    }

    fn requirements_with_parameters(&mut self) -> Option<Id> {
        self.list_while(|parser| !parser.at("_"), Self::type_)?;
        self.expect("_")?;
        self.requirements()
    }

    fn requirements(&mut self) -> Option<Id> {
        self.list(|parser| match parser.take(1)? {
            "T" => parser.type_(),
            "Q" => parser.expression(),
            "X" => {
                let expression = parser.expression()?;
                // `noexcept`, and the concept that the result must meet.
                parser.eat("N");
                if parser.eat("R") { parser.name() } else { Some(expression) }
            }
            _ => None,
        })?;
        self.add(Node::Unprintable)
    }
}
