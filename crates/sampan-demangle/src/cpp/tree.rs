//! What a mangled name is parsed into. A substitution is a second reference to an earlier node.

use bitflags::bitflags;

/// A node of a [`Tree`].
#[derive(Clone, Copy)]
pub struct Id(u32);

/// A sequence of nodes of a [`Tree`].
#[derive(Clone, Copy, Default)]
pub struct List {
    start: u32,
    end: u32,
}

bitflags! {
    #[derive(Clone, Copy)]
    pub struct Qualifiers: u8 {
        const CONST = 1;
        const VOLATILE = 2;
        const RESTRICT = 4;
        const LVALUE = 8;
        const RVALUE = 16;
        const TRANSACTION_SAFE = 32;
    }
}

#[derive(Clone, Copy)]
pub struct Signature {
    pub result: Option<Id>,
    pub parameters: List,
    pub qualifiers: Qualifiers,
    pub exceptions: Option<Id>,
}

#[derive(Clone, Copy)]
pub enum Node<'a> {
    // Names.
    Identifier(&'a str),
    /// One of the like of `std::string`, and the name of its constructor.
    Abbreviation(&'static str, &'static str),
    Nested(Id, Id),
    /// A function, and a name within it.
    Local(Id, Id),
    Template(Id, List),
    /// A name and its ABI tags.
    Tagged(Id, List),
    /// The name of a C++20 module.
    Module(Id),
    /// A name, and the [`Node::Module`] that it is attached to.
    Attached(Id, Id),
    Operator(&'static str),
    Conversion(Id),
    /// A constructor, or with `~` a destructor.
    Structor(&'static str, &'a str),
    /// The like of `{unnamed type#1}`.
    Numbered(&'static str, u32),
    Lambda {
        declarations: List,
        parameters: List,
        number: u32,
    },
    /// A function's name, its [`Node::FunctionType`], and its template arguments.
    Function(Id, Id, List),
    /// A template parameter's declaration: its kind, and the prefix of the name made up for it.
    Declaration(Id, &'static str),

    // Types.
    Builtin(&'static str),
    Qualified(Id, Qualifiers),
    Pointer(Id),
    Lvalue(Id),
    Rvalue(Id),
    MemberPointer {
        class: Id,
        member: Id,
    },
    /// A type, and a word that follows it, such as `_Complex`.
    Extended(Id, Id),
    Array {
        element: Id,
        length: Id,
    },
    FunctionType(Signature),
    /// It is looked up when printed, as a substitution of it may be used in another template.
    TemplateParameter(u32),
    Pack(List),
    Expansion(Id),

    // Expressions.
    Literal {
        of: Id,
        is_negative: bool,
        digits: &'a str,
    },
    Prefix(&'static str, Id),
    Binary(Id, &'static str, Id),
    /// An expression, in brackets unless it is simple.
    Operand(Id),
    Call(Id, List),
    Braced(Option<Id>, List),
    /// A fold, in which a pack stands for all of its members.
    Fold(Id),
    /// `sizeof...` of these arguments.
    Count(List),

    // Forms that need no more than their text.
    Text(&'static str),
    Number(u32),
    /// A node between two texts.
    Between(&'static str, Id, &'static str),
    /// Nodes with commas, between two texts.
    Listed(&'static str, List, &'static str),
    /// Two nodes with a text between them.
    Joined(Id, &'static str, Id),
    /// What belongs in constraints, which are not printed. Elsewhere it leaves the name mangled.
    Unprintable,
}

pub struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    members: Vec<Id>,
}

// A name of at most `LONGEST_MANGLED` bytes makes a few nodes of each, so indices fit in 32 bits.
impl<'a> Tree<'a> {
    pub fn new() -> Self {
        Self { nodes: Vec::with_capacity(32), members: Vec::with_capacity(32) }
    }

    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        Id(self.nodes.len() as u32 - 1)
    }

    pub fn add_list(&mut self, members: impl IntoIterator<Item = Id>) -> List {
        let start = self.members.len() as u32;
        self.members.extend(members);
        List { start, end: self.members.len() as u32 }
    }

    pub fn node(&self, id: Id) -> &Node<'a> {
        &self.nodes[id.0 as usize]
    }

    pub fn list(&self, list: List) -> &[Id] {
        &self.members[list.start as usize..list.end as usize]
    }
}
