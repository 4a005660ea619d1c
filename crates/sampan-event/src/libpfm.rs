//! Vendors' event names, from the system's libpfm4 if it is installed.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use sampan_data::{Attr, ByteOrder};

/// `PFM_OS_PERF_EVENT_EXT`: encode for `perf_event_open`, and accept `period=`, `precise=` and the like.
const FOR_PERF_EVENT: c_int = 2;
/// `PFM_PLM0 | PFM_PLM3 | PFM_PLMH`: kernel, user and hypervisor.
const ALL_LEVELS: c_int = 0x19;
/// `PFM_PMU_TYPE_OS_GENERIC`: libpfm's own names for the kernel's generic events.
const GENERIC_PMU: c_int = 3;
/// `PFM_ATTR_UMASK`.
const UNIT_MASK: c_int = 1;
/// `PFM_ERR_NOTFOUND`.
const NOT_FOUND: c_int = -4;
/// Each release adds PMUs to its enumeration and none exports the end of it. Version 4.13 has about 560.
const MOST_PMUS: c_int = 4096;

/// `pfm_perf_encode_arg_t`.
#[repr(C)]
struct EncodeArgument {
    attr: *mut u64,
    full_name: *mut *mut c_char,
    size: usize,
    index_cpu_flags_padding: [c_int; 4],
}

/// The start of every structure that describes something. A null pointer is a missing text.
#[repr(C)]
struct Label {
    name: *const c_char,
    description: *const c_char,
}

/// `pfm_pmu_info_t`.
#[repr(C)]
struct PmuInfo {
    label: Label,
    size: usize,
    id: c_int,
    kind: c_int,
    event_count: c_int,
    first_event: c_int,
    limits: [c_int; 3],
    /// The lowest bit says that this machine has the PMU.
    flags: u32,
}

/// `pfm_event_info_t`.
#[repr(C)]
struct EventInfo {
    label: Label,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    pmu_type_index: [c_int; 3],
    attribute_count: c_int,
    reserved_flags: [c_int; 2],
}

/// `pfm_event_attr_info_t`.
#[repr(C)]
struct AttributeInfo {
    label: Label,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    kind: c_int,
    index_control_flags: [c_int; 3],
    default: u64,
}

/// The loaded and initialised library.
pub(crate) struct Libpfm {
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut EncodeArgument) -> c_int,
    error_text: unsafe extern "C" fn(c_int) -> *const c_char,
    pmu_info: unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int,
    event_info: unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int,
    attribute_info: unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int,
    next_event: unsafe extern "C" fn(c_int) -> c_int,
}

/// An event, with one of its unit masks if it has any.
pub(crate) struct VendorEvent {
    pub pmu: String,
    pub name: String,
    pub description: String,
}

impl Libpfm {
    /// The library, loaded on first use. It makes no promise about threads, so one caller has it at a time.
    pub fn get() -> Option<MutexGuard<'static, Self>> {
        static LIBRARY: OnceLock<Option<Mutex<Libpfm>>> = OnceLock::new();
        let library = LIBRARY.get_or_init(|| Self::load().map(Mutex::new)).as_ref()?;
        Some(library.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn load() -> Option<Self> {
        // A statically linked program has no loader to share with the library.
        if !cfg!(feature = "libpfm") || cfg!(target_feature = "crt-static") {
            return None;
        }
        // SAFETY: the name ends in a zero byte. The library is never unloaded, so its functions stay valid.
        let library =
            unsafe { libc::dlopen(c"libpfm.so.4".as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        if library.is_null() {
            return None;
        }
        // SAFETY: each type is that of the function's declaration in pfmlib.h, fixed by the library's soname.
        unsafe {
            let initialize: unsafe extern "C" fn() -> c_int = function(library, c"pfm_initialize")?;
            let loaded = Self {
                encode: function(library, c"pfm_get_os_event_encoding")?,
                error_text: function(library, c"pfm_strerror")?,
                pmu_info: function(library, c"pfm_get_pmu_info")?,
                event_info: function(library, c"pfm_get_event_info")?,
                attribute_info: function(library, c"pfm_get_event_attr_info")?,
                next_event: function(library, c"pfm_get_event_next")?,
            };
            (initialize() == 0).then_some(loaded)
        }
    }

    /// The attribute for `name`; `None` if there is no such event; libpfm's error message if the rest is wrong.
    pub fn encode(&self, name: &str) -> Result<Option<Attr>, String> {
        let Ok(name) = CString::new(name) else { return Ok(None) };
        // Room for a `perf_event_attr` of any version, aligned as one.
        let mut attr = [0_u64; 64];
        let mut argument = EncodeArgument {
            attr: attr.as_mut_ptr(),
            full_name: ptr::null_mut(),
            size: 0,
            index_cpu_flags_padding: [0; 4],
        };
        // SAFETY: the pointers are valid for the call. Sizes of zero select the structures' first, smallest layouts.
        match unsafe { (self.encode)(name.as_ptr(), ALL_LEVELS, FOR_PERF_EVENT, &mut argument) } {
            0 => Ok(Attr::parse(attr.map(u64::to_ne_bytes).as_flattened(), ByteOrder::NATIVE).ok()),
            NOT_FOUND => Ok(None),
            // SAFETY: pfm_strerror returns a static string for any number.
            error => Err(unsafe { text((self.error_text)(error)) }),
        }
    }

    /// The names of the PMUs that the library recognises in this machine.
    pub fn pmu_names(&self) -> Vec<String> {
        // SAFETY: the library filled in the name.
        self.pmus().map(|pmu| unsafe { text(pmu.label.name) }).collect()
    }

    /// Every event of those PMUs.
    pub fn events(&self) -> Vec<VendorEvent> {
        let mut events = Vec::new();
        for pmu in self.pmus() {
            let mut index = pmu.first_event;
            while index >= 0 {
                self.describe(&pmu, index, &mut events);
                // SAFETY: the function checks the index.
                index = unsafe { (self.next_event)(index) };
            }
        }
        events
    }

    fn pmus(&self) -> impl Iterator<Item = PmuInfo> {
        // SAFETY: the function checks the number, and fills a `PmuInfo`.
        let pmus =
            (0..MOST_PMUS).filter_map(|id| unsafe { filled(|info| (self.pmu_info)(id, info)) });
        pmus.filter(|pmu| pmu.flags & 1 == 1 && pmu.kind != GENERIC_PMU)
    }

    fn describe(&self, pmu: &PmuInfo, index: c_int, events: &mut Vec<VendorEvent>) {
        // SAFETY: the functions check the indices and fill these structures, whose texts are static.
        unsafe {
            let Some(event) = filled(|info| (self.event_info)(index, FOR_PERF_EVENT, info)) else {
                return;
            };
            let (pmu, name, description) =
                (text(pmu.label.name), text(event.label.name), text(event.label.description));
            let before = events.len();
            for attribute in 0..event.attribute_count {
                let attribute =
                    filled(|info| (self.attribute_info)(index, attribute, FOR_PERF_EVENT, info));
                if let Some(mask) = attribute.filter(|attribute| attribute.kind == UNIT_MASK) {
                    let (mask, detail) = (text(mask.label.name), text(mask.label.description));
                    let name = format!("{name}:{mask}");
                    let description = format!("{}: {detail}", description.trim_end_matches('.'));
                    events.push(VendorEvent { pmu: pmu.clone(), name, description });
                }
            }
            if events.len() == before {
                events.push(VendorEvent { pmu, name, description });
            }
        }
    }
}

/// # Safety
/// `library` comes from `dlopen`, and `F` is a pointer to a function of the symbol's type.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// The structure that `fill` wrote, if it returned success.
///
/// # Safety
/// `T` holds only integers and raw pointers.
unsafe fn filled<T>(fill: impl FnOnce(*mut T) -> c_int) -> Option<T> {
    // SAFETY: zero is a valid value of each field.
    let mut info = unsafe { std::mem::zeroed() };
    (fill(&mut info) == 0).then_some(info)
}

/// # Safety
/// `pointer` is null, or points to a string that ends in a zero byte.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim().to_owned()
}
