//! A column in Arrow's C data interface, which polars and pyarrow take without a copy.
//!
//! See <https://arrow.apache.org/docs/format/CDataInterface.html>. Text is given as string views, so
//! the samples of one stack share its text.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use crate::column::Cells;

const NULLABLE: i64 = 2;
/// The most bytes that a view holds itself.
const INLINE: usize = 12;
/// A view's offset has 31 bits.
const LARGEST_BUFFER: usize = 1 << 30;

#[repr(C)]
pub struct Schema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const c_char,
    flags: i64,
    n_children: i64,
    children: *mut *mut Schema,
    dictionary: *mut Schema,
    release: Option<extern "C" fn(&mut Schema)>,
    private_data: *mut c_void,
}

#[repr(C)]
pub struct Array {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const c_void,
    children: *mut *mut Array,
    dictionary: *mut Array,
    release: Option<extern "C" fn(&mut Array)>,
    private_data: Option<Box<Memory>>,
}

// SAFETY: it points only to static text.
unsafe impl Send for Schema {}
// SAFETY: it points only into its `Memory`, which is plain data that nothing changes.
unsafe impl Send for Array {}

/// What an array's buffers lie in.
struct Memory {
    cells: Arc<Cells>,
    validity: Vec<u8>,
    /// As numbers, for their alignment.
    views: Vec<u128>,
    texts: Vec<Vec<u8>>,
    text_sizes: Vec<i64>,
    buffers: Vec<*const c_void>,
}

extern "C" fn release_schema(schema: &mut Schema) {
    schema.release = None;
}

extern "C" fn release_array(array: &mut Array) {
    (array.release, array.private_data) = (None, None);
}

impl Drop for Array {
    fn drop(&mut self) {
        // A consumer takes the array by copying it, and clears only this field of the original.
        if self.release.is_none() {
            std::mem::forget(self.private_data.take());
        }
    }
}

pub fn export(cells: Arc<Cells>) -> (Schema, Array) {
    let length = cells.numbers.len();
    let (mut validity, mut null_count) = (vec![0; length.div_ceil(8)], 0);
    for (row, &number) in cells.numbers.iter().enumerate() {
        if cells.is_missing(number) {
            null_count += 1;
        } else {
            validity[row / 8] |= 1 << (row % 8);
        }
    }
    let (mut views, mut texts) = (Vec::new(), Vec::new());
    if let Some(distinct) = &cells.texts {
        let distinct: Vec<_> = distinct.iter().map(|it| view(it.as_bytes(), &mut texts)).collect();
        let of_row = |&number: &i64| distinct.get(number as usize).copied().unwrap_or(0);
        views = cells.numbers.iter().map(of_row).collect();
    }
    let text_sizes = texts.iter().map(|buffer| buffer.len() as i64).collect();
    let format = if cells.texts.is_some() { c"vu" } else { c"l" };
    let mut memory =
        Box::new(Memory { cells, validity, views, texts, text_sizes, buffers: Vec::new() });
    let mut buffers = vec![if null_count == 0 { null() } else { memory.validity.as_ptr().cast() }];
    if memory.cells.texts.is_some() {
        buffers.push(memory.views.as_ptr().cast());
        buffers.extend(memory.texts.iter().map(|buffer| buffer.as_ptr().cast()));
        buffers.push(memory.text_sizes.as_ptr().cast());
    } else {
        buffers.push(memory.cells.numbers.as_ptr().cast());
    }
    memory.buffers = buffers;
    let schema = Schema {
        format: format.as_ptr(),
        name: c"".as_ptr(),
        metadata: null(),
        flags: NULLABLE,
        n_children: 0,
        children: null_mut(),
        dictionary: null_mut(),
        release: Some(release_schema),
        private_data: null_mut(),
    };
    let array = Array {
        length: length as i64,
        null_count,
        offset: 0,
        n_buffers: memory.buffers.len() as i64,
        n_children: 0,
        buffers: memory.buffers.as_ptr(),
        children: null_mut(),
        dictionary: null_mut(),
        release: Some(release_array),
        private_data: Some(memory),
    };
    (schema, array)
}

/// The view of `text`, which is added to `buffers` if it is long.
fn view(text: &[u8], buffers: &mut Vec<Vec<u8>>) -> u128 {
    let mut view = [0; 16];
    view[..4].copy_from_slice(&(text.len() as u32).to_ne_bytes());
    if text.len() <= INLINE {
        view[4..4 + text.len()].copy_from_slice(text);
        return u128::from_ne_bytes(view);
    }
    if buffers.last().is_none_or(|buffer| buffer.len() + text.len() > LARGEST_BUFFER) {
        buffers.push(Vec::new());
    }
    let index = buffers.len() - 1;
    view[4..8].copy_from_slice(&text[..4]);
    view[8..12].copy_from_slice(&(index as u32).to_ne_bytes());
    view[12..].copy_from_slice(&(buffers[index].len() as u32).to_ne_bytes());
    buffers[index].extend_from_slice(text);
    u128::from_ne_bytes(view)
}
