//! Ranks functions, modules, source lines and threads by cost.

use std::cmp::Reverse;
use std::fmt;
use std::hash::Hash;
use std::str::FromStr;

use sampan_data::Pid;

use crate::format::humanize;
use crate::model::catalog::FrameRow;
use crate::model::interner::Interner;
use crate::model::samples::SampleSum;
use crate::{Cost, Error, Function, Profile, Stack, stable_sort};

const NO_ID: u32 = Pid::NONE.get();

/// What a function cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionCost<'a> {
    pub(crate) function: Function<'a>,
    pub(crate) self_cost: Cost,
    pub(crate) total_cost: Cost,
}

impl<'a> FunctionCost<'a> {
    /// The function.
    pub fn function(&self) -> Function<'a> {
        self.function
    }

    /// The samples taken in the function itself.
    pub fn self_cost(&self) -> Cost {
        self.self_cost
    }

    /// The samples taken in the function and in all that it called. A recursive function counts once.
    pub fn total_cost(&self) -> Cost {
        self.total_cost
    }
}

/// What [`Profile::groups`] sums by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupBy {
    /// The function. The detail is its module.
    #[default]
    Function,
    /// The binary.
    Module,
    /// The source file.
    File,
    /// The source line, as `file:line`. The detail is its function.
    Line,
    /// The thread. The detail is its id.
    Thread,
    /// The process. The detail is its id.
    Process,
    /// The region's label.
    Label,
    /// Running, waiting for a CPU or sleeping.
    State,
    /// The kind of core, on a hybrid CPU.
    CoreType,
}

impl GroupBy {
    /// Every choice.
    #[doc(hidden)]
    pub const ALL: &[GroupBy] = &[
        Self::Function,
        Self::Module,
        Self::File,
        Self::Line,
        Self::Thread,
        Self::Process,
        Self::Label,
        Self::State,
        Self::CoreType,
    ];

    /// Its name in lower case, which `parse` reads.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Module => "module",
            Self::File => "file",
            Self::Line => "line",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Label => "label",
            Self::State => "state",
            Self::CoreType => "core-type",
        }
    }

    /// What a group's detail is, if it has one.
    pub(crate) fn detail_name(self) -> Option<&'static str> {
        match self {
            Self::Function => Some("module"),
            Self::Line => Some("function"),
            Self::Thread => Some("tid"),
            Self::Process => Some("pid"),
            Self::Module | Self::File | Self::Label | Self::State | Self::CoreType => None,
        }
    }
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Also reads perf's names: `symbol`, `dso`, `srcfile`, `srcline`, `tid`, `comm`, `pid` and `cputype`.
impl FromStr for GroupBy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "sym" | "symbol" => Ok(Self::Function),
            "dso" => Ok(Self::Module),
            "srcfile" => Ok(Self::File),
            "srcline" => Ok(Self::Line),
            "tid" | "comm" => Ok(Self::Thread),
            "cputype" | "core_type" => Ok(Self::CoreType),
            "pid" => Ok(Self::Process),
            _ => crate::error::choose("sort key", name, Self::ALL, Self::name),
        }
    }
}

/// What one module, source line, thread or the like cost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    name: String,
    detail: String,
    self_cost: Cost,
    total_cost: Cost,
}

impl Group {
    pub(crate) fn add(&mut self, other: &Group) {
        self.self_cost += other.self_cost;
        self.total_cost += other.total_cost;
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What tells it from others of that name; see [`GroupBy`]. May be empty.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// The samples taken in it.
    pub fn self_cost(&self) -> Cost {
        self.self_cost
    }

    /// The samples that have it anywhere on their stack, each counted once.
    pub fn total_cost(&self) -> Cost {
        self.total_cost
    }
}

/// Self and total cost, where a stack adds to the total only once.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) self_cost: Cost,
    pub(crate) total_cost: Cost,
    /// The serial number, from 1, of the last entry that was counted.
    last: u32,
}

impl Tally {
    #[inline]
    pub(crate) fn count(&mut self, serial: u32, entry: &SampleSum, is_innermost: bool) {
        if is_innermost {
            self.self_cost += entry.cost;
        }
        if self.last != serial {
            self.last = serial;
            self.total_cost += entry.cost;
        }
    }
}

impl Profile {
    /// Every function on some stack, highest self cost first.
    pub fn functions(&self) -> Vec<FunctionCost<'_>> {
        let keys = self.map_frames(|frame| frame.function);
        let mut rows: Vec<_> = (self.tally_frames(&keys, self.catalog.functions.items().len()))
            .map(|(function, tally)| self.function_cost(function, tally))
            .collect();
        rows.sort_unstable_by_key(|row| {
            let rank = Reverse((row.self_cost.rank(), row.total_cost.rank()));
            (rank, row.function.name(), row.function.module())
        });
        rows
    }

    /// The cost of each function, module, source line, thread or the like, highest self cost first.
    pub fn groups(&self, by: GroupBy) -> Vec<Group> {
        let catalog = &*self.catalog;
        let file = |file: Option<u32>| file.map_or("[no source]", |file| &*catalog.files[file]);
        let plain = |name: &str| (name.to_owned(), String::new());
        let mut groups = match by {
            GroupBy::Function => self.group_frames(
                |frame| frame.function,
                |&id| {
                    let function = &catalog.functions[id];
                    (function.name.to_string(), function.module.to_string())
                },
            ),
            GroupBy::Module => {
                self.group_frames(|frame| &*catalog.modules[frame.module].name, |name| plain(name))
            }
            GroupBy::File => self.group_frames(|frame| frame.file, |&id| plain(file(id))),
            GroupBy::Line => self.group_frames(
                |frame| (frame.file, frame.line, frame.function),
                |&(id, line, function)| {
                    let source = if line == 0 {
                        file(id).to_owned()
                    } else {
                        format!("{}:{line}", file(id))
                    };
                    (source, catalog.functions[function].name.to_string())
                },
            ),
            GroupBy::Thread => self.group_stacks(|it| (it.thread().name(), it.thread().tid.get())),
            GroupBy::Process => {
                self.group_stacks(|it| (it.thread().process(), it.thread().pid.get()))
            }
            GroupBy::Label => self.group_stacks(|it| (it.label().unwrap_or("[no label]"), NO_ID)),
            GroupBy::State => self.group_stacks(|it| (humanize::state(it.state()), NO_ID)),
            GroupBy::CoreType => {
                self.group_stacks(|it| (it.core_type().unwrap_or("[no core type]"), NO_ID))
            }
        };
        let rank = |group: &Group| Reverse((group.self_cost.rank(), group.total_cost.rank()));
        stable_sort::by(&mut groups, |a, b| {
            (rank(a), &a.name, &a.detail).cmp(&(rank(b), &b.name, &b.detail))
        });
        groups
    }

    pub(crate) fn function_cost(&self, function: u32, tally: Tally) -> FunctionCost<'_> {
        let function = Function::new(&self.catalog, function);
        FunctionCost { function, self_cost: tally.self_cost, total_cost: tally.total_cost }
    }

    /// Sums by the key that `keys` gives each frame. Keys on no stack are left out.
    fn tally_frames(
        &self,
        keys: &[u32],
        count: usize,
    ) -> impl Iterator<Item = (u32, Tally)> + use<> {
        let mut tallies = vec![Tally::default(); count];
        for (entry, serial) in self.selected_entries().zip(1..) {
            for (depth, frame) in self.stacks.walk(entry.context.stack).enumerate() {
                tallies[keys[frame as usize] as usize].count(serial, entry, depth == 0);
            }
        }
        (0..).zip(tallies).filter(|(_, tally)| tally.last != 0)
    }

    fn group_frames<K: Clone + Eq + Hash>(
        &self,
        key: impl Fn(&FrameRow) -> K,
        describe: impl Fn(&K) -> (String, String),
    ) -> Vec<Group> {
        let mut distinct = Interner::default();
        let keys = self.map_frames(|frame| distinct.intern(key(frame)));
        let groups = self.tally_frames(&keys, distinct.items().len()).map(|(id, tally)| {
            let (name, detail) = describe(&distinct[id]);
            Group { name, detail, self_cost: tally.self_cost, total_cost: tally.total_cost }
        });
        groups.collect()
    }

    /// Sums by the name and the id that `key` gives each stack.
    fn group_stacks(&self, key: fn(Stack<'_>) -> (&str, u32)) -> Vec<Group> {
        let mut costs = rustc_hash::FxHashMap::<_, Cost>::default();
        for (stack, cost) in self.stacks() {
            *costs.entry(key(stack)).or_default() += cost;
        }
        let groups = costs.into_iter().map(|((name, id), cost)| {
            let detail = if id == NO_ID { String::new() } else { id.to_string() };
            Group { name: name.into(), detail, self_cost: cost, total_cost: cost }
        });
        groups.collect()
    }
}
