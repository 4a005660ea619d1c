//! Parses the names of what a compiler makes: tables, thunks and guards.

use super::{Parser, Rule};
use crate::cpp::tree::{Id, Node};

impl<'a> Parser<'a> {
    pub(super) fn special_name(&mut self) -> Option<Id> {
        let (text, rule): (_, Rule<'a>) = match self.take(2)? {
            "TV" => ("vtable for ", Self::type_),
            "TT" => ("VTT for ", Self::type_),
            "TI" => ("typeinfo for ", Self::type_),
            "TS" => ("typeinfo name for ", Self::type_),
            "TF" => ("typeinfo fn for ", Self::type_),
            "TC" => ("construction vtable for ", Self::base_in_derived),
            "TH" => ("TLS init function for ", Self::name),
            "TW" => ("TLS wrapper function for ", Self::name),
            "TA" => ("template parameter object for ", Self::template_argument),
            "Th" => self.offsets(1).and(Some(("non-virtual thunk to ", Self::encoding as _)))?,
            "Tv" => self.offsets(2).and(Some(("virtual thunk to ", Self::encoding as _)))?,
            "Tc" => ("covariant return thunk to ", Self::covariant_thunk),
            "GV" => ("guard variable for ", Self::name),
            "GR" => ("reference temporary #", Self::temporary),
            "GI" => ("initializer for module ", Self::module_name),
            "GA" => ("hidden alias for ", Self::encoding),
            "GT" if self.eat("t") => ("transaction clone for ", Self::encoding),
            "GT" if self.eat("n") => ("non-transaction clone for ", Self::encoding),
            _ => return None,
        };
        self.between(text, rule, "")
    }

    fn offsets(&mut self, count: usize) -> Option<()> {
        for _ in 0..count {
            self.eat("n");
            self.digits()?;
            self.expect("_")?;
        }
        Some(())
    }

    fn covariant_thunk(&mut self) -> Option<Id> {
        for _ in 0..2 {
            match self.take(1)? {
                "h" => self.offsets(1)?,
                "v" => self.offsets(2)?,
                _ => return None,
            }
        }
        self.encoding()
    }

    fn base_in_derived(&mut self) -> Option<Id> {
        let derived = self.type_()?;
        self.offsets(1)?;
        let base = self.type_()?;
        self.add(Node::Joined(base, "-in-", derived))
    }

    fn temporary(&mut self) -> Option<Id> {
        let name = self.name()?;
        // Older compilers wrote no number.
        let number = if self.is_at_end() { 0 } else { self.index(36)? };
        let number = self.add(Node::Number(number))?;
        self.add(Node::Joined(number, " for ", name))
    }
}
