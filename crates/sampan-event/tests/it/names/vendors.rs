//! Vendors' names, with libpfm made to encode for CPUs that the machine need not have.

use std::process::Command;

use sampan_data::{Attr, AttrFlags};
use sampan_event::names::{Family, vendor_pmus};
use sampan_testkit::{rerun, skip, succeed, tests, tool};

use super::trees::{catalog, server};
use super::{assert_refused, events, one};

fn on_cpu(model: &str, body: impl FnOnce()) {
    if !cfg!(all(feature = "libpfm", target_arch = "x86_64")) {
        skip("needs the feature libpfm, and libpfm's tables for x86");
    }
    if !succeed(Command::new(tool("/sbin/ldconfig")).arg("-p")).stdout.contains("libpfm.so.4") {
        tool("libpfm.so.4");
    }
    rerun(&["env", &format!("LIBPFM_FORCE_PMU={model}")], || {
        assert_eq!(vendor_pmus().unwrap(), [model]);
        body();
    });
}

/// The event select and unit mask.
fn code(attr: &Attr) -> (u32, u64) {
    (attr.kind, attr.config & 0xffff)
}

fn intel_names_encode_in_every_spelling() {
    on_cpu("skl", || {
        let catalog = catalog(&server());
        for text in [
            "INST_RETIRED:ANY_P",
            "inst_retired.any_p",
            "skl::INST_RETIRED:ANY_P",
            "cpu/inst_retired.any_p/",
        ] {
            let event = one(&catalog, text);
            assert_eq!(
                (code(&event.attr), event.levels_chosen),
                ((Attr::TYPE_RAW, 0xc0), false),
                "{text}"
            );
            assert_eq!(event.attr.flags, AttrFlags::EXCLUDE_GUEST, "{text}");
        }
        assert_eq!(code(&one(&catalog, "MEM_LOAD_RETIRED:L3_MISS").attr), (Attr::TYPE_RAW, 0x20d1));
    });
}

fn modifiers_of_both_kinds_apply() {
    on_cpu("skl", || {
        let catalog = catalog(&server());
        let user = one(&catalog, "cycles:upp").attr.flags;
        for text in
            ["INST_RETIRED:ANY_P:upp", "{INST_RETIRED:ANY_P}:upp", "INST_RETIRED:ANY_P:u=1:pp"]
        {
            assert_eq!(one(&catalog, text).attr.flags, user, "{text}");
        }
        // The counter mask is in bits 24 to 31, and its inversion in bit 23.
        assert_eq!(one(&catalog, "UOPS_ISSUED:ANY:c=2:i").attr.config >> 23, 0b101);
        assert_eq!(one(&catalog, "INST_RETIRED:ANY_P/period=1000/").attr.sample_period, 1000);
    });
}

fn amd_names_encode() {
    on_cpu("amd64_fam19h_zen3", || {
        assert_eq!(
            code(&one(&catalog(&server()), "RETIRED_BRANCH_INSTRUCTIONS").attr),
            (Attr::TYPE_RAW, 0xc2)
        );
    });
}

fn misspelt_vendor_names_get_the_nearest() {
    on_cpu("skl", || {
        let catalog = catalog(&server());
        assert_refused(&catalog, "INST_RETIRD:ANY_P", "did you mean \"INST_RETIRED:ANY_P\"");
        assert_refused(&catalog, "INST_RETIRED:ANYP", "\"INST_RETIRED:ANY_P\"");
        assert_refused(&catalog, "NO_SUCH_THING", "no such name for skl");
    });
}

fn listed_vendor_names_have_descriptions_and_parse() {
    on_cpu("skl", || {
        let catalog = catalog(&server());
        let entries = catalog.entries(|family| family == Family::Vendor);
        let loads: Vec<_> =
            entries.iter().filter(|entry| entry.name.starts_with("MEM_LOAD_RETIRED:")).collect();
        assert!(entries.len() > 300 && loads.len() >= 6);
        for entry in loads {
            assert!(entry.description.to_lowercase().contains("load"), "{entry:?}");
            assert_eq!(
                events(&catalog, &entry.name)[0].attr,
                events(&catalog, &entry.aliases[0])[0].attr
            );
        }
    });
}

tests![
    intel_names_encode_in_every_spelling,
    modifiers_of_both_kinds_apply,
    amd_names_encode,
    misspelt_vendor_names_get_the_nearest,
    listed_vendor_names_have_descriptions_and_parse,
];
