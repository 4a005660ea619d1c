//! Encodes the fields of a sample, in the kernel's order.

use super::encode::{Layout, bit, cpu, task};
use crate::bytes::{Output, SizeCheck, bit_fields};
use crate::format::{BRANCH_WIDTHS, kind, misc, mode_to_misc};
use crate::record::*;
use crate::{Attr, BranchSampleType, ReadFormat, SampleType as S};

pub(super) fn sample(layout: &Layout, sample: &Sample, out: &mut Output) -> SizeCheck {
    let Layout { attr, id } = layout;
    let has = |field| attr.sample_type.contains(field);
    let details = sample.details();
    let misc = mode_to_misc(sample.mode) | bit(sample.exact_ip, misc::EXACT_IP);
    out.record(kind::SAMPLE, misc, |out| {
        out.word_if(has(S::IDENTIFIER), *id);
        out.word_if(has(S::IP), sample.ip);
        if has(S::TID) {
            task((sample.pid, sample.tid), out);
        }
        out.word_if(has(S::TIME), sample.time.unwrap_or(0));
        out.word_if(has(S::ADDR), details.address.unwrap_or(0));
        out.word_if(has(S::ID), *id);
        out.word_if(has(S::STREAM_ID), details.stream_id.unwrap_or(*id));
        if has(S::CPU) {
            cpu(sample.cpu, out);
        }
        out.word_if(has(S::PERIOD), sample.period);
        if has(S::READ) {
            read_values(layout, details.read.as_ref().unwrap_or(&ReadValues::default()), out);
        }
        if has(S::CALLCHAIN) {
            out.u64(sample.callchain.len() as u64);
            out.words(&sample.callchain);
        }
        if has(S::RAW) {
            let len = (details.raw.len() + 4).next_multiple_of(8) - 4;
            out.u32(len as u32);
            out.padded(&details.raw, len);
        }
        if has(S::BRANCH_STACK) {
            branches(attr.branch_sample_type, details, out);
        }
        if has(S::REGS_USER) {
            registers(attr.sample_regs_user, sample.user_regs.as_ref(), out);
        }
        if has(S::STACK_USER) {
            sized(&sample.user_stack, out);
            out.word_if(!sample.user_stack.is_empty(), sample.user_stack.len() as u64);
        }
        last_fields(attr, details, out);
    })
}

pub(super) fn read_values(layout: &Layout, read: &ReadValues, out: &mut Output) {
    let has = |field| layout.attr.read_format.contains(field);
    let group = has(ReadFormat::GROUP);
    let first = [read.values.first().copied().unwrap_or_default()];
    out.u64(if group { read.values.len() as u64 } else { first[0].value });
    out.word_if(has(ReadFormat::TOTAL_TIME_ENABLED), read.time_enabled.unwrap_or(0));
    out.word_if(has(ReadFormat::TOTAL_TIME_RUNNING), read.time_running.unwrap_or(0));
    for counter in if group { &read.values[..] } else { &first } {
        out.word_if(group, counter.value);
        out.word_if(has(ReadFormat::ID), counter.id.unwrap_or(layout.id));
        out.word_if(has(ReadFormat::LOST), counter.lost.unwrap_or(0));
    }
}

fn branches(kind: BranchSampleType, details: &SampleDetails, out: &mut Output) {
    out.u64(details.branches.len() as u64);
    let hw_index = details.branch_hw_index.unwrap_or(u64::MAX);
    out.word_if(kind.contains(BranchSampleType::HW_INDEX), hw_index);
    for branch in &details.branches {
        let bits = u64::from(branch.mispredicted)
            | u64::from(branch.predicted) << 1
            | u64::from(branch.in_transaction) << 2
            | u64::from(branch.abort) << 3
            | u64::from(branch.cycles) << 4
            | u64::from(branch.kind & 15) << 20
            | u64::from(branch.speculation & 3) << 24
            | u64::from(branch.extended_kind & 15) << 26
            | u64::from(branch.privilege & 7) << 30;
        out.words(&[branch.from, branch.to, bit_fields(bits, &BRANCH_WIDTHS, out.order, false)]);
    }
    if kind.contains(BranchSampleType::COUNTERS) {
        details.branches.iter().for_each(|branch| out.u64(branch.counters));
    }
}

fn registers(mask: u64, registers: Option<&Registers>, out: &mut Output) {
    let Some(registers) = registers else { return out.u64(0) };
    out.u64(if registers.is_32_bit { 1 } else { 2 });
    for number in (0..64).filter(|number| mask >> number & 1 != 0) {
        out.u64(registers.get(number).unwrap_or(0));
    }
}

/// Appends bytes in whole words, after their padded size.
fn sized(bytes: &[u8], out: &mut Output) {
    let len = bytes.len().next_multiple_of(8);
    out.u64(len as u64);
    out.padded(bytes, len);
}

fn last_fields(attr: &Attr, details: &SampleDetails, out: &mut Output) {
    let has = |field| attr.sample_type.contains(field);
    let weight = details.weight.unwrap_or(0);
    if has(S::WEIGHT_STRUCT) {
        let [second, third] = [details.weight2, details.weight3].map(|part| part.unwrap_or(0));
        out.u64(weight.min(0xffff_ffff) | u64::from(second) << 32 | u64::from(third) << 48);
    } else {
        out.word_if(has(S::WEIGHT), weight);
    }
    out.word_if(has(S::DATA_SRC), details.data_source.unwrap_or(0));
    out.word_if(has(S::TRANSACTION), details.transaction.unwrap_or(0));
    if has(S::REGS_INTR) {
        registers(attr.sample_regs_intr, details.interrupt_regs.as_ref(), out);
    }
    out.word_if(has(S::PHYS_ADDR), details.physical_address.unwrap_or(0));
    out.word_if(has(S::CGROUP), details.cgroup.unwrap_or(0));
    out.word_if(has(S::DATA_PAGE_SIZE), details.data_page_size.unwrap_or(0));
    out.word_if(has(S::CODE_PAGE_SIZE), details.code_page_size.unwrap_or(0));
    if has(S::AUX) {
        sized(&details.aux, out);
    }
}
