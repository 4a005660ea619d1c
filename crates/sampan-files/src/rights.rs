//! What another user may do with a file, and which users could have written one.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use super::walk::PathFd;

pub(super) const READ: u32 = 0o4;
pub(super) const WRITE: u32 = 0o2;
pub(super) const SEARCH: u32 = 0o1;
const STICKY: u32 = 0o1000;

/// Stands for several users. Nobody has this id, so it may do only what everyone may.
const ANYBODY: u32 = u32::MAX;
/// In a user namespace, the owner of every file whose real owner is outside.
const UNMAPPED: u32 = 65_534;

/// The user on whose behalf a file is opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The id that file access goes by.
    pub uid: u32,
    /// Empty if they are not known.
    pub groups: Vec<u32>,
}

impl User {
    /// The user that we run as.
    pub fn ourselves() -> Self {
        Self::with_id(rustix::process::geteuid().as_raw())
    }

    /// The user whose rights apply to the paths that `untrusted_uid` wrote down.
    pub fn for_untrusted_uid(untrusted_uid: Option<u32>) -> Self {
        untrusted_uid.filter(|&uid| is_foreign(uid)).map_or_else(Self::ourselves, Self::with_id)
    }

    pub(super) fn with_id(uid: u32) -> Self {
        User { uid, groups: Vec::new() }
    }

    /// Whether the kernel's own check of our rights is all that is needed.
    pub(super) fn has_our_rights(&self) -> bool {
        self.uid == 0 || self.uid == rustix::process::geteuid().as_raw()
    }

    pub(super) fn may(&self, access: u32, file: &PathFd) -> bool {
        let mode = file.metadata.mode();
        if file.metadata.uid() == self.uid {
            return mode >> 6 & access == access;
        }
        let plain = || vec![(tag::OWN_GROUP, mode >> 3, 0)];
        self.is_granted(access, &access_list(file).unwrap_or_else(plain), &file.metadata)
    }

    /// Follows acl(5) for a user who is not the owner. One whose groups are not known must be allowed
    /// both in and out of each.
    fn is_granted(&self, access: u32, entries: &[AclEntry], file: &Metadata) -> bool {
        // With an ACL, the group's bits in the mode are the mask.
        let allows = |&(_, bits, _): &AclEntry| bits & file.mode() >> 3 & access == access;
        let mut users = entries.iter().filter(|entry| entry.0 == tag::USER);
        if let Some(entry) = users.clone().find(|entry| entry.2 == self.uid) {
            return allows(entry);
        }
        let others_may = file.mode() & access == access;
        let mut groups = entries.iter().filter(|it| matches!(it.0, tag::OWN_GROUP | tag::GROUP));
        if self.groups.is_empty() {
            return others_may && groups.all(allows) && (self.uid != ANYBODY || users.all(allows));
        }
        let id = |entry: &AclEntry| if entry.0 == tag::GROUP { entry.2 } else { file.gid() };
        let mut joined = groups.filter(|entry| self.groups.contains(&id(entry))).peekable();
        if joined.peek().is_some() { joined.any(allows) } else { others_may }
    }

    /// Whether the user could put a new file in `folder`, in the place of `old`.
    pub(super) fn may_replace(&self, folder: &PathFd, old: Option<&PathFd>) -> bool {
        let is_protected = |old: &PathFd| {
            folder.metadata.mode() & STICKY != 0
                && ![folder, old].iter().any(|file| file.metadata.uid() == self.uid)
        };
        self.may(WRITE | SEARCH, folder) && !old.is_some_and(is_protected)
    }
}

/// The `e_tag`, `e_perm` and `e_id` of a `posix_acl_xattr_entry`.
type AclEntry = (u16, u32, u32);

mod tag {
    pub const USER: u16 = 2;
    pub const OWN_GROUP: u16 = 4;
    pub const GROUP: u16 = 8;
}

fn access_list(file: &PathFd) -> Option<Vec<AclEntry>> {
    // This is XATTR_SIZE_MAX.
    let mut bytes = vec![0_u8; 64 << 10];
    let len = rustix::fs::getxattr(file.link(), "system.posix_acl_access", &mut bytes[..]).ok()?;
    let entry = |&[t0, t1, bits, _, a, b, c, d]: &[u8; 8]| {
        (u16::from_le_bytes([t0, t1]), bits.into(), u32::from_le_bytes([a, b, c, d]))
    };
    // A version comes first.
    Some(bytes.get(4..len)?.as_chunks().0.iter().map(entry).collect())
}

/// Whether we are root and `uid` is a user who is not.
pub fn is_foreign(uid: u32) -> bool {
    rustix::process::geteuid().is_root() && uid != 0 && !(uid == UNMAPPED && in_user_namespace())
}

/// If we are root, the other user who could have written this file, or the names in this folder.
pub fn untrusted_uid_of(file: &Metadata) -> Option<u32> {
    let is_shared = file.mode() & WRITE != 0 || file.mode() >> 3 & WRITE != 0 && file.gid() != 0;
    // An owner who shares a file with others vouches for them.
    [Some(file.uid()), is_shared.then_some(ANYBODY)]
        .into_iter()
        .flatten()
        .find(|&uid| is_foreign(uid))
}

/// The author of something that has parts by both. Several users are `u32::MAX`.
pub fn merge_untrusted_uids(one: Option<u32>, other: Option<u32>) -> Option<u32> {
    one.into_iter().chain(other).reduce(|one, other| if one == other { one } else { ANYBODY })
}

/// The owner of a link or a FIFO, unless we trust them. An ordinary user distrusts others only in a
/// folder such as `/tmp`, as with the kernel's `fs.protected_symlinks`.
pub(super) fn untrusted_owner_of(file: &Metadata, folder: &Metadata) -> Option<User> {
    let owner = User::with_id(file.uid());
    let is_public = folder.mode() & (STICKY | WRITE) == STICKY | WRITE;
    let is_stranger = is_public && !owner.has_our_rights() && owner.uid != folder.uid();
    (is_foreign(owner.uid) || is_stranger).then_some(owner)
}

/// Whether this process is in a user namespace, where its capabilities do not count for performance events.
pub fn in_user_namespace() -> bool {
    std::fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}
