//! Makes arbitrary events, and records that hold exactly what those events ask for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use proptest::prelude::*;
use sampan_data::{SampleType as S, *};

/// Several events and records of them.
pub fn recording() -> impl Strategy<Value = (Vec<EventDesc>, Vec<Record>)> {
    prop::collection::vec(any::<u64>(), 2000).no_shrink().prop_map(|words| {
        let dice = &mut Dice(words.into_iter().cycle());
        let count = 1 + dice.below(3);
        let events: Vec<_> = (0..count).map(|index| dice.event(index, count > 1)).collect();
        let records = dice.list(30, |dice| dice.record(&events));
        (events, records)
    })
}

struct Dice(std::iter::Cycle<std::vec::IntoIter<u64>>);

impl Dice {
    fn word(&mut self) -> u64 {
        self.0.next().unwrap()
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.word() % limit
    }

    fn small(&mut self) -> u32 {
        1 + self.below(1 << 22) as u32
    }

    fn flip(&mut self) -> bool {
        self.below(2) == 1
    }

    fn word_if(&mut self, present: bool) -> Option<u64> {
        present.then(|| self.word())
    }

    fn list<T>(&mut self, limit: u64, item: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.below(limit)).map(|_| item(self)).collect()
    }

    fn bytes(&mut self, len: u64) -> Vec<u8> {
        (0..len).map(|_| self.word() as u8).collect()
    }

    fn name(&mut self) -> OsString {
        OsString::from_vec(self.list(20, |dice| 1 + dice.below(255) as u8))
    }

    fn text(&mut self) -> String {
        self.list(4, |dice| ["é", "è", "a b", "\n"][dice.below(4) as usize]).concat()
    }

    fn task(&mut self) -> (Pid, Tid) {
        (self.small().into(), self.small().into())
    }

    fn event(&mut self, index: u64, several: bool) -> EventDesc {
        let mut sample_type = S::from_bits_truncate(self.word()) - S::ID;
        sample_type.set(S::IDENTIFIER, several);
        sample_type.set(S::WEIGHT, !sample_type.contains(S::WEIGHT_STRUCT) && self.flip());
        let mut attr = Attr {
            kind: Attr::TYPE_RAW,
            config: self.word(),
            sample_period: self.word(),
            sample_type,
            read_format: ReadFormat::from_bits_truncate(self.word()) | ReadFormat::ID,
            flags: AttrFlags::from_bits_retain(self.below(1 << 38)) | AttrFlags::SAMPLE_ID_ALL,
            branch_sample_type: BranchSampleType::from_bits_truncate(self.below(1 << 19)),
            sample_regs_user: self.word() & self.word(),
            sample_regs_intr: self.below(256),
            sample_max_stack: self.word() as u16,
            sig_data: self.word(),
            ..Attr::default()
        };
        attr.set_precise_ip(self.below(4) as u8);
        EventDesc::new(format!("event {index}"), attr, [10 + index, 20 + index])
    }

    fn record(&mut self, events: &[EventDesc]) -> Record {
        let event = self.below(events.len() as u64) as usize;
        let attr = &events[event].attr;
        let (pid, tid) = self.task();
        let mut record = match self.below(20) {
            0 => self.mmap().into(),
            1 => {
                let mut comm = Comm::new(pid, tid, self.name());
                comm.exec = self.flip();
                comm.into()
            }
            2 => Record::Fork(Task::new(pid, tid, self.task().0, self.task().1)),
            3 => Record::Exit(Task::new(pid, tid, self.task().0, self.task().1)),
            4 => Record::Lost(Lost::new(self.word())),
            5 => Record::LostSamples(Lost::new(self.word())),
            6 => {
                [Record::Throttle, Record::Unthrottle][self.below(2) as usize](Throttle::default())
            }
            7 => {
                let mut switch = Switch::default();
                (switch.out, switch.preempted) = (self.flip(), self.flip());
                switch.other = self.flip().then_some((pid, tid));
                switch.into()
            }
            8 => {
                let mut read = ReadRecord::default();
                (read.pid, read.tid, read.values) = (pid, tid, self.read_values(attr));
                read.into()
            }
            9 => {
                let mut symbol = Ksymbol::default();
                (symbol.start, symbol.len) = (self.word(), self.small());
                (symbol.removed, symbol.name) = (self.flip(), self.text());
                symbol.into()
            }
            10 => {
                let mut cgroup = Cgroup::default();
                (cgroup.id, cgroup.path) = (self.word(), self.name().into());
                cgroup.into()
            }
            11 => BuildIdRecord::new(BuildId::new(&self.bytes(16)), self.name()).into(),
            12 => Label::new(self.word() as u32, self.text()).into(),
            13 => CommandLine::new(pid, self.word(), self.list(4, Self::name)).into(),
            14 => {
                let mut names = Names::new(self.bytes(5), self.list(9, Self::named_address));
                names.untrusted_uid = Some(self.word() as u32).filter(|uid| uid % 2 == 1);
                names.into()
            }
            15 => Record::FinishedRound,
            _ => self.sample(event, attr).into(),
        };
        if let Some(stamp) = record.stamp_mut() {
            stamp.event = event;
            stamp.task = attr.sample_type.contains(S::TID).then(|| self.task());
            stamp.time = self.word_if(attr.sample_type.contains(S::TIME));
            stamp.cpu = attr.sample_type.contains(S::CPU).then(|| self.small().into());
        }
        record
    }

    fn mmap(&mut self) -> Mmap {
        let mut mmap = Mmap::new(self.task().0, self.word(), self.word(), self.word(), self.name());
        match self.below(4) {
            0 => mmap = Mmap::kernel(mmap.start, mmap.len, mmap.offset, mmap.path),
            1 => mmap.identity = FileIdentity::BuildId(BuildId::new(&self.bytes(20))),
            2 => {
                let (major, minor) = (self.small(), self.small());
                let (inode, generation) = (self.word(), self.word());
                mmap.identity = FileIdentity::Inode { major, minor, inode, generation };
            }
            _ => {}
        }
        mmap.set_code(self.flip());
        mmap
    }

    fn named_address(&mut self) -> NamedAddress {
        let frames = self.list(4, |dice| {
            let file = dice.flip().then(|| dice.text().into());
            let home = if dice.flip() { file.clone() } else { Some(dice.text().into()) };
            let mut frame =
                NamedFrame::new(dice.text(), file, dice.flip().then(|| dice.below(2) as u32));
            frame.definition = home.map(|file| Definition::new(file, dice.below(2) as u32));
            frame
        });
        NamedAddress::new(self.word(), self.word(), frames)
    }

    fn read_values(&mut self, attr: &Attr) -> ReadValues {
        let has = |field| attr.read_format.contains(field);
        let mut read = ReadValues::default();
        read.time_enabled = self.word_if(has(ReadFormat::TOTAL_TIME_ENABLED));
        read.time_running = self.word_if(has(ReadFormat::TOTAL_TIME_RUNNING));
        for _ in 0..if has(ReadFormat::GROUP) { self.below(4) } else { 1 } {
            let mut counter = CounterValue::default();
            (counter.value, counter.id, counter.event) = (self.word(), Some(20), Some(0));
            counter.lost = self.word_if(has(ReadFormat::LOST));
            read.values.push(counter);
        }
        read
    }

    fn registers(&mut self, present: bool, mask: u64) -> Option<Registers> {
        let mut registers =
            Registers::new(mask, (0..mask.count_ones()).map(|_| self.word()).collect());
        registers.is_32_bit = self.flip();
        (present && self.flip()).then_some(registers)
    }

    fn branch(&mut self) -> Branch {
        let mut branch = Branch::new(self.word(), self.word());
        (branch.mispredicted, branch.predicted) = (self.flip(), self.flip());
        (branch.in_transaction, branch.abort) = (self.flip(), self.flip());
        (branch.cycles, branch.kind) = (self.word() as u16, self.below(16) as u8);
        (branch.speculation, branch.privilege) = (self.below(4) as u8, self.below(8) as u8);
        branch.extended_kind = self.below(16) as u8;
        branch
    }

    fn sample(&mut self, event: usize, attr: &Attr) -> Sample {
        let has = |field| attr.sample_type.contains(field);
        let mut sample = Sample::default();
        (sample.event, sample.exact_ip) = (event, self.flip());
        sample.mode = [CpuMode::User, CpuMode::Kernel, CpuMode::GuestUser][self.below(3) as usize];
        sample.ip = self.word_if(has(S::IP)).unwrap_or(0);
        (sample.pid, sample.tid) = if has(S::TID) { self.task() } else { (Pid::NONE, Tid::NONE) };
        sample.time = self.word_if(has(S::TIME));
        sample.cpu = has(S::CPU).then(|| self.small().into());
        sample.period = self.word_if(has(S::PERIOD)).unwrap_or(attr.sample_period);
        sample.callchain = self.list(if has(S::CALLCHAIN) { 20 } else { 1 }, Self::word);
        sample.user_regs = self.registers(has(S::REGS_USER), attr.sample_regs_user);
        sample.user_stack =
            self.list(if has(S::STACK_USER) { 30 } else { 1 }, |dice| dice.word() as u8);
        let details = self.details(attr);
        if details != SampleDetails::default()
            || has(S::BRANCH_STACK)
            || has(S::REGS_INTR)
            || has(S::AUX)
        {
            *sample.details_mut() = details;
        }
        sample
    }

    fn details(&mut self, attr: &Attr) -> SampleDetails {
        let has = |field| attr.sample_type.contains(field);
        let mut details = SampleDetails::default();
        for (field, place) in [
            (S::ADDR, &mut details.address),
            (S::STREAM_ID, &mut details.stream_id),
            (S::WEIGHT, &mut details.weight),
            (S::DATA_SRC, &mut details.data_source),
            (S::TRANSACTION, &mut details.transaction),
            (S::PHYS_ADDR, &mut details.physical_address),
            (S::CGROUP, &mut details.cgroup),
            (S::DATA_PAGE_SIZE, &mut details.data_page_size),
            (S::CODE_PAGE_SIZE, &mut details.code_page_size),
        ] {
            *place = self.word_if(has(field));
        }
        if has(S::WEIGHT_STRUCT) {
            details.weight = Some(self.small().into());
            (details.weight2, details.weight3) =
                (Some(self.word() as u16), Some(self.word() as u16));
        }
        if has(S::BRANCH_STACK) {
            details.branches = self.list(5, Self::branch);
            details.branch_hw_index =
                self.word_if(attr.branch_sample_type.contains(BranchSampleType::HW_INDEX));
        }
        details.read = has(S::READ).then(|| self.read_values(attr));
        details.raw = self.bytes(if has(S::RAW) { 12 } else { 0 });
        details.aux = self.bytes(if has(S::AUX) { 16 } else { 0 });
        details.interrupt_regs = self.registers(has(S::REGS_INTR), attr.sample_regs_intr);
        details
    }
}
