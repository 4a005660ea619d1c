//! Records who touches a variable, with a hardware watchpoint.

use super::Variable;
use crate::{Error, Recorder, RecorderBuilder, Result, Target};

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
    /// ```
    /// # use std::sync::atomic::{AtomicU64, Ordering};
    /// use sampan::{Access, Variable};
    ///
    /// static REQUESTS: AtomicU64 = AtomicU64::new(0);
    ///
    /// let variable = Variable::find(std::process::id(), "REQUESTS")?;
    /// let recorder = variable.watch(Access::Write)?.start()?;
    /// for _ in 0..3 {
    ///     REQUESTS.fetch_add(1, Ordering::SeqCst);
    /// }
    /// assert_eq!(recorder.stop()?.total().samples(), 3);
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
            return Err(Error::invalid(message));
        }
        let (letters, verb) = match access {
            Access::Write => ("w", "writes"),
            Access::ReadOrWrite => ("rw", "accesses"),
        };
        Ok(Recorder::builder()
            .target(Target::process(self.pid()))
            // The event takes the variable's name, so that recordings compare and merge whatever its address was.
            .events(format!(
                "mem:{address:#x}/{size}:{letters}/name='{verb} to {}'/",
                name.replace('\'', "")
            ))
            .watching()
            .title(format!("{verb} to {name}")))
    }
}
