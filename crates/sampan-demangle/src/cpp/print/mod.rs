//! Prints a tree, within bounds of depth, steps and length: substitutions let a short name stand
//! for an exponential amount of text, and empty packs for as much work with no text at all.

mod expressions;
mod templates;
mod types;

use std::fmt::Write;

use self::templates::{Context, Scope};
use super::CPP_DEPTH;
use super::tree::{Id, List, Node, Qualifiers, Tree};
use sampan_data::limits::{BoundedName, LONGEST_NAME};

/// The most visits to nodes, which is a few for each byte of the longest text.
const MOST_STEPS: usize = 4 * LONGEST_NAME;

pub fn print(tree: &Tree, root: Id, with_parameters: bool) -> Option<String> {
    let mut printer = Printer {
        tree,
        text: BoundedName(String::with_capacity(128)),
        last: 0,
        depth: 0,
        steps_left: MOST_STEPS,
        scopes: Vec::new(),
        context: Context::default(),
        pack_len: None,
    };
    match *tree.node(root) {
        Node::Function(name, ..) if !with_parameters => printer.node(name),
        Node::Function(..) => printer.function(root, false),
        _ => printer.node(root),
    }?;
    Some(printer.text.0)
}

struct Printer<'a> {
    tree: &'a Tree<'a>,
    text: BoundedName,
    /// The last byte written, even if it was taken back. That is how c++filt comes to write `>>`
    /// after an empty pack, and `> >` elsewhere.
    last: u8,
    depth: u32,
    steps_left: usize,
    scopes: Vec<Scope>,
    context: Context,
    /// The length of the first pack that the innermost expansion has met.
    pack_len: Option<usize>,
}

impl Printer<'_> {
    fn write(&mut self, text: &str) -> Option<()> {
        self.last = text.bytes().next_back().unwrap_or(self.last);
        self.text.write_str(text).ok()
    }

    fn number(&mut self, number: usize) -> Option<()> {
        self.last = b'0';
        write!(self.text, "{number}").ok()
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }

    /// Removes the text after `len`. It counts as steps, as it has escaped the bound on length.
    fn take_back(&mut self, len: usize) -> Option<()> {
        self.spend((self.text.0.len() - len) / 16)?;
        self.text.0.truncate(len);
        Some(())
    }

    /// Every cycle of calls passes through here. What `print` changes in the context is undone.
    fn deeper(&mut self, id: Id, print: fn(&mut Self, Id) -> Option<()>) -> Option<()> {
        if self.depth == CPP_DEPTH {
            return None;
        }
        self.spend(1)?;
        let context = self.context;
        self.depth += 1;
        let done = print(self, id);
        self.depth -= 1;
        self.context = context;
        done
    }

    fn node(&mut self, id: Id) -> Option<()> {
        let print: fn(&mut Self, Id) -> Option<()> = match *self.tree.node(id) {
            Node::Identifier(text)
            | Node::Abbreviation(text, _)
            | Node::Builtin(text)
            | Node::Text(text) => return self.spend(1).and(self.write(text)),
            Node::Nested(..) | Node::Local(..) => Self::path,
            Node::Template(..) => Self::template,
            Node::TemplateParameter(_) => Self::template_parameter,
            Node::Expansion(_) => |printer, id| printer.expand(id).map(drop),
            Node::Conversion(_) => Self::conversion,
            Node::Lambda { .. } => Self::lambda,
            Node::Function(..) => Self::mentioned_function,
            Node::Tagged(..) | Node::Operator(_) | Node::Structor(..) | Node::Numbered(..) => {
                Self::name
            }
            Node::Qualified(..)
            | Node::Pointer(_)
            | Node::Lvalue(_)
            | Node::Rvalue(_)
            | Node::MemberPointer { .. }
            | Node::Extended(..)
            | Node::Array { .. }
            | Node::FunctionType(_) => Self::type_,
            Node::Literal { .. } => Self::literal,
            Node::Count(_) => Self::count,
            Node::Prefix(..)
            | Node::Binary(..)
            | Node::Operand(_)
            | Node::Call(..)
            | Node::Braced(..)
            | Node::Fold(_) => Self::expression,
            Node::Number(_)
            | Node::Pack(_)
            | Node::Declaration(..)
            | Node::Module(_)
            | Node::Attached(..)
            | Node::Between(..)
            | Node::Listed(..)
            | Node::Joined(..) => Self::plain,
            Node::Unprintable => return None,
        };
        self.deeper(id, print)
    }

    fn between(&mut self, before: &str, id: Id, after: &str) -> Option<()> {
        self.write(before)?;
        self.node(id)?;
        self.write(after)
    }

    /// As in c++filt, an empty pack keeps its comma unless it is at the end.
    fn list(&mut self, list: List) -> Option<()> {
        let mut end = self.text.0.len();
        let mut separator = "";
        for &member in self.tree.list(list) {
            self.write(separator)?;
            separator = ", ";
            let start = self.text.0.len();
            self.node(member)?;
            if self.text.0.len() > start {
                end = self.text.0.len();
            }
        }
        self.take_back(end)
    }

    fn listed(&mut self, before: &str, list: List, after: &str) -> Option<()> {
        self.write(before)?;
        self.list(list)?;
        self.write(after)
    }

    fn plain(&mut self, id: Id) -> Option<()> {
        match *self.tree.node(id) {
            Node::Number(number) => self.number(number as usize),
            Node::Pack(members) => self.list(members),
            Node::Declaration(inner, _) | Node::Module(inner) => self.node(inner),
            Node::Attached(name, module) => self.node(name).and(self.between("@", module, "")),
            Node::Between(before, inner, after) => self.between(before, inner, after),
            Node::Listed(before, list, after) => self.listed(before, list, after),
            Node::Joined(left, text, right) => {
                self.between("", left, text)?;
                self.node(right)
            }
            _ => None,
        }
    }

    fn path(&mut self, id: Id) -> Option<()> {
        let (Node::Nested(scope, name) | Node::Local(scope, name)) = *self.tree.node(id) else {
            return None;
        };
        match self.tree.node(scope) {
            Node::Function(..) => self.deeper(scope, |printer, id| printer.function(id, false)),
            _ => self.node(scope),
        }?;
        self.write("::")?;
        self.node(name)
    }

    fn name(&mut self, id: Id) -> Option<()> {
        match *self.tree.node(id) {
            Node::Tagged(name, tags) => {
                self.node(name)?;
                self.tree.list(tags).iter().try_for_each(|&tag| self.between("[abi:", tag, "]"))
            }
            Node::Operator(text) => {
                let is_word = text.starts_with(char::is_alphabetic);
                self.write(if is_word { "operator " } else { "operator" })?;
                self.write(text)
            }
            Node::Structor(sign, class) => self.write(sign).and(self.write(class)),
            Node::Numbered(text, number) => self.numbered(text, number),
            _ => None,
        }
    }

    fn numbered(&mut self, text: &str, number: u32) -> Option<()> {
        self.write(text)?;
        self.number(number as usize)?;
        self.write("}")
    }

    /// A function in a template argument or a special name.
    fn mentioned_function(&mut self, id: Id) -> Option<()> {
        let Node::Function(name, ..) = *self.tree.node(id) else { return None };
        self.function(id, !matches!(self.tree.node(name), Node::Local(..)))
    }

    fn function(&mut self, id: Id, with_result: bool) -> Option<()> {
        let Node::Function(name, signature, arguments) = *self.tree.node(id) else { return None };
        let Node::FunctionType(signature) = self.tree.node(signature) else { return None };
        let result = signature.result.filter(|_| with_result);
        // The name holds the arguments, so its own parameters are those of the template around it.
        let outer = self.context;
        self.enter(arguments);
        let inner = self.context;
        self.before_name(result)?;
        self.context = outer;
        self.node(name)?;
        self.context = inner;
        self.after_name(signature, result)
    }

    fn qualifiers(&mut self, qualifiers: Qualifiers) -> Option<()> {
        const WORDS: [(Qualifiers, &str); 5] = [
            (Qualifiers::CONST, " const"),
            (Qualifiers::VOLATILE, " volatile"),
            (Qualifiers::RESTRICT, " restrict"),
            (Qualifiers::LVALUE, " &"),
            (Qualifiers::RVALUE, " &&"),
        ];
        let mut words = WORDS.iter().filter(|(qualifier, _)| qualifiers.contains(*qualifier));
        words.try_for_each(|(_, word)| self.write(word))
    }
}
