//! PHP 8 without thread safety, as its command, php-fpm or libphp: recognises it, and finds its globals.

mod layout;
mod names;
mod recipe;

use std::ops::Range;

use memchr::memmem;
use sampan_capture::input::BIAS;
use sampan_capture::{Expr, Recipe};
use sampan_data::Arch;

use self::layout::{LAYOUTS, Layout};
use crate::{Function, Language, Program, ReadSource, Recognised, Recogniser, Runtime};

pub(crate) static LANGUAGE: Language = Language {
    name: "PHP",
    recognise: Recogniser::Runtime(recognise),
    is_dispatch,
    has_unique_names: false,
    lock_wait: "",
};

/// Every build has the HTTP header that tells its version, also if it is stripped.
const VERSION_PREFIX: &[u8] = b"X-Powered-By: PHP/";
const R_X86_64_GLOB_DAT: u32 = 6;
const R_AARCH64_GLOB_DAT: u32 = 1025;

struct Php {
    layout: &'static Layout,
    recipe: Recipe,
    evaluator: Vec<Range<u64>>,
}

impl Runtime for Php {
    fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// That is opcache's JIT under the hybrid VM, which gcc's builds have.
    fn jit(&self) -> Option<crate::Jit> {
        Some(crate::Jit::InEvaluator)
    }

    fn function(&self, parts: &[&[u8]], _: ReadSource) -> Option<Function> {
        names::function(self.layout, parts)
    }

    fn evaluator(&self) -> &[Range<u64>] {
        &self.evaluator
    }
}

fn recognise(program: &Program) -> Option<Recognised> {
    let execute_ex = program.exported("execute_ex")?;
    let pass_function = program.exported("zend_pass_function")?;
    let constants = program.elf().section(".rodata").unwrap_or_default();
    let Some(version) = version_in(&constants) else {
        return Some(Err("PHP of an unknown version".into()));
    };
    let Some(globals) = program.exported("executor_globals") else {
        return Some(Err(format!("PHP {version} (ZTS)")));
    };
    let layout = LAYOUTS.iter().find(|layout| layout.version == version);
    let Some(layout) =
        layout.filter(|_| matches!(program.elf().arch(), Arch::X86_64 | Arch::Aarch64))
    else {
        return Some(Err(format!("PHP {version}")));
    };
    if memmem::find(&constants, format!("API{},NTS", layout.api).as_bytes()).is_none() {
        return Some(Err(format!("PHP {version} (in development)")));
    }
    let [globals, pass_function] = [globals, pass_function].map(|it| variable(program, it.start));
    let recipe = recipe::build(layout, globals, pass_function);
    Some(Ok(Box::new(Php { layout, recipe, evaluator: program.with_cold_parts(execute_ex) })))
}

/// The major and minor version: `8.2`.
fn version_in(constants: &[u8]) -> Option<String> {
    let text = &constants[memmem::find(constants, VERSION_PREFIX)? + VERSION_PREFIX.len()..];
    let mut numbers = text.split(|&byte| byte == b'.');
    let mut number = || str::from_utf8(numbers.next()?).ok()?.parse::<u8>().ok();
    Some(format!("{}.{}", number()?, number()?))
}

/// Where a process has the exported variable that `program` defines at `address`.
///
/// A program that embeds libphp and uses such a variable has its own copy, to which the library's GOT then points.
fn variable(program: &Program, address: u64) -> Expr {
    got_entry(program, address).map_or(BIAS + address, |entry| Expr::load(BIAS + entry, 8))
}

fn got_entry(program: &Program, address: u64) -> Option<u64> {
    let elf = program.elf();
    let (relocations, symbols) = (elf.section(".rela.dyn")?, elf.section(".dynsym")?);
    let kind = if elf.arch() == Arch::X86_64 { R_X86_64_GLOB_DAT } else { R_AARCH64_GLOB_DAT };
    // `Elf64_Rela` and `Elf64_Sym` are three words each. The second is `r_info` in one, and `st_value` in the other.
    let word = |entry: &[u8; 24], index: usize| u64::from_le_bytes(entry.as_chunks().0[index]);
    let is_wanted = |relocation: &&[u8; 24]| {
        let info = word(relocation, 1);
        let symbol = symbols.as_chunks().0.get((info >> 32) as usize);
        info as u32 == kind && symbol.is_some_and(|symbol| word(symbol, 1) == address)
    };
    relocations.as_chunks().0.iter().find(is_wanted).map(|relocation| word(relocation, 0))
}

fn is_dispatch(name: &str) -> bool {
    // The compiler adds suffixes such as `.cold`.
    let name = name.split_once('.').map_or(name, |(name, _)| name);
    let handlers =
        ["ZEND_DO_FCALL_", "ZEND_DO_ICALL_", "ZEND_DO_UCALL_", "ZEND_CALL_TRAMPOLINE_SPEC"];
    handlers.iter().any(|prefix| name.starts_with(prefix))
        || name.starts_with("zend_call_known_")
        || matches!(
            name,
            "execute_ex"
                | "execute_internal"
                | "dtrace_execute_ex"
                | "dtrace_execute_internal"
                | "zend_execute"
                | "zend_execute_script"
                | "zend_execute_scripts"
                | "zend_call_function"
                | "zend_call_method"
                | "zend_call_method_if_exists"
                | "_call_user_function_impl"
                | "zend_closure_internal_handler"
                | "zend_generator_resume"
        )
}
