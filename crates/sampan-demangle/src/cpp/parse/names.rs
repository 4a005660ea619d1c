//! Parses the names of functions, variables and classes, and their template arguments.

use std::mem::replace;

use super::Parser;
use crate::cpp::operators::operator;
use crate::cpp::tree::{Id, List, Node, Qualifiers, Signature};

/// The code of each abbreviation, its text, its text before a constructor, and that constructor.
const ABBREVIATIONS: [(&str, &str, &str, &str); 6] = [
    ("a", "std::allocator", "std::allocator", "allocator"),
    ("b", "std::basic_string", "std::basic_string", "basic_string"),
    (
        "s",
        "std::string",
        "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        "basic_string",
    ),
    ("i", "std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"),
    ("o", "std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"),
    ("d", "std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"),
];

impl<'a> Parser<'a> {
    pub(super) fn encoding(&mut self) -> Option<Id> {
        match self.peek() {
            [b'T' | b'G', _] => self.deeper(Self::special_name),
            _ => self.deeper(Self::function_or_variable),
        }
    }

    fn function_or_variable(&mut self) -> Option<Id> {
        let name = self.name()?;
        if matches!(self.peek(), [0 | b'E', _]) {
            return Some(name);
        }
        let qualifiers = self.qualifiers_of_name;
        // clang's attribute `enable_if` tells overloads apart, as constraints do.
        if self.eat("Ua9enable_ifI") {
            self.list(Self::template_argument)?;
        }
        let (arguments, has_result) = self.template_of(name);
        let result = if has_result { Some(self.type_()?) } else { None };
        let parameters = self.parameters()?;
        self.constraint()?;
        let signature = Signature { result, parameters, qualifiers, exceptions: None };
        let signature = self.tree.add(Node::FunctionType(signature));
        self.add(Node::Function(name, signature, arguments))
    }

    /// A function's template arguments, and whether its return type is mangled.
    fn template_of(&self, mut name: Id) -> (List, bool) {
        while let Node::Local(_, entity) = *self.tree.node(name) {
            name = entity;
        }
        let Node::Template(_, arguments) = *self.tree.node(name) else {
            return (List::default(), false);
        };
        (arguments, !matches!(self.last_part(name), Node::Structor(..) | Node::Conversion(_)))
    }

    /// `b` of `a::b@m[abi:c]<d>`.
    fn last_part(&self, mut name: Id) -> &Node<'a> {
        // Only a malformed name has more layers, and following them would take quadratic time.
        for _ in 0..8 {
            match *self.tree.node(name) {
                Node::Template(part, _) | Node::Tagged(part, _) | Node::Attached(part, _) => {
                    name = part
                }
                Node::Nested(_, part) | Node::Local(_, part) => name = part,
                _ => break,
            }
        }
        self.tree.node(name)
    }

    pub(super) fn name(&mut self) -> Option<Id> {
        match self.peek() {
            [b'N', _] => self.nested_name(),
            [b'Z', _] => self.deeper(Self::local_name),
            _ => self.unscoped_name(),
        }
    }

    fn unscoped_name(&mut self) -> Option<Id> {
        let is_substitution = self.at_substitution();
        let mut name = if is_substitution { self.substitution() } else { self.first_part() }?;
        if self.at("I") {
            if !is_substitution {
                self.substitutions.push(name);
            }
            name = self.with_arguments(name)?;
        }
        self.qualifiers_of_name = Qualifiers::empty();
        Some(name)
    }

    fn first_part(&mut self) -> Option<Id> {
        if !self.eat("St") {
            return self.unqualified_name();
        }
        let std = self.tree.add(Node::Identifier("std"));
        self.part_of(std)
    }

    fn part_of(&mut self, scope: Id) -> Option<Id> {
        let part = self.unqualified_name()?;
        self.add(Node::Nested(scope, part))
    }

    fn nested_name(&mut self) -> Option<Id> {
        self.expect("N")?;
        // An `H` marks a function whose first parameter is its object.
        self.eat("H");
        let qualifiers = self.qualifiers() | self.reference_qualifier();
        let mut is_new = !self.at_substitution();
        let mut name = match self.peek() {
            _ if !is_new => self.substitution(),
            [b'T', _] => self.template_parameter(),
            [b'D', b't' | b'T'] => self.decltype(),
            _ => self.first_part(),
        }?;
        while !self.eat("E") {
            if replace(&mut is_new, true) {
                self.substitutions.push(name);
            }
            // An `M` follows the variable in whose initialiser a lambda is.
            self.eat("M");
            name = if self.at("I") { self.with_arguments(name) } else { self.part_of(name) }?;
        }
        self.qualifiers_of_name = qualifiers;
        is_new.then_some(name)
    }

    fn local_name(&mut self) -> Option<Id> {
        self.expect("Z")?;
        let mut function = self.closed(Self::encoding)?;
        let entity = if self.eat("s") {
            self.tree.add(Node::Text("string literal"))
        } else {
            if matches!(self.peek(), [b'd', b'0'..=b'9' | b'_']) {
                self.take(1);
                let argument = self.numbered("{default arg#")?;
                function = self.tree.add(Node::Local(function, argument));
            }
            self.name()?
        };
        self.discriminator()?;
        self.add(Node::Local(function, entity))
    }

    /// Skips the number that tells apart the locals of one name.
    fn discriminator(&mut self) -> Option<()> {
        match self.rest.as_bytes() {
            [b'_', b'0'..=b'9', ..] => self.take(2).and(Some(())),
            [b'_', b'_', b'0'..=b'9', ..] => {
                self.take(2);
                self.digits();
                self.expect("_")
            }
            _ => Some(()),
        }
    }

    pub(super) fn numbered(&mut self, text: &'static str) -> Option<Id> {
        let number = self.ordinal()?;
        self.add(Node::Numbered(text, number))
    }

    pub(super) fn unqualified_name(&mut self) -> Option<Id> {
        let module = if self.at("W") || self.at("S") { Some(self.module_name()?) } else { None };
        // An `F` marks a friend that has constraints.
        self.eat("F");
        let name = match self.peek() {
            [b'0'..=b'9', _] => self.source_name(),
            [b'L', _] => self.internal_name(),
            _ if self.eat("DC") => self.listed("[", Self::source_name, "]"),
            [b'C' | b'D', _] => self.deeper(Self::structor),
            _ if self.eat("Ut") => self.numbered("{unnamed type#"),
            _ if self.eat("Ul") => self.deeper(Self::lambda),
            _ => self.deeper(Self::operator_name),
        }?;
        let name = module.map_or(name, |module| self.tree.add(Node::Attached(name, module)));
        self.with_tags(name)
    }

    fn with_tags(&mut self, name: Id) -> Option<Id> {
        if !self.at("B") {
            return Some(name);
        }
        let class = self.class;
        let tag = |parser: &mut Self| parser.take(1).and_then(|_| parser.source_name());
        let tags = self.list_while(|parser| parser.at("B"), tag)?;
        self.class = class;
        self.add(Node::Tagged(name, tags))
    }

    pub(super) fn source_name(&mut self) -> Option<Id> {
        let len = self.digits()?.parse().ok().filter(|&len| len > 0)?;
        let name = self.take(len)?;
        let is_anonymous = name.starts_with("_GLOBAL__N") || name.starts_with("_GLOBAL_$N");
        let name = if is_anonymous { "(anonymous namespace)" } else { name };
        self.class = Some(name);
        self.add(Node::Identifier(name))
    }

    fn internal_name(&mut self) -> Option<Id> {
        self.expect("L")?;
        let name = self.source_name()?;
        self.discriminator()?;
        Some(name)
    }

    fn structor(&mut self) -> Option<Id> {
        let inherits = self.eat("CI");
        let sign = match self.take(if inherits { 1 } else { 2 })?.as_bytes() {
            [b'1'..=b'5'] | [b'C', b'1'..=b'5'] => "",
            [b'D', b'0'..=b'2' | b'4' | b'5'] => "~",
            _ => return None,
        };
        if inherits {
            // As in c++filt, the constructor takes the name of a base that is spelled out.
            let class = self.class;
            let is_substitution = self.at_substitution();
            self.type_()?;
            if is_substitution {
                self.class = class;
            }
        }
        self.add(Node::Structor(sign, self.class?))
    }

    pub(super) fn operator_name(&mut self) -> Option<Id> {
        match self.take(2)? {
            "cv" => {
                let outer = replace(&mut self.in_conversion, true);
                let name = self.wrapped(Self::type_, Node::Conversion);
                self.in_conversion = outer;
                name
            }
            "li" => self.between("operator\"\" ", Self::source_name, ""),
            code if matches!(code.as_bytes(), [b'v', b'0'..=b'9']) => {
                self.between("operator ", Self::source_name, "")
            }
            code => self.add(Node::Operator(operator(code)?.0.trim_end())),
        }
    }

    fn lambda(&mut self) -> Option<Id> {
        let declarations = self.list_while(Self::at_declaration, Self::declaration)?;
        self.constraint()?;
        let parameters = self.parameters()?;
        self.constraint()?;
        self.expect("E")?;
        let number = self.ordinal()?;
        self.add(Node::Lambda { declarations, parameters, number })
    }

    fn at_declaration(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    fn declaration(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            let (kind, prefix) = match parser.take(2)? {
                "Ty" => (parser.add(Node::Text("typename")), "$T"),
                "Tk" => (parser.name(), "$T"),
                "Tn" => (parser.type_(), "$N"),
                "Tt" => (parser.template_declaration(), "$TT"),
                "Tp" => return parser.pack_declaration(),
                _ => return None,
            };
            parser.add(Node::Declaration(kind?, prefix))
        })
    }

    fn template_declaration(&mut self) -> Option<Id> {
        let declarations = self.list_while(Self::at_declaration, Self::declaration)?;
        self.constraint()?;
        self.expect("E")?;
        self.add(Node::Listed("template<", declarations, "> class"))
    }

    fn pack_declaration(&mut self) -> Option<Id> {
        let member = self.declaration()?;
        let Node::Declaration(kind, prefix) = *self.tree.node(member) else { return None };
        let kind = self.tree.add(Node::Between("", kind, "..."));
        self.add(Node::Declaration(kind, prefix))
    }

    /// Skips a `requires` clause. Its substitutions count.
    fn constraint(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    pub(super) fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        if self.peek()[0].is_ascii_lowercase() {
            return self.abbreviation();
        }
        let index = self.index(36)?;
        let id = *self.substitutions.get(index as usize)?;
        if let Node::Identifier(class) | Node::Abbreviation(_, class) = *self.last_part(id) {
            self.class = Some(class);
        }
        Some(id)
    }

    fn abbreviation(&mut self) -> Option<Id> {
        let code = self.take(1)?;
        let &(_, short, long, class) = ABBREVIATIONS.iter().find(|row| row.0 == code)?;
        let is_before_structor = matches!(self.peek(), [b'C' | b'D', b'0'..=b'5']);
        self.class = Some(class);
        let name =
            self.add(Node::Abbreviation(if is_before_structor { long } else { short }, class))?;
        if !self.at("B") {
            return Some(name);
        }
        let tagged = self.with_tags(name)?;
        self.substitutable(tagged)
    }

    /// `name`, with the template arguments that follow, if any do.
    pub(super) fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.eat("I") {
            return Some(name);
        }
        if matches!(self.tree.node(name), Node::Template(..)) {
            return None;
        }
        let outer = (self.class, replace(&mut self.in_conversion, false));
        let goes_on = |parser: &Self| !matches!(parser.peek(), [b'E' | b'Q', _]);
        let arguments = self.list_while(goes_on, Self::template_argument)?;
        self.constraint()?;
        self.expect("E")?;
        (self.class, self.in_conversion) = outer;
        self.add(Node::Template(name, arguments))
    }

    pub(super) fn template_argument(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            // clang declares the parameter too, where the argument does not imply it.
            if parser.at_declaration() {
                parser.declaration()?;
            }
            match parser.peek() {
                [b'L', _] => parser.expression(),
                _ if parser.eat("X") => parser.closed(Self::expression),
                // Older compilers start a pack with `I`.
                _ if parser.eat("J") || parser.eat("I") => {
                    let members = parser.list(Self::template_argument)?;
                    parser.add(Node::Pack(members))
                }
                _ => parser.type_(),
            }
        })
    }
}
