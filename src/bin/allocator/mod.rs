//! The allocator of both programs. It stays out of the library, since linking it turns off a process's huge pages.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Four times mimalloc's default. More would raise the peak memory of a long load.
const PURGE_DELAY_MS: std::ffi::c_long = 4000;

/// Each flush needs the memory that the last one freed, and pages given back too soon must be faulted in again.
pub fn keep_freed_pages() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
}
