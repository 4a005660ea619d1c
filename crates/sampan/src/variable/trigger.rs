//! Tells when a condition on another process's variables becomes true.

use std::{fmt, io};

use sampan_data::{Pid, Tid};
use sampan_event::{memory, procfs};

use super::Variable;
use super::condition::{Condition, Value};
use super::find::ResolvedVariable;
use crate::symbolize::LiveBinaries;
use crate::{Error, Result};

const TYPES: &str = "i8, u8, i16, u16, i32, u32, i64, u64, f32 or f64";

/// How a variable's bytes are read.
#[derive(Clone, Copy, Debug)]
enum Type {
    Integer { size: usize, signed: bool },
    F32,
    F64,
}

impl Type {
    fn parse(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().split_at_checked(1)? {
            ("f", "32") => Some(Self::F32),
            ("f", "64") => Some(Self::F64),
            (sign @ ("i" | "u"), bits @ ("8" | "16" | "32" | "64")) => {
                Some(Self::Integer { size: bits.parse::<usize>().ok()? / 8, signed: sign == "i" })
            }
            _ => None,
        }
    }

    fn of(found: &ResolvedVariable) -> Option<Self> {
        let size = found.variable.size().filter(|size| [1, 2, 4, 8].contains(size))?;
        Some(Self::Integer { size: size as usize, signed: found.is_signed()? })
    }

    fn size(self) -> usize {
        match self {
            Self::Integer { size, .. } => size,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    fn value(self, bits: u64) -> Value {
        let unused = 64 - 8 * self.size();
        match self {
            Self::Integer { signed: false, .. } => Value::Integer(bits.into()),
            Self::Integer { .. } => {
                Value::Integer(((bits << unused).cast_signed() >> unused).into())
            }
            Self::F32 => Value::Real(f32::from_bits(bits as u32).into()),
            Self::F64 => Value::Real(f64::from_bits(bits)),
        }
    }
}

/// Configures a [`Trigger`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TriggerBuilder {
    condition: String,
    value_type: Option<String>,
}

impl TriggerBuilder {
    /// Reads every variable as this type, such as `u32`, `i64` or `f64`, whatever the debug data says.
    pub fn value_type(mut self, name: impl Into<String>) -> Self {
        self.value_type = Some(name.into());
        self
    }

    /// Finds the variables in a process, and checks that they can be read.
    pub fn open(self, pid: impl Into<Pid>) -> Result<Trigger> {
        let condition = Condition::parse(&self.condition).ok_or_else(|| {
            let example = "'depth > 100' or 'state == 2 && errors >= limit'";
            Error::invalid(format!(
                "{:?} is not a condition; write one like {example}",
                self.condition
            ))
        })?;
        let chosen = self.value_type.map(|name| {
            Type::parse(&name)
                .ok_or_else(|| Error::invalid(format!("{name:?} is not a type; use {TYPES}")))
        });
        let (chosen, pid, mut binaries) =
            (chosen.transpose()?, pid.into(), LiveBinaries::default());
        let variables = condition.variables.iter().map(|name| {
            let found = ResolvedVariable::search(pid, name, &mut binaries)?;
            let kind = chosen.or_else(|| Type::of(&found)).ok_or_else(|| {
                Error::invalid(format!(
                    "no debug data says that {name} is an integer; give its type: {TYPES}"
                ))
            })?;
            Ok((found.variable, kind))
        });
        let variables = variables.collect::<Result<_>>()?;
        let reader = pid.main_thread();
        let mut trigger = Trigger { condition, variables, values: Vec::new(), held: false, reader };
        trigger.read()?;
        Ok(trigger)
    }
}

/// A condition on the variables of a process, which are read without stopping it.
///
/// It prints as the values that were read last.
///
/// ```
/// # use std::sync::atomic::{AtomicU32, Ordering};
/// static QUEUE_LENGTH: AtomicU32 = AtomicU32::new(0);
///
/// let pid = std::process::id();
/// let mut trigger = sampan::Trigger::builder("QUEUE_LENGTH > 100").value_type("u32").open(pid)?;
/// assert!(!trigger.poll()?);
/// QUEUE_LENGTH.store(101, Ordering::SeqCst);
/// assert!(trigger.poll()?);
/// println!("{trigger}\n{}", sampan::Snapshot::of(pid)?);
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Debug)]
pub struct Trigger {
    condition: Condition,
    variables: Vec<(Variable, Type)>,
    values: Vec<Value>,
    held: bool,
    /// The thread through which memory is read.
    reader: Tid,
}

impl Trigger {
    /// Starts to configure a trigger.
    ///
    /// The condition compares a [`Variable`] with a number or another variable, by `<`, `<=`, `==`,
    /// `!=`, `>=` or `>`. `&&` and `||` join comparisons.
    pub fn builder(condition: impl Into<String>) -> TriggerBuilder {
        TriggerBuilder { condition: condition.into(), value_type: None }
    }

    /// Reads the variables, and says whether the condition holds and did not at the poll before.
    ///
    /// Once the process has exited, the error is [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    pub fn poll(&mut self) -> Result<bool> {
        self.read()?;
        let held = std::mem::replace(&mut self.held, self.condition.holds(&self.values));
        Ok(self.held && !held)
    }

    fn read(&mut self) -> Result<()> {
        let values = self.variables.iter().map(|(variable, kind)| {
            let mut bytes = [0; 8];
            read_exactly(&mut self.reader, variable, &mut bytes[..kind.size()])
                .map_err(|error| explain(variable, error))?;
            Ok(kind.value(u64::from_le_bytes(bytes)))
        });
        self.values = values.collect::<Result<_>>()?;
        Ok(())
    }
}

/// A thread that has exited has no memory, so another takes its place as `reader`.
fn read_exactly(reader: &mut Tid, variable: &Variable, bytes: &mut [u8]) -> io::Result<()> {
    let mut others = None;
    loop {
        match memory::read(*reader, variable.address(), bytes) {
            Ok(read) if read == bytes.len() => return Ok(()),
            Ok(_) => return Err(io::Error::from_raw_os_error(libc::EFAULT)),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                let list = || procfs::threads(variable.pid()).unwrap_or_default().into_iter();
                *reader = others.get_or_insert_with(list).next().ok_or(error)?;
            }
            Err(error) => return Err(error),
        }
    }
}

fn explain(variable: &Variable, cause: io::Error) -> Error {
    let cure = match cause.raw_os_error() {
        Some(libc::ESRCH) => "it has exited",
        Some(libc::EFAULT) => "nothing is mapped there; check the address",
        _ => "run as root, or set kernel.yama.ptrace_scope to 0",
    };
    let action = format_args!("read {} in process {}", variable.name(), variable.pid());
    Error::io(action, cause).cure(cure)
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((variable, _), value)) in self.variables.iter().zip(&self.values).enumerate() {
            write!(f, "{}{} = {value}", if index == 0 { "" } else { ", " }, variable.name())?;
        }
        Ok(())
    }
}
