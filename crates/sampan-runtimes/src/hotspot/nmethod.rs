//! A compiled method, and the methods that are inlined at each of its calls.

use std::sync::OnceLock;

use sampan_capture::Memory;

use super::methods::Methods;
use super::unsigned5::Stream;
use super::vm_structs::{Field, VmStructs};
use crate::{Frame, Reading};

/// A `PcDesc` starts with its `_pc_offset` and its `_scope_decode_offset`.
const PC_DESC: usize = 16;
const MOST_PC_DESCS: u64 = 1 << 16;
const MOST_INLINED: usize = 128;

/// A place in the code that the compiler has described.
struct PcDesc {
    address: u64,
    /// The offset of its innermost scope.
    scope: u32,
    frames: OnceLock<Box<[Frame]>>,
}

pub struct Nmethod {
    version: u64,
    method: u64,
    frame: OnceLock<Frame>,
    /// Where the stubs begin that lie after its own code.
    pub stubs: u64,
    /// The return addresses of a frame that waits to be deoptimised. Its true one is then at `original_pc` in the frame.
    pub deopt_handlers: [u64; 2],
    pub original_pc: u64,
    pc_descs: Vec<PcDesc>,
    scopes: u64,
    metadata: u64,
}

/// A field that holds an address or, in other versions, an offset.
#[derive(Clone, Copy)]
enum Place {
    Address(Field),
    Offset(Field),
}

impl Place {
    fn new(structs: &VmStructs, address: &str, offset: &str) -> Option<Self> {
        structs.field(address).map(Self::Address).or(structs.field(offset).map(Self::Offset))
    }

    /// An offset counts from `origin`.
    fn of(self, memory: &mut dyn Memory, nmethod: u64, origin: u64) -> Option<u64> {
        match self {
            Self::Address(field) => field.of(memory, nmethod),
            Self::Offset(field) => Some(origin.wrapping_add(field.of(memory, nmethod)?)),
        }
    }
}

pub struct NmethodFields {
    version: u64,
    pub compile_id: Field,
    method: Field,
    code: Place,
    stubs: Field,
    deopt_handlers: [Option<Place>; 2],
    original_pc: Field,
    /// From JDK 23, `PcDesc`s and scopes lie in this block, and not in the code cache.
    immutable_data: Option<Field>,
    pc_descs: Field,
    pc_descs_end: Field,
    scopes: Place,
    /// The offset of the metadata counts from this place or, without it, from the nmethod.
    metadata_origin: Option<Place>,
    metadata: Field,
}

impl NmethodFields {
    pub fn new(structs: &VmStructs, version: u64) -> Option<Self> {
        let immutable_data = structs.field("nmethod::_immutable_data");
        let deopt = |address, offset| Place::new(structs, address, offset);
        Some(Self {
            version,
            compile_id: structs.field("nmethod::_compile_id")?,
            method: structs.field("nmethod::_method CompiledMethod::_method")?,
            code: Place::new(structs, "CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
            stubs: structs.field("nmethod::_stub_offset")?,
            deopt_handlers: [
                deopt(
                    "CompiledMethod::_deopt_handler_begin",
                    "nmethod::_deopt_handler_offset nmethod::_deoptimize_offset",
                ),
                deopt(
                    "CompiledMethod::_deopt_mh_handler_begin",
                    "nmethod::_deopt_mh_handler_offset nmethod::_deoptimize_mh_offset",
                ),
            ],
            original_pc: structs.field("nmethod::_orig_pc_offset")?,
            immutable_data,
            pc_descs: structs.field("nmethod::_scopes_pcs_offset")?,
            pc_descs_end: structs.field(match immutable_data {
                Some(_) => "nmethod::_scopes_data_offset",
                None => "nmethod::_dependencies_offset",
            })?,
            scopes: Place::new(
                structs,
                "CompiledMethod::_scopes_data_begin",
                "nmethod::_scopes_data_offset",
            )?,
            metadata_origin: immutable_data.and(Place::new(
                structs,
                "CodeBlob::_mutable_data",
                "CodeBlob::_data_offset",
            )),
            metadata: structs.field("nmethod::_metadata_offset CodeBlob::_relocation_size")?,
        })
    }

    pub fn read(&self, memory: &mut dyn Memory, start: u64) -> Option<Nmethod> {
        let code = self.code.of(memory, start, start)?;
        let data = self.immutable_data.map_or(Some(start), |it| it.of(memory, start))?;
        let first = self.pc_descs.of(memory, start)?;
        let count = self.pc_descs_end.of(memory, start)?.checked_sub(first)? / PC_DESC as u64;
        let bytes =
            memory.bytes(data.wrapping_add(first), count.min(MOST_PC_DESCS) as usize * PC_DESC)?;
        let pc_desc = |bytes: &[u8; PC_DESC]| {
            let [offset, scope] = [0, 1].map(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
            let address = code.wrapping_add(offset.into());
            (scope != 0).then(|| PcDesc { address, scope, frames: OnceLock::new() })
        };
        let metadata =
            self.metadata_origin.map_or(Some(start), |it| it.of(memory, start, start))?;
        Some(Nmethod {
            version: self.version,
            method: self.method.follow(memory, start)?,
            frame: OnceLock::new(),
            stubs: start.wrapping_add(self.stubs.of(memory, start)?),
            deopt_handlers: self
                .deopt_handlers
                .map(|it| it.and_then(|it| it.of(memory, start, start)).unwrap_or(0)),
            original_pc: self.original_pc.of(memory, start)?,
            pc_descs: bytes.as_chunks().0.iter().filter_map(pc_desc).collect(),
            scopes: self.scopes.of(memory, start, data)?,
            metadata: metadata.wrapping_add(self.metadata.of(memory, start)?),
        })
    }
}

impl Nmethod {
    /// How many bytes its described places take here.
    pub fn size(&self) -> u64 {
        size_of_val(&*self.pc_descs) as u64
    }

    /// Whether it only passes a call on: to native code, or into a virtual thread.
    pub fn is_wrapper(&self) -> bool {
        self.pc_descs.is_empty()
    }

    /// The index of the first described place at or after `address`.
    pub fn place_from(&self, address: u64) -> Option<usize> {
        Some(self.pc_descs.partition_point(|it| it.address < address))
            .filter(|&at| at < self.pc_descs.len())
    }

    /// The same, if it lies at `address`, as the return address of every call of Java code does.
    pub fn place_at(&self, address: u64) -> Option<usize> {
        self.place_from(address).filter(|&at| self.pc_descs[at].address == address)
    }

    /// Its own method, without a line.
    pub fn frame(&self, methods: &mut Methods, reading: &mut Reading) -> Option<Frame> {
        if self.frame.get().is_none() {
            _ = self.frame.set(methods.get(self.method, reading)?.frame(None));
        }
        self.frame.get().copied()
    }

    /// The methods at a described place, innermost first.
    pub fn frames(
        &self,
        place: usize,
        methods: &mut Methods,
        reading: &mut Reading,
    ) -> Option<&[Frame]> {
        let PcDesc { scope, frames, .. } = &self.pc_descs[place];
        if frames.get().is_none() {
            _ = frames.set(self.read_scopes(*scope, methods, reading)?.into());
        }
        frames.get().map(|it| &**it)
    }

    /// A scope starts with its caller's offset, its method's index from 1, and its bytecode index plus 1.
    fn read_scopes(
        &self,
        mut scope: u32,
        methods: &mut Methods,
        reading: &mut Reading,
    ) -> Option<Vec<Frame>> {
        let mut frames = Vec::new();
        while frames.len() < MOST_INLINED {
            let mut bytes = [0; 15];
            let len = reading.memory.read(self.scopes.wrapping_add(scope.into()), &mut bytes);
            let mut stream = Stream::new(&bytes[..len], self.version);
            scope = stream.unsigned()?;
            let index = u64::from(stream.unsigned()?.checked_sub(1)?);
            let method = reading.memory.pointer(self.metadata, 8 * index)?;
            let bci = stream.unsigned()?.saturating_sub(1);
            frames.push(methods.get(method, reading)?.frame(Some(bci.into())));
            if scope == 0 {
                return (method == self.method).then_some(frames);
            }
        }
        None
    }
}
