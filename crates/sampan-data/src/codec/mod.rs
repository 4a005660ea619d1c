//! Single records, to and from the bytes that the kernel and perf.data share.

mod decode;
mod decode_sample;
mod encode;
mod encode_sample;
mod names;
pub(crate) mod private;
mod varint;

pub use decode::Decoder;
pub(crate) use decode::build_id as decode_build_id;
pub use encode::Encoder;
pub(crate) use encode::build_id as encode_build_id;
