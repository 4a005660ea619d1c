//! Names a `Method`, and reads its line table.

use std::ops::Range;

use rustc_hash::FxHashMap;
use sampan_capture::Memory;

use super::unloading::Unloading;
use super::unsigned5::Stream;
use super::vm_structs::{Field, VmStructs};
use crate::{Frame, FunctionId, FunctionName, Lines, Reading};

const MOST_CACHED: usize = 1 << 15;
const LONGEST_SYMBOL: u64 = 1000;
/// `ConstMethod::_has_linenumber_table`
const HAS_LINES: u64 = 1;
const LONGEST_LINE_TABLE: u64 = 1 << 16;

pub struct Method {
    function: Option<FunctionId>,
    lines: Lines,
    /// Where its bytecode lies.
    pub code: Range<u64>,
    /// Its class and its name, as the class file has them.
    names: [Vec<u8>; 2],
    /// A time by which it had been found at its address, and the epoch of the latest sample that ran it.
    known_at: u64,
    epoch: Option<u64>,
}

impl Method {
    /// A call of it that has reached the bytecode with this index.
    pub fn frame(&self, bci: Option<u64>) -> Frame {
        Frame { function: self.function, line: bci.map_or(0, |bci| self.lines.at(bci)) }
    }
}

/// Reads the name of a class.
#[derive(Clone, Copy)]
pub struct Symbols {
    class_name: Field,
    length: Field,
    body: Field,
}

impl Symbols {
    pub fn new(structs: &VmStructs) -> Option<Self> {
        Some(Self {
            class_name: structs.field("Klass::_name")?,
            length: structs.field("Symbol::_length")?,
            body: structs.field("Symbol::_body")?,
        })
    }

    pub fn class_name(self, memory: &mut dyn Memory, class: u64) -> Option<Vec<u8>> {
        let symbol = self.class_name.follow(memory, class)?;
        self.text(memory, symbol)
    }

    fn text(self, memory: &mut dyn Memory, symbol: u64) -> Option<Vec<u8>> {
        let len = self.length.follow(memory, symbol)?.min(LONGEST_SYMBOL);
        memory.bytes(symbol.wrapping_add(self.body.offset), len as usize)
    }
}

pub struct Methods {
    version: u64,
    symbols: Symbols,
    const_method: Field,
    constants: Field,
    const_method_words: Field,
    flags: Field,
    code_size: Field,
    name_index: Field,
    /// The bytecode follows the `ConstMethod`, and the entries follow the `ConstantPool`.
    const_method_size: u64,
    pool_size: u64,
    pool_holder: Field,
    class_constants: Field,
    /// `_source_file_name_index`, which is the class's up to JDK 14, and then the pool's.
    source_in_class: Option<Field>,
    source_in_pool: Option<Field>,
    cache: FxHashMap<u64, Method>,
    pub unloading: Unloading,
}

impl Methods {
    pub fn new(structs: &VmStructs, version: u64, unloading: Unloading) -> Option<Self> {
        Some(Self {
            version,
            symbols: Symbols::new(structs)?,
            const_method: structs.field("Method::_constMethod")?,
            constants: structs.field("ConstMethod::_constants")?,
            const_method_words: structs.field("ConstMethod::_constMethod_size")?,
            flags: structs.field("ConstMethod::_flags ConstMethod::_flags._flags")?,
            code_size: structs.field("ConstMethod::_code_size")?,
            name_index: structs.field("ConstMethod::_name_index")?,
            const_method_size: structs.size("ConstMethod")?,
            pool_size: structs.size("ConstantPool")?,
            pool_holder: structs.field("ConstantPool::_pool_holder")?,
            class_constants: structs.field("InstanceKlass::_constants")?,
            source_in_class: structs.field("InstanceKlass::_source_file_name_index"),
            source_in_pool: structs.field("ConstantPool::_source_file_name_index"),
            cache: FxHashMap::default(),
            unloading,
        })
    }

    /// The method at `address`, which the sample runs, unless another may have taken its place since.
    pub fn get(&mut self, address: u64, reading: &mut Reading) -> Option<&Method> {
        let epoch = self.unloading.epoch();
        self.find(address, reading)?.epoch = Some(epoch);
        self.cache.get(&address).filter(|it| self.unloading.trusts_method(it.known_at, reading))
    }

    /// The method at `address`, if there is one. It may be a remnant of a class that has been unloaded.
    pub fn find(&mut self, address: u64, reading: &mut Reading) -> Option<&mut Method> {
        if self.cache.get(&address).is_none_or(|it| it.epoch != Some(self.unloading.epoch())) {
            let old = self.cache.remove(&address);
            let method = self.read(address, old, reading)?;
            if self.cache.len() >= MOST_CACHED {
                self.cache.clear();
            }
            self.cache.insert(address, method);
        }
        self.cache.get_mut(&address)
    }

    fn read(&self, address: u64, old: Option<Method>, reading: &mut Reading) -> Option<Method> {
        let memory = &mut *reading.memory;
        let body = self.const_method.follow(memory, address)?;
        let pool = self.constants.follow(memory, body)?;
        let class = self.pool_holder.follow(memory, pool)?;
        let name = self.name_index.of(memory, body)?;
        let names = [self.symbols.class_name(memory, class)?, self.constant(memory, pool, name)?];
        let start = body.checked_add(self.const_method_size)?;
        let code = start..start.checked_add(self.code_size.of(memory, body)?)?;
        if let Some(old) = old.filter(|old| old.names == names && old.code == code) {
            return Some(old);
        }
        // A class that an agent has redefined has a newer pool than its running methods.
        let newest = self.class_constants.follow(memory, class)?;
        self.pool_holder.of(memory, newest).filter(|&holder| holder == class)?;
        let source = match self.source_in_class {
            Some(field) => field.follow(memory, class).map(|index| (newest, index)),
            None => self.source_in_pool?.follow(memory, pool).map(|index| (pool, index)),
        };
        let source = source.and_then(|(pool, index)| self.constant(memory, pool, index));
        let table = self.line_table(memory, body, code.end).unwrap_or_default();
        let first_line = table.iter().map(|&(_, line)| line).min().unwrap_or(0);
        let function = reading.functions.intern(function_name(&names, source, first_line));
        let lines = Lines::Table(table);
        Some(Method { function, lines, code, names, known_at: (reading.now)(), epoch: None })
    }

    fn constant(&self, memory: &mut dyn Memory, pool: u64, index: u64) -> Option<Vec<u8>> {
        let symbol = memory.pointer(pool, self.pool_size.wrapping_add(index.wrapping_mul(8)))?;
        self.symbols.text(memory, symbol & !1)
    }

    /// Decodes a `CompressedLineNumberReadStream`.
    fn line_table(&self, memory: &mut dyn Memory, body: u64, at: u64) -> Option<Vec<(u32, u32)>> {
        self.flags.of(memory, body).filter(|flags| flags & HAS_LINES != 0)?;
        let end = body.checked_add(self.const_method_words.of(memory, body)?.checked_mul(8)?)?;
        let bytes = memory.bytes(at, end.checked_sub(at)?.min(LONGEST_LINE_TABLE) as usize)?;
        let (mut stream, mut table) = (Stream::new(&bytes, self.version), Vec::new());
        let (mut bci, mut line) = (0_u32, 0_u32);
        loop {
            let (bytecodes, lines) = match stream.byte()? {
                0 => break,
                0xff => (stream.signed()?, stream.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (bci, line) = (bci.wrapping_add_signed(bytecodes), line.wrapping_add_signed(lines));
            table.push((bci, line));
        }
        table.sort_by_key(|&(bci, _)| bci);
        Some(table)
    }
}

/// `java.util.TreeMap.put`, in `java/util/TreeMap.java`.
fn function_name(names: &[Vec<u8>; 2], source: Option<Vec<u8>>, first_line: u32) -> FunctionName {
    let text =
        |bytes: &[u8]| cesu8::from_java_cesu8(bytes).unwrap_or("\u{fffd}".into()).into_owned();
    let [class, name] = names.each_ref().map(|it| text(it));
    // A hidden class, such as a lambda's, has its address in its name, and that differs from run to run.
    let class = class.split_once("+0x").map_or(&*class, |(name, _)| name);
    let package = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];
    FunctionName {
        qualified: format!("{}.{name}", class.replace('/', ".")),
        file: source.map_or(String::new(), |file| format!("{package}{}", text(&file))),
        first_line,
    }
}
