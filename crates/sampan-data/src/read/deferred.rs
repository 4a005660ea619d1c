//! Joins the user frames of `PERF_RECORD_CALLCHAIN_DEFERRED` to their samples, and keeps the records in the order of the file.
//!
//! Several samples may share one chain. It follows them in time, but a thread that moved to
//! another CPU leaves it in another ring, so in the file it may come first.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::order::footprint;
use crate::{Record, context};

/// How many bytes of records wait behind a sample before it goes on without its user frames.
const MAX_HELD: usize = 32 << 20;
/// How many bytes of chains are kept for samples that come after them.
const MAX_PASSED: usize = 4 << 20;

#[derive(Default)]
pub(super) struct DeferredCallchains {
    held: VecDeque<Record>,
    held_bytes: usize,
    chains: FxHashMap<u64, Vec<u64>>,
    /// The cookies and sizes of the chains that no held record precedes, oldest first.
    passed: VecDeque<(u64, usize)>,
    passed_bytes: usize,
}

impl DeferredCallchains {
    /// Whether a record may go past without a [`push`](Self::push).
    pub fn lets_by(&self, record: &Record) -> bool {
        self.held.is_empty()
            && cookie(record).is_none()
            && !matches!(record, Record::DeferredCallchain(_))
    }

    /// Whether it holds as much as it should.
    pub fn is_full(&self) -> bool {
        self.held_bytes > MAX_HELD
    }

    pub fn push(&mut self, record: Record) {
        if let Record::DeferredCallchain(deferred) = &record {
            self.chains.insert(deferred.cookie, deferred.callchain.clone());
        }
        self.held_bytes += footprint(&record);
        self.held.push_back(record);
    }

    /// Takes the next record, unless it is a sample whose frames may still come.
    pub fn pop(&mut self, ended: bool) -> Option<Record> {
        loop {
            let cookie = cookie(self.held.front()?);
            let chain = cookie.and_then(|cookie| self.chains.get(&cookie));
            if cookie.is_some() && chain.is_none() && !ended && !self.is_full() {
                return None;
            }
            let mut record = self.held.pop_front()?;
            let size = footprint(&record);
            self.held_bytes -= size;
            match &mut record {
                Record::DeferredCallchain(deferred) => {
                    self.pass(deferred.cookie, size);
                    continue;
                }
                Record::Sample(sample) if cookie.is_some() => {
                    sample.callchain.truncate(sample.callchain.len() - 2);
                    if let Some(chain) = chain {
                        sample.callchain.push(context::USER);
                        sample.callchain.extend(chain);
                    }
                }
                _ => {}
            }
            return Some(record);
        }
    }

    fn pass(&mut self, cookie: u64, size: usize) {
        self.passed.push_back((cookie, size));
        self.passed_bytes += size;
        while self.passed_bytes > MAX_PASSED
            && let Some((cookie, size)) = self.passed.pop_front()
        {
            self.chains.remove(&cookie);
            self.passed_bytes -= size;
        }
    }
}

fn cookie(record: &Record) -> Option<u64> {
    let Record::Sample(sample) = record else { return None };
    let [.., context::USER_DEFERRED, cookie] = sample.callchain[..] else { return None };
    Some(cookie)
}
