//! Names that must exist for programs to load, and that fail with `EOPNOTSUPP`.

/// Defines entry points that fail, grouped by convention: `errno`, `minus_one(_long)` or `null`.
/// `nothing` is for those with no result, whose arguments no call here can have made.
macro_rules! unsupported {
    ($($convention:ident: $($name:ident)+;)+) => { $($(unsupported!(@$convention $name);)+)+ };
    (@errno $name:ident) => { unsupported!(@define $name, std::ffi::c_int, |errno| errno); };
    (@minus_one $name:ident) => { unsupported!(@define $name, std::ffi::c_int, |_| -1); };
    (@minus_one_long $name:ident) => { unsupported!(@define $name, isize, |_| -1); };
    (@null $name:ident) => { unsupported!(@define $name, *const u8, |_| std::ptr::null()); };
    (@nothing $name:ident) => { unsupported!(@define $name, (), drop); };
    (@define $name:ident, $type:ty, $result:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            let result: fn(std::ffi::c_int) -> $type = $result;
            result($crate::entry::Errno::UNSUPPORTED.because("softrdma lacks it").logged(stringify!($name)).publish())
        }
    };
}

unsupported! {
    errno:
        ibv_query_ece ibv_set_ece ibv_dealloc_dmah ibv_resolve_eth_l2_from_gid
        _ibv_query_comp_cntr_caps ibv_destroy_comp_cntr ibv_inc_comp_cntr ibv_inc_err_comp_cntr
        ibv_qp_attach_comp_cntr ibv_read_comp_cntr ibv_read_err_comp_cntr ibv_set_comp_cntr
        ibv_set_err_comp_cntr;
    minus_one:
        ibv_dm_export_dmabuf_fd;
    null:
        ibv_import_device ibv_import_dm ibv_import_mr ibv_import_pd ibv_reg_dmabuf_mr
        ibv_alloc_dmah ibv_create_comp_cntr;
    nothing:
        ibv_unimport_dm ibv_unimport_mr ibv_unimport_pd
        ibv_copy_ah_attr_from_kern ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern
        ibv_copy_qp_attr_from_kern;
}
