//! Opens paths that another user may control, with no more than that user's rights. It also has the error
//! type that all crates share.
//!
//! We may be root while the target chooses a path, or owns a link or a folder on it. So a path is
//! walked one step at a time. Whoever chose it, and the owner of each link on the way, must be
//! allowed each step from there on; and nothing is opened until it is known what kind of file it is.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

mod descriptors;
mod error;
mod read;
mod rights;
mod walk;
mod write;

pub use descriptors::{DescriptorWatch, original_descriptor_limit, with_room_for_descriptors};
pub use error::{Error, ErrorKind, Result, describe};
pub use read::{Root, View, open_input, open_mapped, open_regular, read_start};
pub use rights::{User, in_user_namespace, is_foreign, merge_untrusted_uids, untrusted_uid_of};
pub use walk::path_of;
pub use write::{Destination, PendingFile, sync};
