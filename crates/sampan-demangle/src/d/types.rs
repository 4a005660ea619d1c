//! Parses types.

use super::Parser;

#[rustfmt::skip]
const BASIC: [(&str, &str); 26] = [
    ("v", "void"), ("g", "byte"), ("h", "ubyte"), ("s", "short"), ("t", "ushort"), ("i", "int"),
    ("k", "uint"), ("l", "long"), ("m", "ulong"), ("zi", "cent"), ("zk", "ucent"), ("f", "float"),
    ("d", "double"), ("e", "real"), ("o", "ifloat"), ("p", "idouble"), ("j", "ireal"),
    ("q", "cfloat"), ("r", "cdouble"), ("c", "creal"), ("b", "bool"), ("a", "char"), ("u", "wchar"),
    ("w", "dchar"), ("n", "typeof(null)"), ("Nn", "typeof(*null)"),
];

/// As they follow a method. In a type they are written like calls.
pub(super) const MODIFIERS: [(&str, &str); 4] =
    [("x", " const"), ("y", " immutable"), ("O", " shared"), ("Ng", " inout")];

#[rustfmt::skip]
const CONVENTIONS: [(&str, &str); 5] = [
    ("F", ""), ("U", "extern(C) "), ("W", "extern(Windows) "), ("R", "extern(C++) "),
    ("Y", "extern(Objective-C) "),
];

#[rustfmt::skip]
const ATTRIBUTES: [(&str, &str); 10] = [
    ("Na", "pure "), ("Nb", "nothrow "), ("Nc", "ref "), ("Nd", "@property "), ("Ne", "@trusted "),
    ("Nf", "@safe "), ("Ni", "@nogc "), ("Nj", "return "), ("Nl", "scope "), ("Nm", "@live "),
];

#[rustfmt::skip]
const STORAGE_CLASSES: [(&str, &str); 6] = [
    ("M", "scope "), ("Nk", "return "), ("I", "in "), ("J", "out "), ("K", "ref "), ("L", "lazy "),
];

impl Parser<'_> {
    pub(super) fn type_(&mut self) -> Option<String> {
        self.deeper(|parser| {
            if let Some(basic) = parser.one_of(&BASIC) {
                return Some(basic.to_owned());
            }
            if let Some(word) = parser.one_of(&MODIFIERS) {
                return Some(format!("{}({})", word.trim_start(), parser.type_()?));
            }
            match parser.peek() {
                b'Q' => parser.referred(Self::type_),
                _ if parser.at_function() => Some(parser.function_type()? + "function"),
                _ => parser.compound_type(),
            }
        })
    }

    fn compound_type(&mut self) -> Option<String> {
        match self.take(1)? {
            "A" => Some(self.type_()? + "[]"),
            "G" => self.digits().and_then(|length| self.indexed(length)),
            "H" => self.type_().and_then(|key| self.indexed(&key)),
            "P" if self.at_function() => self.type_(),
            "P" => Some(self.type_()? + "*"),
            "C" | "S" | "E" | "T" => self.qualified_name(),
            "D" => self.delegate(),
            "B" => Some(format!("Tuple!({})", self.counted(Self::type_)?)),
            "N" if self.eat("h") => Some(format!("__vector({})", self.type_()?)),
            _ => None,
        }
    }

    fn indexed(&mut self, index: &str) -> Option<String> {
        Some(format!("{}[{index}]", self.type_()?))
    }

    fn delegate(&mut self) -> Option<String> {
        let modifiers = self.any_of(&MODIFIERS);
        let is_reference = self.peek() == b'Q';
        let function =
            if is_reference { self.referred(Self::function_type) } else { self.function_type() }?;
        Some(format!("{function}delegate{modifiers}"))
    }

    fn at_function(&self) -> bool {
        CONVENTIONS.iter().any(|(code, _)| self.rest().starts_with(code))
    }

    fn function_type(&mut self) -> Option<String> {
        let (convention, attributes) = (self.one_of(&CONVENTIONS)?, self.any_of(&ATTRIBUTES));
        let (parameters, result) = (self.parameters()?, self.type_()?);
        Some(format!("{convention}{result}({parameters}) {attributes}"))
    }

    /// The parameters of a function that is a part of a name, and a method's modifiers.
    pub(super) fn signature(&mut self, with_modifiers: bool) -> Option<String> {
        let modifiers = if self.eat("M") { self.any_of(&MODIFIERS) } else { String::new() };
        self.one_of(&CONVENTIONS)?;
        self.any_of(&ATTRIBUTES);
        Some(format!("({}){}", self.parameters()?, if with_modifiers { &modifiers } else { "" }))
    }

    fn parameters(&mut self) -> Option<String> {
        let parameters = self.list_while(
            |parser| !matches!(parser.peek(), b'X' | b'Y' | b'Z'),
            |parser| Some(parser.any_of(&STORAGE_CLASSES) + &parser.type_()?),
        )?;
        let end = match self.take(1)? {
            "Z" => "",
            "Y" if !parameters.is_empty() => ", ...",
            _ => "...",
        };
        Some(parameters + end)
    }
}
