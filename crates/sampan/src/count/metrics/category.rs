//! The categories of the top-down method: where each is in the tree, and what it means.

/// What became of an issue slot. They are in the order of the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Category {
    Retiring,
    LightOperations,
    HeavyOperations,
    BadSpeculation,
    BranchMispredicts,
    MachineClears,
    FrontendBound,
    FetchLatency,
    FetchBandwidth,
    BackendBound,
    MemoryBound,
    ResourceBound,
    CoreBound,
    SmtContention,
}

use Category::*;

impl Category {
    /// The category that a metric measures, by the vendors' names for it.
    pub fn of_metric(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace("_by_", "_").replace("_from_", "_");
        Some(match name.strip_prefix("tma_").unwrap_or(&name) {
            "retiring" => Retiring,
            "light_operations" | "retiring_fastpath" => LightOperations,
            "heavy_operations" | "retiring_microcode" => HeavyOperations,
            "bad_speculation" => BadSpeculation,
            "branch_mispredicts" | "bad_speculation_mispredicts" => BranchMispredicts,
            "machine_clears" | "bad_speculation_pipeline_restarts" => MachineClears,
            "frontend_bound" | "frontend_stalled_cycles" => FrontendBound,
            "fetch_latency"
            | "ifetch_latency"
            | "fetch_latency_bound"
            | "frontend_bound_latency" => FetchLatency,
            "fetch_bandwidth"
            | "ifetch_bandwidth"
            | "fetch_bandwidth_bound"
            | "frontend_bound_bandwidth" => FetchBandwidth,
            "backend_bound" | "backend_stalled_cycles" => BackendBound,
            "memory_bound" | "backend_bound_memory" => MemoryBound,
            "resource_bound" => ResourceBound,
            "core_bound" | "backend_bound_cpu" => CoreBound,
            "smt_contention" => SmtContention,
            _ => return None,
        })
    }

    /// Whether a metric stands in for its category with stalled cycles, on a core that has no events for slots.
    pub fn is_of_cycles(name: &str) -> bool {
        name.ends_with("_stalled_cycles")
    }

    pub fn parent(self) -> Option<Self> {
        match self {
            Retiring | BadSpeculation | FrontendBound | BackendBound | SmtContention => None,
            LightOperations | HeavyOperations => Some(Retiring),
            BranchMispredicts | MachineClears => Some(BadSpeculation),
            FetchLatency | FetchBandwidth => Some(FrontendBound),
            MemoryBound | ResourceBound | CoreBound => Some(BackendBound),
        }
    }

    /// The percentage from which it is worth a look, for those that compete to be the bottleneck.
    pub fn threshold(self) -> Option<f64> {
        match self {
            HeavyOperations => Some(10.0),
            BadSpeculation | FrontendBound => Some(15.0),
            BackendBound | SmtContention => Some(20.0),
            _ => None,
        }
    }

    /// The generic event that finds its code, where the table has no better one.
    pub fn generic_event(self) -> &'static str {
        match self {
            BadSpeculation | BranchMispredicts => "branch-misses",
            _ => "cycles",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Retiring => "Slots that did useful work",
            LightOperations => "Slots that retired simple instructions",
            HeavyOperations => {
                "Slots that retired instructions of several operations, or microcode"
            }
            BadSpeculation => "Slots lost to work that was thrown away",
            BranchMispredicts => "Slots lost to mispredicted branches",
            MachineClears => "Slots lost to flushes for other causes than branches",
            FrontendBound => "Stalls for want of decoded instructions",
            FetchLatency => "Stalls in which the front end gave nothing",
            FetchBandwidth => "Stalls in which the front end gave too little",
            BackendBound => "Stalls for want of data or execution units",
            MemoryBound => "Stalls for loads and stores",
            ResourceBound => "Stalls on full queues and buffers, as behind slow loads",
            CoreBound => "Stalls for execution units and for earlier results",
            SmtContention => "Slots that the core's other thread took",
        }
    }

    /// What it means if this is the bottleneck.
    pub fn meaning(self) -> &'static str {
        match self {
            Retiring | LightOperations => {
                "No stall stands out, so the code gets faster only by running fewer instructions, \
                 as with a better algorithm or vectors."
            }
            HeavyOperations => {
                "The CPU is busy with instructions that take many operations, such as string \
                 moves, gathers and arithmetic on denormal numbers."
            }
            BadSpeculation => {
                "The CPU throws much of its work away, mostly after branches that it guessed wrong."
            }
            BranchMispredicts => {
                "The CPU throws work away after branches that it guessed wrong, so make them \
                 predictable or remove them."
            }
            MachineClears => {
                "The CPU keeps flushing its pipeline, as it does when threads write to the same \
                 cache line or code changes itself."
            }
            FrontendBound => {
                "The CPU waits for instructions, so the hot code is too large or too scattered."
            }
            FetchLatency => {
                "The CPU waits for instructions after misses of the instruction cache or TLB, or \
                 after jumps, so keep the hot code small and together."
            }
            FetchBandwidth => {
                "The CPU cannot decode instructions as fast as it could run them, as in large \
                 loops and code with many taken branches."
            }
            BackendBound => "The CPU waits for data from memory, or for slow arithmetic.",
            MemoryBound => {
                "The CPU waits for data from the caches or memory, so touch less data, or touch \
                 it in order."
            }
            ResourceBound => {
                "The CPU's queues are full of unfinished work, most often behind loads that wait \
                 for memory."
            }
            CoreBound => {
                "The CPU waits for its execution units, as in divisions and long chains of \
                 results that depend on each other."
            }
            SmtContention => {
                "The core's other hardware thread takes the slots, so give this program cores of \
                 its own."
            }
        }
    }
}
