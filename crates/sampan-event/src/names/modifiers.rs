//! The letters after an event or a group: `:u`, `:kpp`, `:D`.

use sampan_data::AttrFlags;

use super::{Event, Source, invalid};
use crate::Result;

const LEVELS: AttrFlags =
    AttrFlags::EXCLUDE_USER.union(AttrFlags::EXCLUDE_KERNEL).union(AttrFlags::EXCLUDE_HV);
const SIDES: AttrFlags = AttrFlags::EXCLUDE_HOST.union(AttrFlags::EXCLUDE_GUEST);
const MOST_PRECISE: usize = 3;

/// Modifiers in their usual letter case.
#[derive(Clone, Debug, Default)]
pub(super) struct Modifiers(String);

/// Whether `text` is made of modifiers, at least one.
pub(super) fn are_modifiers(text: &str) -> bool {
    !text.is_empty() && Modifiers::parse(text).is_ok()
}

impl Modifiers {
    /// Case tells `h` from `H` and a single `p` from `P`; otherwise it does not matter.
    pub fn parse(text: &str) -> Result<Self> {
        let levels_of_precision = text.matches(['p', 'P']).count();
        let letters = text.chars().filter(|&letter| letter != ':' && letter != ' ').map(|letter| match letter {
            'P' if levels_of_precision > 1 => Ok('p'),
            // In perf, `S` sets PERF_SAMPLE_READ on a group's leader. We accept and ignore it, since each member samples.
            'h' | 'H' | 'p' | 'P' | 'S' => Ok(letter),
            'u' | 'U' | 'k' | 'K' | 'e' | 'E' => Ok(letter.to_ascii_lowercase()),
            'd' | 'D' | 'g' | 'G' | 'i' | 'I' => Ok(letter.to_ascii_uppercase()),
            _ => Err(invalid(format!(
                "{letter:?} is not a modifier; there are u (user), k (kernel), h (hypervisor), p (precise), \
                 P (most precise), D (pinned), e (exclusive), I (not idle), G (guest) and H (host)"
            ))),
        });
        Ok(Self(letters.collect::<Result<_>>()?))
    }

    pub fn letters(&self) -> &str {
        &self.0
    }

    /// Applies an event's own modifiers and those of its group, which add to them.
    pub fn apply(&self, of_group: &Self, event: &mut Event) -> Result<()> {
        let letters = format!("{}{}", self.0, of_group.0);
        let named = |choices: &[(char, AttrFlags)]| -> AttrFlags {
            let typed = choices.iter().filter(|(letter, _)| letters.contains(*letter));
            typed.map(|&(_, flag)| flag).collect()
        };
        let flags = &mut event.attr.flags;

        let levels = named(&[
            ('u', AttrFlags::EXCLUDE_USER),
            ('k', AttrFlags::EXCLUDE_KERNEL),
            ('h', AttrFlags::EXCLUDE_HV),
        ]);
        if !levels.is_empty() {
            if !event.levels_chosen {
                flags.insert(LEVELS);
            }
            flags.remove(levels);
            event.levels_chosen = true;
        }

        let sides = named(&[('H', AttrFlags::EXCLUDE_HOST), ('G', AttrFlags::EXCLUDE_GUEST)]);
        if !sides.is_empty() {
            flags.insert(SIDES);
            flags.remove(sides);
        } else if event.source != Source::Other
            && (self.0.is_empty() || letters.contains(['u', 'p']))
        {
            // As in perf, virtual machines are left out of plain, user-space and precise events. Most PMUs outside
            // the cores refuse any exclusion.
            flags.set(AttrFlags::EXCLUDE_GUEST, !flags.contains(AttrFlags::EXCLUDE_HOST));
        }

        flags.insert(named(&[
            ('I', AttrFlags::EXCLUDE_IDLE),
            ('D', AttrFlags::PINNED),
            ('e', AttrFlags::EXCLUSIVE),
        ]));

        let precision = letters.matches('p').count() + usize::from(event.attr.precise_ip());
        if precision > MOST_PRECISE {
            return Err(invalid("the highest precision is ppp"));
        }
        event.attr.set_precise_ip(precision as u8);
        event.most_precise = letters.contains('P');
        Ok(())
    }
}
