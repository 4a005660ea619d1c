//! Parses the values that are a template's arguments.

use super::Parser;

impl Parser<'_> {
    /// A value of the type that starts with `code` and reads `type_`. Those within it have no known type.
    pub(super) fn value(&mut self, code: u8, type_: &str) -> Option<String> {
        let member = |parser: &mut Self| parser.deeper(|parser| parser.value(0, ""));
        if self.peek().is_ascii_digit() {
            return self.integer(code);
        }
        match self.take(1)? {
            "n" => Some("null".to_owned()),
            "i" => self.integer(code),
            "N" => Some(format!("-{}", self.integer(code)?)),
            "e" => self.float(),
            "c" => Some(format!(
                "{}+{}i",
                self.float()?,
                self.expect("c").and_then(|()| self.float())?
            )),
            "a" => self.string(),
            width @ ("w" | "d") => Some(self.string()? + width),
            "A" if code == b'H' => {
                let pair = |it: &mut Self| Some(format!("{}:{}", member(it)?, member(it)?));
                Some(format!("[{}]", self.counted(pair)?))
            }
            "A" => Some(format!("[{}]", self.counted(member)?)),
            "S" => Some(format!("{type_}({})", self.counted(member)?)),
            "f" => self.mangled_name(),
            _ => None,
        }
    }

    fn integer(&mut self, code: u8) -> Option<String> {
        let digits = self.digits()?;
        Some(match (code, digits.parse::<u32>()) {
            (b'a', Ok(printable @ 0x20..0x7f)) => format!("'{}'", char::from_u32(printable)?),
            (b'a', Ok(unit)) => format!(r"'\x{unit:02x}'"),
            (b'u', Ok(unit)) => format!(r"'\u{unit:04x}'"),
            (b'w', Ok(unit)) => format!(r"'\U{unit:08x}'"),
            (b'b', _) => (digits != "0").to_string(),
            (b'h' | b't' | b'k', _) => format!("{digits}u"),
            (b'l', _) => format!("{digits}L"),
            (b'm', _) => format!("{digits}uL"),
            _ => digits.to_owned(),
        })
    }

    fn float(&mut self) -> Option<String> {
        if let Some(special) = self.one_of(&[("NAN", "NaN"), ("INF", "Inf"), ("NINF", "-Inf")]) {
            return Some(special.to_owned());
        }
        let sign = self.any_of(&[("N", "-")]);
        let (whole, fraction) = self.take_while(u8::is_ascii_hexdigit)?.split_at_checked(1)?;
        self.expect("P")?;
        Some(format!("{sign}0x{whole}.{fraction}p{}{}", self.any_of(&[("N", "-")]), self.digits()?))
    }

    /// A length, and that many bytes in hexadecimal.
    fn string(&mut self) -> Option<String> {
        let len = self.number()?;
        self.expect("_")?;
        let mut text = String::from('"');
        for _ in 0..len {
            self.spend(1)?;
            match u8::from_str_radix(self.take(2)?, 16).ok()? {
                printable @ 0x20..0x7f => text.push(printable.into()),
                byte => text.extend(byte.escape_ascii().map(char::from)),
            }
        }
        Some(text + "\"")
    }
}
