//! Decodes the fields of a sample, in the kernel's order.

use super::decode::{Decoder, cpu, task};
use crate::bytes::{Cursor, bit_fields};
use crate::format::{BRANCH_WIDTHS, misc, mode_from_misc};
use crate::record::*;
use crate::{Attr, BranchSampleType, Pid, ReadFormat, Result, SampleType as S, Tid};

/// The fields that live in a [`Sample`] itself.
const COMMON: S = S::IDENTIFIER
    .union(S::IP)
    .union(S::TID)
    .union(S::TIME)
    .union(S::ID)
    .union(S::CPU)
    .union(S::PERIOD)
    .union(S::CALLCHAIN)
    .union(S::REGS_USER)
    .union(S::STACK_USER);

impl Decoder {
    pub(super) fn sample(
        &self,
        event: usize,
        attr: &Attr,
        misc: u16,
        mut body: Cursor,
    ) -> Result<Sample> {
        let has = |field| attr.sample_type.contains(field);
        let body = &mut body;
        body.word_if(has(S::IDENTIFIER))?;
        let ip = body.word_if(has(S::IP))?.unwrap_or(0);
        let (pid, tid) = if has(S::TID) { task(body)? } else { (Pid::NONE, Tid::NONE) };
        let time = body.word_if(has(S::TIME))?;
        let address = body.word_if(has(S::ADDR))?;
        body.word_if(has(S::ID))?;
        let stream_id = body.word_if(has(S::STREAM_ID))?;
        let mut sample = Sample {
            event,
            mode: mode_from_misc(misc),
            exact_ip: misc & misc::EXACT_IP != 0,
            ip,
            pid,
            tid,
            time,
            cpu: if has(S::CPU) { cpu(body)? } else { None },
            period: body.word_if(has(S::PERIOD))?.unwrap_or(attr.sample_period),
            ..Sample::default()
        };
        if has(S::READ) {
            sample.details_mut().read = Some(self.read_values(attr.read_format, body)?);
        }
        if has(S::CALLCHAIN) {
            let count = body.u64()?;
            sample.callchain = body.words(count)?;
        }
        if has(S::RAW) {
            let len = body.u32()?;
            sample.details_mut().raw = body.take(len.into())?.to_vec();
        }
        if has(S::BRANCH_STACK) {
            branches(attr.branch_sample_type, body, sample.details_mut())?;
        }
        if has(S::REGS_USER) {
            sample.user_regs = registers(attr.sample_regs_user, body)?;
        }
        if has(S::STACK_USER) {
            let stack = user_stack(body)?;
            sample.user_stack = stack[..stack.len().min(self.stack_limit)].to_vec();
        }
        if !COMMON.contains(attr.sample_type) {
            let details = sample.details_mut();
            (details.address, details.stream_id) = (address, stream_id);
            last_fields(attr, body, details)?;
        }
        Ok(sample)
    }

    pub(super) fn read_values(&self, format: ReadFormat, body: &mut Cursor) -> Result<ReadValues> {
        let group = format.contains(ReadFormat::GROUP);
        // With PERF_FORMAT_GROUP the first word is the number of members, and otherwise the value.
        let first = body.u64()?;
        let time_enabled = body.word_if(format.contains(ReadFormat::TOTAL_TIME_ENABLED))?;
        let time_running = body.word_if(format.contains(ReadFormat::TOTAL_TIME_RUNNING))?;
        let mut values = Vec::new();
        for _ in 0..if group { first } else { 1 } {
            let value = body.word_if(group)?.unwrap_or(first);
            let id = body.word_if(format.contains(ReadFormat::ID))?;
            let lost = body.word_if(format.contains(ReadFormat::LOST))?;
            values.push(CounterValue {
                value,
                id,
                event: id.and_then(|id| self.event_of(id)),
                lost,
            });
        }
        Ok(ReadValues { time_enabled, time_running, values })
    }
}

fn branches(kind: BranchSampleType, body: &mut Cursor, details: &mut SampleDetails) -> Result<()> {
    let count = body.u64()?;
    details.branch_hw_index = body.word_if(kind.contains(BranchSampleType::HW_INDEX))?;
    let mut entries = Cursor::new(body.take(count.saturating_mul(24))?, body.order);
    details.branches.reserve_exact(entries.rest.len() / 24);
    for _ in 0..count {
        let (from, to) = (entries.u64()?, entries.u64()?);
        let bits = bit_fields(entries.u64()?, &BRANCH_WIDTHS, body.order, true);
        details.branches.push(Branch {
            from,
            to,
            mispredicted: bits & 1 != 0,
            predicted: bits & 2 != 0,
            in_transaction: bits & 4 != 0,
            abort: bits & 8 != 0,
            cycles: (bits >> 4) as u16,
            kind: (bits >> 20 & 15) as u8,
            speculation: (bits >> 24 & 3) as u8,
            extended_kind: (bits >> 26 & 15) as u8,
            privilege: (bits >> 30 & 7) as u8,
            counters: body.word_if(kind.contains(BranchSampleType::COUNTERS))?.unwrap_or(0),
        });
    }
    Ok(())
}

fn registers(mask: u64, body: &mut Cursor) -> Result<Option<Registers>> {
    Ok(match body.u64()? {
        0 => None,
        abi => {
            let values = body.words(mask.count_ones().into())?;
            Some(Registers { is_32_bit: abi == 1, mask, values })
        }
    })
}

/// The kernel reserves the size that was asked for, and says afterwards how much of it it filled.
fn user_stack<'a>(body: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let size = body.u64()?;
    let stack = body.take(size)?;
    let valid = body.word_if(size != 0)?.unwrap_or(0);
    Ok(&stack[..valid.min(size) as usize])
}

fn last_fields(attr: &Attr, body: &mut Cursor, details: &mut SampleDetails) -> Result<()> {
    let has = |field| attr.sample_type.contains(field);
    if has(S::WEIGHT_STRUCT) {
        let parts = body.u64()?;
        details.weight = Some(parts & 0xffff_ffff);
        details.weight2 = Some((parts >> 32) as u16);
        details.weight3 = Some((parts >> 48) as u16);
    } else {
        details.weight = body.word_if(has(S::WEIGHT))?;
    }
    details.data_source = body.word_if(has(S::DATA_SRC))?;
    details.transaction = body.word_if(has(S::TRANSACTION))?;
    if has(S::REGS_INTR) {
        details.interrupt_regs = registers(attr.sample_regs_intr, body)?;
    }
    details.physical_address = body.word_if(has(S::PHYS_ADDR))?;
    details.cgroup = body.word_if(has(S::CGROUP))?;
    details.data_page_size = body.word_if(has(S::DATA_PAGE_SIZE))?;
    details.code_page_size = body.word_if(has(S::CODE_PAGE_SIZE))?;
    if has(S::AUX) {
        let len = body.u64()?;
        details.aux = body.take(len)?.to_vec();
    }
    Ok(())
}
