//! Hardware breakpoints: `mem:ADDRESS[/LENGTH][:rwx][:MODIFIERS]`.

use perf_event_open_sys::bindings::{
    HW_BREAKPOINT_R, HW_BREAKPOINT_RW, HW_BREAKPOINT_W, HW_BREAKPOINT_X,
};
use sampan_data::Attr;

use super::modifiers::Modifiers;
use super::resolve::Resolved;
use super::{Event, Source, invalid};
use crate::{Result, parse_number};

const DATA_LENGTH: u64 = 4;
/// `attr.bp_len` for `HW_BREAKPOINT_X` must be the size of a `long` on x86-64, and of an instruction on aarch64.
const CODE_LENGTH: u64 = if cfg!(target_arch = "aarch64") { 4 } else { 8 };

/// Parses the text after `mem:`.
pub(super) fn parse(text: &str) -> Result<Resolved> {
    let (range, rest) = text.split_once(':').unwrap_or((text, ""));
    let (address, length) =
        range.split_once('/').map_or((range, None), |(address, length)| (address, Some(length)));
    let address = parse_number(address.trim()).ok_or_else(|| {
        invalid(format!("{address:?} is not an address; write mem:0xADDRESS[/LENGTH][:rwx], or name a variable to `sampan watch`"))
    })?;
    let length = length.map(|text| {
        let length = parse_number(text.trim()).filter(|&length| length > 0);
        length.ok_or_else(|| invalid(format!("{text:?} is not a length; use 1, 2, 4 or 8")))
    });

    let (access, modifiers) =
        rest.split_at(rest.find(|letter| !"rwxRWX".contains(letter)).unwrap_or(rest.len()));
    let access = access.to_ascii_lowercase();
    let kind = match (access.contains('r'), access.contains('w'), access.contains('x')) {
        (true, true, false) | (false, false, false) => HW_BREAKPOINT_RW,
        (true, false, false) => HW_BREAKPOINT_R,
        (false, true, false) => HW_BREAKPOINT_W,
        (false, false, true) => HW_BREAKPOINT_X,
        _ => return Err(invalid("one breakpoint watches either data (r, w) or code (x); use two")),
    };

    let separator = if access.is_empty() { "" } else { ":" };
    let name = format!("mem:{}{separator}{access}", range.trim().to_ascii_lowercase());
    let mut event = Event::new(name, Source::Breakpoint, Attr::TYPE_BREAKPOINT, 0);
    event.attr.bp_type = kind;
    event.attr.config1 = address;
    event.attr.config2 =
        length.unwrap_or(Ok(if kind == HW_BREAKPOINT_X { CODE_LENGTH } else { DATA_LENGTH }))?;
    Ok((vec![event], Modifiers::parse(modifiers)?))
}
