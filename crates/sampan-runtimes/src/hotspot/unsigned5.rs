//! The UNSIGNED5 coding of integers, in which HotSpot keeps line tables and scopes.

pub struct Stream<'a> {
    bytes: &'a [u8],
    /// From JDK 20, each byte is 1 more, so that none is zero.
    excluded: u8,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], version: u64) -> Self {
        Self { bytes, excluded: (version >= 20).into() }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// Each byte is worth 64 times the one before. One below 192 is the last, and so is the fifth.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for shift in (0..30).step_by(6) {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}
