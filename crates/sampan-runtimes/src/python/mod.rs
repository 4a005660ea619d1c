//! python

use crate::Language;

pub(crate) static LANGUAGE: Language =
    Language { name: "Python", recognise: |_| None, is_dispatch: |_| false, lock_wait: "" };
