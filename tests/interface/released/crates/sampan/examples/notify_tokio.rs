//! Receives overflows on tokio, through the channel's descriptor.

use std::error::Error;
use std::hint::black_box;
use std::sync::mpsc::TryRecvError;

use sampan::{Notifier, Overflow, Overflows, Target};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Gives `None` once the notifier has stopped.
async fn next(overflows: &AsyncFd<Overflows>) -> std::io::Result<Option<Overflow>> {
    loop {
        let mut ready = overflows.readable().await?;
        match ready.get_inner().try_recv() {
            Ok(overflow) => return Ok(Some(overflow)),
            Err(TryRecvError::Empty) => ready.clear_ready(),
            Err(TryRecvError::Disconnected) => return Ok(None),
        }
    }
}

async fn watch() -> Result<(), Box<dyn Error>> {
    let faults = Notifier::builder().event("page-faults").period(10);
    let (notifier, overflows) = faults.target(Target::current_process()).channel()?;
    #[allow(unsafe_code)]
    // SAFETY: the channel owns its descriptor, and never changes it.
    let overflows = unsafe { AsyncFd::register_with_interest(overflows, Interest::READABLE) }
        .map_err(std::io::Error::from)?;
    let work = tokio::task::spawn_blocking(move || {
        black_box(vec![1u8; 64 << 20]);
        notifier.stop()
    });
    while let Some(overflow) = next(&overflows).await? {
        println!("thread {} faulted at {:#x}", overflow.tid(), overflow.ip());
    }
    println!("{} overflows", work.await??.delivered);
    Ok(())
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(watch())
}
