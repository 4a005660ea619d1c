//! ruby

use crate::Language;

pub(crate) static LANGUAGE: Language =
    Language { name: "Ruby", recognise: |_| None, is_dispatch: |_| false, lock_wait: "" };
