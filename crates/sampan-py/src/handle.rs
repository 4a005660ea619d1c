//! A resource of the library's that Python's threads share, and that a forked child must not touch.

use std::sync::{Arc, Mutex, OnceLock};

use pyo3::prelude::*;
use sampan::ErrorKind;

use crate::failure::{Failure, Outcome};
use crate::job::{Job, lock, patiently};
use crate::value::Value;

/// Its lock is only taken without the GIL, so the two cannot wait for each other.
pub struct Handle<T> {
    slot: Arc<Mutex<Option<T>>>,
    ending: OnceLock<Job<Value>>,
    /// What messages call it.
    noun: &'static str,
    owner: u32,
}

impl<T: Send + 'static> Handle<T> {
    pub fn new(noun: &'static str, resource: T) -> Self {
        let slot = Arc::new(Mutex::new(Some(resource)));
        Self { slot, ending: OnceLock::new(), noun, owner: std::process::id() }
    }

    pub fn check_owner(&self) -> Outcome<()> {
        if self.owner == std::process::id() {
            return Ok(());
        }
        let message = format!("the {} does not follow a fork; start anew in the child", self.noun);
        Err(Failure::new(ErrorKind::Unsupported, message))
    }

    /// Does brief `work`, unless the resource has been finished.
    pub fn if_open<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Outcome<R> + Send,
    ) -> PyResult<Option<R>> {
        self.check_owner()?;
        Ok(py.detach(|| lock(&self.slot).as_mut().map(work).transpose())?)
    }

    /// As [`if_open`](Self::if_open), for work that may take long.
    pub fn if_open_patiently<R: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Outcome<R> + Send + 'static,
    ) -> PyResult<Option<R>> {
        self.check_owner()?;
        let slot = self.slot.clone();
        patiently(py, move || lock(&slot).as_mut().map(work).transpose())
    }

    /// As [`if_open`](Self::if_open), but a finished resource is an error.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Outcome<R> + Send,
    ) -> PyResult<R> {
        Ok(self.if_open(py, work)?.ok_or_else(|| self.finished())?)
    }

    pub fn finished(&self) -> Failure {
        Failure::invalid(format!("the {} has ended; start a new one", self.noun))
    }

    /// Gives the resource up to `end`, once. Every call, also after Ctrl-C, waits for that one result.
    pub fn finish(&self, py: Python<'_>, end: fn(T) -> Outcome<Value>) -> PyResult<Value> {
        self.check_owner()?;
        let slot = self.slot.clone();
        let work = move || {
            let resource = lock(&slot).take();
            resource.map_or(Ok(Value::None), end)
        };
        self.ending.get_or_init(|| Job::start(Box::new(work))).wait(py, |outcome| outcome.clone())
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.owner != std::process::id() {
            std::mem::forget(self.slot.clone());
        }
    }
}
