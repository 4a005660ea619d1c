//! What this user may do on this machine, and how to get the rest.

use std::fmt;

use sampan_event::names::Catalog;

use super::access::UserAccess;
use super::{hardware, resources, sources};

/// The result of trying each thing that sampan needs. It starts events only on the calling thread, and changes
/// no setting.
///
/// ```
/// for finding in sampan::Diagnosis::of_this_machine().findings() {
///     if let Some(cure) = finding.cure() {
///         println!("{}: {}; {cure}", finding.topic(), finding.detail());
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Diagnosis {
    findings: Vec<Finding>,
    can_measure: bool,
}

/// How much of something is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingStatus {
    /// All of it.
    Ok,
    /// A part of it.
    Limited,
    /// None of it.
    Missing,
}

/// One line of a [`Diagnosis`].
#[derive(Clone, Debug)]
pub struct Finding {
    topic: &'static str,
    verdict: FindingStatus,
    detail: String,
    cure: Option<String>,
}

impl Diagnosis {
    /// Examines this machine, as the calling user.
    pub fn of_this_machine() -> Self {
        let (access, catalog) = (UserAccess::examine(), Catalog::system());
        let mut findings = access.findings();
        findings.extend(hardware::findings(&access, &catalog));
        findings.extend(sources::findings(&access, &catalog));
        findings.extend(resources::findings(&access));
        Self { findings, can_measure: access.any_event() }
    }

    /// Everything that was examined.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Whether this user can count and sample at least their own processes.
    pub fn can_measure(&self) -> bool {
        self.can_measure
    }
}

impl Finding {
    pub(super) fn ok(topic: &'static str, detail: impl Into<String>) -> Self {
        Self { topic, verdict: FindingStatus::Ok, detail: detail.into(), cure: None }
    }

    pub(super) fn limited(
        topic: &'static str,
        detail: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        Self {
            topic,
            verdict: FindingStatus::Limited,
            detail: detail.into(),
            cure: Some(cure.into()),
        }
    }

    pub(super) fn missing(
        topic: &'static str,
        detail: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        Self { verdict: FindingStatus::Missing, ..Self::limited(topic, detail, cure) }
    }

    /// What was examined, as a name that does not change: `hardware-counters`, `tracepoints`.
    pub fn topic(&self) -> &str {
        self.topic
    }

    /// How much of it is there.
    pub fn verdict(&self) -> FindingStatus {
        self.verdict
    }

    /// What was found, or why something is lacking.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// How to get the rest. Every verdict but [`FindingStatus::Ok`] has one.
    pub fn cure(&self) -> Option<&str> {
        self.cure.as_deref()
    }
}

/// `ok`, `limited` or `missing`.
impl fmt::Display for FindingStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Limited => "limited",
            Self::Missing => "missing",
        })
    }
}
