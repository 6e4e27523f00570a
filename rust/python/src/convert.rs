//! Conversions between Rust and Python values that PyO3 does not have.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyBytes, PyList, PyString, PyTuple};

/// A path that converts as `os.fsdecode` does. PyO3 decodes it as UTF-8 in any locale, and Python
/// could then not open the result.
pub struct LocalPath<P>(pub P);

impl<'py, P: AsRef<Path>> IntoPyObject<'py> for LocalPath<P> {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let name = self.0.as_ref().as_os_str();
        if name.is_ascii() {
            return Ok(name.into_pyobject(py)?);
        }
        let os = py.import(pyo3::intern!(py, "os"))?;
        let bytes = PyBytes::new(py, name.as_bytes());
        Ok(os.call_method1(pyo3::intern!(py, "fsdecode"), (bytes,))?.cast_into()?)
    }
}

/// A Python string's bytes: UTF-8, with any lone surrogates encoded like other characters.
pub fn encode_text<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, [u8]>> {
    match text.to_str() {
        Ok(text) => Ok(text.as_bytes().into()),
        Err(_) => Ok(text
            .call_method1("encode", ("utf-8", "surrogatepass"))?
            .extract::<Vec<u8>>()?
            .into()),
    }
}

/// The inverse of `encode_text`.
pub fn decode_text<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(PyString::new(py, text).into_any()),
        Err(_) => PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogatepass")),
    }
}

/// Raises `MemoryError` for a large value that does not fit, where `PyBytes::new` would panic.
/// Small values still use `PyBytes::new`, which is quicker.
pub fn try_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    if bytes.len() < 1 << 20 {
        return Ok(PyBytes::new(py, bytes));
    }
    PyBytes::new_with(py, bytes.len(), |copy| {
        copy.copy_from_slice(bytes);
        Ok(())
    })
}

/// Raises `MemoryError` where `PyList::new` would panic.
pub fn try_list<'py, T>(
    py: Python<'py>,
    mut items: impl Iterator<Item = PyResult<Bound<'py, T>>>,
) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    items.try_for_each(|item| list.append(item?.into_any()))?;
    Ok(list)
}

/// Declares a struct that Python receives as a `collections.namedtuple`, for results that callers
/// unpack. The class is made at its first use, so that it costs nothing at start-up. It cannot be
/// imported, so its instances cannot be pickled.
macro_rules! named_tuple {
    ($name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),+ $(,)? }) => {
        pub struct $name $(<$life>)? { $($field: $type),+ }

        impl<'py $(, $life)?> IntoPyObject<'py> for $name $(<$life>)? {
            type Target = PyAny;
            type Output = Bound<'py, PyAny>;
            type Error = PyErr;

            fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
                use $crate::convert::NamedTupleClass;
                static CLASS: NamedTupleClass =
                    NamedTupleClass::new(stringify!($name), &[$(stringify!($field)),+]);
                CLASS.instantiate(($(self.$field),+).into_pyobject(py)?)
            }
        }
    };
}
pub(crate) use named_tuple;

/// The Python class behind a `named_tuple!`.
pub struct NamedTupleClass {
    name: &'static str,
    fields: &'static [&'static str],
    /// The class, and `tuple.__new__`.
    class: PyOnceLock<(Py<PyAny>, Py<PyAny>)>,
}

impl NamedTupleClass {
    pub const fn new(name: &'static str, fields: &'static [&'static str]) -> Self {
        NamedTupleClass { name, fields, class: PyOnceLock::new() }
    }

    pub fn instantiate<'py>(&self, values: Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = values.py();
        let (class, new_tuple) = self.class.get_or_try_init(py, || -> PyResult<_> {
            let keywords = [("module", "shardflow_native")].into_py_dict(py)?;
            let namedtuple = py.import("collections")?.getattr("namedtuple")?;
            let class = namedtuple.call((self.name, self.fields), Some(&keywords))?;
            Ok((class.unbind(), py.get_type::<PyTuple>().getattr("__new__")?.unbind()))
        })?;
        // The class's own constructor is slow Python code, which only makes this call.
        new_tuple.bind(py).call1((class, values))
    }
}
