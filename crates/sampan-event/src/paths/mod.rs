//! Opens paths in which another user may have a say, with no more than that user's rights.
//!
//! We may be root while the target chooses a path, or owns a link or a folder on it. So a path is
//! walked one step at a time. Whoever chose it, and the owner of each link on the way, must be
//! allowed each step from there on; and nothing is opened until it is known what kind of file it is.

mod read;
mod rights;
mod walk;
mod write;

pub use read::{Root, View, open_input, open_mapped, open_regular, read_start};
pub use rights::{User, author_of, is_foreign, joint_author};
pub use walk::path_of;
pub use write::{Destination, Draft, sync};
