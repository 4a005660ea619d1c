//! Reads the tables in which HotSpot describes its own C++ types, for its serviceability agent.

use rustc_hash::FxHashMap;
use sampan_capture::Memory;

use crate::Program;

/// No table is longer.
const MOST_ENTRIES: u64 = 4096;
const LONGEST_NAME: usize = 96;

/// The variables that lead to the tables and give their layout, without `gHotSpotVM`.
const EXPORTS: [&str; 12] = [
    "Structs",
    "StructEntryArrayStride",
    "StructEntryTypeNameOffset",
    "StructEntryFieldNameOffset",
    "StructEntryTypeStringOffset",
    "StructEntryIsStaticOffset",
    "StructEntryOffsetOffset",
    "StructEntryAddressOffset",
    "Types",
    "TypeEntryArrayStride",
    "TypeEntryTypeNameOffset",
    "TypeEntrySizeOffset",
];

/// The addresses of [`EXPORTS`].
#[derive(Clone, Copy)]
pub struct Exports([u64; EXPORTS.len()]);

impl Exports {
    pub fn of(program: &Program) -> Option<Self> {
        let mut addresses = [0; _];
        for (address, name) in addresses.iter_mut().zip(EXPORTS) {
            *address = program.exported(&format!("gHotSpotVM{name}"))?.start;
        }
        Some(Self(addresses))
    }
}

/// A field of a structure, or a static one, whose offset is its address.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    size: usize,
}

impl Field {
    /// Its value in the structure at `base`, without a sign.
    pub fn of(self, memory: &mut dyn Memory, base: u64) -> Option<u64> {
        memory.integer(base.wrapping_add(self.offset), self.size)
    }

    /// The value of a static one.
    pub fn get(self, memory: &mut dyn Memory) -> Option<u64> {
        self.of(memory, 0)
    }

    /// The same as [`of`](Self::of) for a pointer, unless that is null.
    pub fn follow(self, memory: &mut dyn Memory, base: u64) -> Option<u64> {
        self.of(memory, base).filter(|&it| it != 0)
    }
}

/// The start of the string that ends with a zero at `address`.
pub fn c_string(memory: &mut dyn Memory, address: u64) -> String {
    let mut bytes = [0; LONGEST_NAME];
    memory.read(address, &mut bytes);
    String::from_utf8_lossy(&bytes[..memchr::memchr(0, &bytes).unwrap_or(LONGEST_NAME)]).into()
}

pub struct VmStructs {
    /// By `Type::field`.
    fields: FxHashMap<String, Field>,
    sizes: FxHashMap<String, u64>,
}

impl VmStructs {
    pub fn read(memory: &mut dyn Memory, exports: Exports, bias: u64) -> Option<Self> {
        let values = exports.0.map(|it| memory.integer(it.wrapping_add(bias), 8).unwrap_or(0));
        let [structs, stride, owner, name, kind, is_static, offset, address, ref types @ ..] =
            values;
        let &[types, type_stride, type_name, size] = types;
        let entries = |start: u64, stride: u64| {
            (0..MOST_ENTRIES).map(move |index| start.wrapping_add(stride.wrapping_mul(index)))
        };
        let text = |memory: &mut dyn Memory, entry, offset| {
            memory.pointer(entry, offset).map(|address| c_string(memory, address))
        };
        let (mut fields, mut sizes) = (FxHashMap::default(), FxHashMap::default());
        for entry in entries(types, type_stride) {
            let Some(name) = text(memory, entry, type_name) else { break };
            sizes.insert(name, memory.integer(entry.wrapping_add(size), 8)?);
        }
        for entry in entries(structs, stride) {
            let Some(owner) = text(memory, entry, owner) else { break };
            let name = format!("{owner}::{}", text(memory, entry, name)?);
            let kind = text(memory, entry, kind).unwrap_or_default();
            let kind = kind.trim_start_matches("volatile ").trim_start_matches("const ");
            let size = sizes.get(kind).map_or(8, |&size: &u64| size.min(8) as usize);
            let place = match memory.integer(entry.wrapping_add(is_static), 4)? {
                0 => offset,
                _ => address,
            };
            fields.insert(
                name,
                Field { offset: memory.integer(entry.wrapping_add(place), 8)?, size },
            );
        }
        (!fields.is_empty()).then_some(Self { fields, sizes })
    }

    /// The first of some fields, which are separated by spaces. Versions move them between classes, and rename them.
    pub fn field(&self, names: &str) -> Option<Field> {
        names.split(' ').find_map(|name| self.fields.get(name).copied())
    }

    /// The same as [`field`](Self::field) for the size of a type.
    pub fn size(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.sizes.get(name).copied())
    }

    /// The JDK's version: 8, 11 and so on. It is `None` until the machine has set it.
    pub fn version(&self, memory: &mut dyn Memory) -> Option<u64> {
        let major = self.field("Abstract_VM_Version::_vm_major_version")?.get(memory)?;
        // Up to JDK 8, HotSpot had version numbers of its own, and one code heap.
        (major != 0).then(|| self.field("CodeCache::_heap").map_or(major, |_| 8))
    }

    /// Which of the `-XX:` flags with these names are on.
    pub fn flags<const N: usize>(
        &self,
        memory: &mut dyn Memory,
        names: [&str; N],
    ) -> Option<[bool; N]> {
        let field = |name| self.field(&format!("JVMFlag::{name} Flag::{name}"));
        let (start, count) = (field("flags")?.get(memory)?, field("numFlags")?.get(memory)?);
        let (size, name, address) = (self.size("JVMFlag Flag")?, field("_name")?, field("_addr")?);
        let mut found = [false; N];
        for index in 0..count.min(MOST_ENTRIES) {
            let flag = start.wrapping_add(index.wrapping_mul(size));
            let name = name.of(memory, flag).map(|name| c_string(memory, name))?;
            if let Some(at) = names.iter().position(|&it| it == name) {
                found[at] =
                    address.of(memory, flag).and_then(|it| memory.integer(it, 1)) == Some(1);
            }
        }
        Some(found)
    }
}
