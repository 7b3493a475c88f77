//! libibverbs, loaded at run time so that the program starts on hosts without it.

use std::error::Error as _;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::sys::*;
use crate::{Error, Result};

const FILE: &str = "libibverbs.so.1";

pub(super) const INSTALL_FIX: &str = "install rdma-core 32 or later (Debian and Ubuntu: \
     libibverbs1 and ibverbs-providers; RHEL: libibverbs)";

type RegisterDmaBuf =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $output:ty)?;)+) => {
        /// The exported functions. Posting and polling are not among them: each device's context
        /// points straight at its provider's.
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $output)?,)+
            /// Absent before rdma-core 34.
            pub ibv_reg_dmabuf_mr: Option<RegisterDmaBuf>,
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: libibverbs has no initialiser with preconditions. The types are those of
            // its header, and the pointers are kept beside the handle that keeps them valid.
            unsafe {
                let loaded = libloading::Library::new(FILE)?;
                Ok(Library {
                    $($name: *loaded.get(stringify!($name))?,)+
                    ibv_reg_dmabuf_mr: loaded.get("ibv_reg_dmabuf_mr").ok().map(|found| *found),
                    _loaded: loaded,
                })
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

impl Library {
    /// The process's one copy, which is never unloaded.
    pub(super) fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        let explain = |error: libloading::Error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Error::unavailable(format_args!("cannot load libibverbs: {cause}"))
                .with_fix(INSTALL_FIX)
        };
        LIBRARY.get_or_init(|| load().map_err(explain)).as_ref().map_err(Clone::clone)
    }
}

/// The outcome of a constructor, which returns null and sets `errno`.
pub(super) fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// The outcome of a call that returns the error number. Some providers negate it.
#[inline]
pub(super) fn succeeded(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.saturating_abs())) }
}
