//! Records who touches a variable, with a hardware watchpoint.

use super::Variable;
use crate::{Error, ErrorKind, Recorder, RecorderBuilder, Result, Target};

/// What is watched of a variable whose size is unknown, if its address allows.
const ASSUMED_SIZE: u64 = 4;

/// What counts as touching a variable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Writing it, even with the value that it has.
    #[default]
    Write,
    /// Reading or writing it.
    ReadOrWrite,
}

impl Variable {
    /// A recorder that takes a sample each time that any thread of the process touches the variable.
    ///
    /// ```no_run
    /// # let pid = 1234;
    /// use sampan::{Access, Variable};
    /// let recorder = Variable::find(pid, "counter")?.watch(Access::Write)?.start()?;
    /// std::thread::sleep(std::time::Duration::from_secs(1));
    /// for writer in recorder.stop()?.functions() {
    ///     println!("{:6} {}", writer.self_cost().samples(), writer.function().name());
    /// }
    /// # Ok::<(), sampan::Error>(())
    /// ```
    pub fn watch(&self, access: Access) -> Result<RecorderBuilder> {
        let (name, address) = (self.name(), self.address());
        let alignment = 1 << address.trailing_zeros().min(3);
        let size = self.size().unwrap_or(ASSUMED_SIZE.min(alignment));
        if !size.is_power_of_two() || size > alignment {
            let message = format!(
                "cannot watch the {size} bytes of {name} at {address:#x}: a watchpoint covers 1, 2, 4 or 8 bytes, at a multiple of their number; choose a part with NAME+OFFSET and a size"
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let (letters, verb) = match access {
            Access::Write => ("w", "writes"),
            Access::ReadOrWrite => ("rw", "accesses"),
        };
        Ok(Recorder::builder()
            .target(Target::process(self.pid()))
            // By its name, recordings of one variable compare and merge wherever it lay.
            .events(format!(
                "mem:{address:#x}/{size}:{letters}/name='{verb} to {}'/",
                name.replace('\'', "")
            ))
            .watching()
            .title(format!("{verb} to {name}")))
    }
}
