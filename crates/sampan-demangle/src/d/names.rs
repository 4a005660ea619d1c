//! Parses qualified names and the instances of templates in them.

use super::Parser;
use super::types::MODIFIERS;

impl Parser<'_> {
    /// What follows `_D`: a name, and its parameters if it is a function's.
    pub(super) fn declaration(&mut self) -> Option<(String, String)> {
        let name = self.path(true)?;
        let parameters = self.attempt(|parser| parser.signature(true)).unwrap_or_default();
        // What the compiler makes has a `Z` for a type, and some of the runtime's functions have none.
        let is_untyped = self.eat("Z") || self.rest().is_empty() && name.contains('.');
        if !is_untyped {
            // The type of a method may be a back reference.
            if parameters.is_empty() && self.eat("M") {
                self.any_of(&MODIFIERS);
            }
            self.type_()?;
        }
        Some((name, parameters))
    }

    pub(super) fn qualified_name(&mut self) -> Option<String> {
        self.path(false)
    }

    /// `with_modifiers` writes the `const` of the methods in it, as c++filt does outside of types.
    fn path(&mut self, with_modifiers: bool) -> Option<String> {
        let mut name = String::new();
        loop {
            self.spend(1)?;
            // An anonymous scope is `0`, and `__S1` only tells apart the locals of one name.
            let part = if self.eat("0") { String::new() } else { self.deeper(Self::symbol_name)? };
            if !part.is_empty()
                && part.strip_prefix("__S").is_none_or(|n| n.parse::<u32>().is_err())
            {
                name.extend([if name.is_empty() { "" } else { "." }, &part]);
            }
            // An enclosing function has its parameters. Their codes may as well start what follows the name.
            let enclosing =
                |parser: &mut Self| parser.signature(with_modifiers).filter(|_| parser.at_name());
            name.extend(self.attempt(enclosing));
            if !self.at_name() {
                return Some(name).filter(|name| !name.is_empty());
            }
        }
    }

    fn at_name(&mut self) -> bool {
        self.at_template() || self.peek_through_reference().is_ascii_digit()
    }

    fn at_template(&self) -> bool {
        self.rest().starts_with("__T") || self.rest().starts_with("__U")
    }

    fn symbol_name(&mut self) -> Option<String> {
        if self.at_template() {
            return self.template_instance();
        }
        if self.peek() == b'Q' {
            return self.referred(Self::symbol_name);
        }
        let len = self.number()?;
        // Before D 2.077, an instance had a length too.
        if self.at_template() {
            return self.template_instance();
        }
        let name = match self.take(len)? {
            "__ctor" => "this",
            "__dtor" => "~this",
            name => name,
        };
        Some(name.to_owned())
    }

    fn template_instance(&mut self) -> Option<String> {
        self.take(3)?;
        let name = self.deeper(Self::symbol_name)?;
        let arguments = self.list_while(|parser| !parser.eat("Z"), Self::template_argument)?;
        Some(format!("{name}!({arguments})"))
    }

    fn template_argument(&mut self) -> Option<String> {
        // An `H` marks an argument that matched a specialisation.
        self.eat("H");
        match self.take(1)? {
            "T" => self.type_(),
            "V" => {
                let code = self.peek_through_reference();
                let type_ = self.type_()?;
                self.value(code, &type_)
            }
            "S" if self.rest().starts_with("_D") => self.mangled_name(),
            "S" => self.qualified_name(),
            // A name that another language has mangled.
            "X" => self.number().and_then(|len| self.take(len)).map(str::to_owned),
            _ => None,
        }
    }

    pub(super) fn mangled_name(&mut self) -> Option<String> {
        self.expect("_D")?;
        self.declaration().map(|(name, parameters)| name + &parameters)
    }
}
