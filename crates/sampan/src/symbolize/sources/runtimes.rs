//! The functions of Python and the other runtimes, which a live pipeline has read from its captures.

use std::sync::Arc;

use sampan_data::{Definition, NamedAddress, NamedFrame};
use sampan_runtimes::{FunctionTable, LANGUAGES};

use super::{Context, SymbolSource};
use crate::symbolize::{Module, Origin, RuntimeAddress, RuntimeFrame, Symbol};

pub(super) struct RuntimeFunctions(Arc<FunctionTable>);

impl RuntimeFunctions {
    pub(super) fn new(context: &Context) -> Self {
        Self(context.runtime_functions.clone())
    }
}

impl SymbolSource for RuntimeFunctions {
    fn lookup(&self, module: &Module, address: u64, _: bool) -> Option<Symbol> {
        let at =
            RuntimeAddress::at(address).filter(|_| matches!(module.origin, Origin::Runtime))?;
        Some(Symbol::new(NamedAddress::new(address, address, vec![name_frame(at, &self.0)?]), None))
    }
}

/// A function is called `Parser.feed (parser.py)`.
pub(crate) fn name_frame(address: RuntimeAddress, functions: &FunctionTable) -> Option<NamedFrame> {
    let language = LANGUAGES[address.language];
    let (name, line) = match address.frame {
        RuntimeFrame::Unknown => {
            return Some(NamedFrame::new(
                format!("[unknown {} frames]", language.name),
                None,
                None,
            ));
        }
        RuntimeFrame::LockWait => return Some(NamedFrame::new(language.lock_wait, None, None)),
        RuntimeFrame::Call { function, line } => (functions.get(function)?, line),
    };
    if name.file.is_empty() {
        return Some(NamedFrame::new(name.qualified.as_str(), None, None));
    }
    let (file, short) = (Arc::<str>::from(name.file.as_str()), name.file.rsplit('/').next()?);
    let mut frame = NamedFrame::new(
        if language.has_unique_names {
            name.qualified.clone()
        } else {
            format!("{} ({short})", name.qualified)
        },
        Some(file.clone()),
        (line > 0).then_some(line),
    );
    frame.definition = Some(Definition::new(file, name.first_line));
    Some(frame)
}
