//! Parses numbers as event terms, sysfs and users write them.

/// A decimal number, or a hexadecimal one after `0x` or `0X`. It takes no sign and no spaces.
pub fn parse_number(text: &str) -> Option<u64> {
    let hexadecimal = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let (digits, radix) = hexadecimal.map_or((text, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::parse_number;

    #[test]
    fn only_digits_of_the_base_make_a_number() {
        assert_eq!(["31", "031", "0x1f", "0X1F"].map(parse_number), [Some(31); 4]);
        assert_eq!(["", "0x", "1f", "+1", "0x+1", "-1", " 1"].map(parse_number), [None; 7]);
    }
}
