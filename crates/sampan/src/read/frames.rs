//! Applies a [`FrameView`] to the stack of one sample at a time.

use sampan_profile::{FrameInfo, FrameView, ModuleKind, language_of};
use sampan_runtimes::is_dispatch;

use crate::pipeline::Location;

impl Location {
    /// For a function of an interpreted language, that language: `Python`. Its addresses mean nothing.
    pub fn language(&self) -> Option<&str> {
        language_of(self.kind(), self.module().to_str()?)
    }
}

/// What a view leaves of a stack.
#[derive(Default)]
pub(crate) struct ShownFrames {
    /// The locations of which some function is shown, innermost first.
    pub(super) locations: Vec<Location>,
    /// Whether each function of each location is shown, innermost first. A location without a name has one.
    pub(crate) functions: Vec<bool>,
    /// Whether one frame that says so stands for the whole stack.
    pub(crate) is_native_code: bool,
}

impl ShownFrames {
    /// Takes the place of the last stack. `None` if the view shows this one as it is.
    pub(super) fn choose(&mut self, view: FrameView, stack: &[Location]) -> Option<&Self> {
        let has_language = || stack.iter().any(|at| at.kind() == ModuleKind::Runtime);
        if stack.is_empty()
            || view == FrameView::All
            || view != FrameView::Runtime && !has_language()
        {
            return None;
        }
        let mut infos = Vec::new();
        for at in stack.iter().rev() {
            let module = at.module().to_str().unwrap_or_default();
            let names = at.frames().iter().rev().map(|frame| &*frame.function);
            let names = names.chain(at.frames().is_empty().then_some(""));
            infos.extend(names.map(|name| FrameInfo::new(at.kind(), module, name)));
        }
        let mut asks = |language: &str, at: usize| infos[at].is_dispatch(is_dispatch, language);
        self.is_native_code = view.choose(&infos, &mut asks, &mut self.functions);
        self.functions.reverse();
        self.locations.clear();
        let mut rest = &self.functions[..];
        for at in stack {
            if take_functions(&mut rest, at).contains(&true) {
                self.locations.push(at.clone());
            }
        }
        Some(self)
    }
}

/// Takes the part for the next location off the front of [`ShownFrames::functions`].
pub(crate) fn take_functions<'a>(rest: &mut &'a [bool], at: &Location) -> &'a [bool] {
    rest.split_off(..at.frames().len().max(1)).unwrap_or_default()
}
