//! The types of variables, as far as reading one as a number needs them.

use gimli::{AttributeValue, Operation, UnitRef};

use super::Slice;
use super::units::{Die, DieRef, DwarfFile, MOST_HOPS, Units};

pub(super) enum Variable {
    Defined(DieRef),
    /// Only declared: the linker copies a library's variable into a program that uses it.
    Declared(DieRef),
}

/// The variable that `unit` places at `address`, or else its declaration of `name`.
pub(super) fn find_variable(
    unit: UnitRef<Slice>,
    origin: DwarfFile,
    address: u64,
    name: &[u8],
) -> Option<Variable> {
    let mut declared = None;
    let mut entries = unit.entries();
    while let Ok(Some(entry)) = entries.next_dfs() {
        if entry.tag() != gimli::DW_TAG_variable {
            continue;
        }
        let here = DieRef::new(origin, &unit, entry.offset());
        let location = entry.attr_value(gimli::DW_AT_location);
        if location.and_then(|at| fixed_address(unit, at)) == Some(address) {
            return Some(Variable::Defined(here));
        }
        let own_name =
            entry.attr_value(gimli::DW_AT_linkage_name).or(entry.attr_value(gimli::DW_AT_name));
        if entry.has_attr(gimli::DW_AT_declaration)
            && own_name
                .is_some_and(|own| unit.attr_string(own).is_ok_and(|own| own.slice() == name))
        {
            declared = Some(Variable::Declared(here));
        }
    }
    declared
}

fn fixed_address<'a>(unit: UnitRef<Slice<'a>>, location: AttributeValue<Slice<'a>>) -> Option<u64> {
    let mut steps = location.exprloc_value()?.operations(unit.encoding());
    let address = match steps.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    match steps.next().ok()? {
        None => Some(address),
        // Compilers merge neighbouring variables, to reach them all from one register.
        Some(Operation::PlusConstant { value }) => address.checked_add(value),
        Some(_) => None,
    }
}

/// Whether a variable is a signed integer or an unsigned one. `None` if it is neither.
pub(super) fn is_signed(units: &Units, variable: DieRef) -> Option<bool> {
    let mut entry = units.entry(variable, None)?;
    for _ in 0..MOST_HOPS {
        if let Some(AttributeValue::Encoding(encoding)) =
            entry.data.attr_value(gimli::DW_AT_encoding)
        {
            return match encoding {
                gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => Some(true),
                gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char => Some(false),
                gimli::DW_ATE_boolean | gimli::DW_ATE_UTF => Some(false),
                _ => None,
            };
        }
        let next = match entry.data.tag() {
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => return Some(false),
            gimli::DW_TAG_array_type => return None,
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => wrapped_type(&entry),
            _ => entry.follow(&[
                gimli::DW_AT_type,
                gimli::DW_AT_specification,
                gimli::DW_AT_abstract_origin,
            ]),
        };
        entry = units.entry(next?, Some(entry))?;
    }
    None
}

/// The type of a structure's only field. The atomics of C++ and Rust wrap their integer so.
fn wrapped_type(structure: &Die) -> Option<DieRef> {
    let mut tree = structure.unit.entries_tree(Some(structure.data.offset())).ok()?;
    let mut children = tree.root().ok()?.children();
    let mut only = None;
    while let Some(child) = children.next().ok()? {
        let field = child.entry();
        if matches!(field.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
            && !field.has_attr(gimli::DW_AT_declaration)
            && only.replace(field.attr_value(gimli::DW_AT_type)?).is_some()
        {
            return None;
        }
    }
    structure.refers_to(only?)
}
