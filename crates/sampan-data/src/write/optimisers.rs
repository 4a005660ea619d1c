//! The shape of recording that BOLT, llvm-profgen and AutoFDO all accept.

use rustc_hash::FxHashSet;

use crate::{
    Attr, AttrFlags, BranchSampleType, Comm, Encoder, Pid, ReadFormat, Record, Result, SampleType,
};

/// Keeps the fields that the optimisers use. AutoFDO rejects most others, and call chains change
/// the lines of `perf script` that the other two parse.
pub(super) fn restrict(attr: &mut Attr) {
    attr.sample_type &=
        SampleType::TIME | SampleType::CPU | SampleType::PERIOD | SampleType::BRANCH_STACK;
    attr.sample_type |= SampleType::IP | SampleType::TID;
    attr.branch_sample_type -= BranchSampleType::HW_INDEX;
    attr.read_format = ReadFormat::empty();
    // AutoFDO refuses an attribute with bits that are newer than itself.
    attr.flags &= AttrFlags::from_bits_retain(AttrFlags::CONTEXT_SWITCH.bits() - 1);
    attr.flags -= AttrFlags::MMAP_DATA;
    (attr.sample_regs_user, attr.sample_regs_intr, attr.sample_stack_user) = (0, 0, 0);
    (attr.sample_max_stack, attr.aux_sample_size, attr.sig_data) = (0, 0, 0);
}

/// Passes on the records that the optimisers know.
#[derive(Default)]
pub(super) struct OptimiserFilter {
    named: FxHashSet<Pid>,
}

impl OptimiserFilter {
    pub fn encode(
        &mut self,
        record: &Record,
        encoder: &Encoder,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        match record {
            Record::Comm(Comm { pid, .. }) => _ = self.named.insert(*pid),
            Record::Fork(task) if self.named.contains(&task.parent_pid) => {
                self.named.insert(task.pid);
            }
            Record::Mmap(mmap) if !mmap.is_code() => return Ok(()),
            // AutoFDO drops the samples of a process that has no name.
            Record::Mmap(mmap) if !mmap.is_kernel() && self.named.insert(mmap.pid) => {
                let name = mmap.path.file_name().unwrap_or_default();
                let comm = Comm::new(mmap.pid, mmap.pid.main_thread(), name);
                encoder.encode(&Comm { stamp: mmap.stamp, ..comm }.into(), bytes)?;
            }
            Record::BuildId(_)
            | Record::Cgroup(_)
            | Record::Ksymbol(_)
            | Record::Read(_)
            | Record::Switch(_)
            | Record::Unsampled(_) => return Ok(()),
            _ => {}
        }
        encoder.encode(record, bytes)
    }
}
