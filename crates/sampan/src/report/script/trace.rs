//! Prints a tracepoint's data by the `print fmt` line of its format.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use sampan_data::{ByteOrder, TracepointFormat};

use super::expression::{Expression, Parser, Value, take};

/// No conversion is padded beyond this.
const WIDEST: usize = 256;
/// A line that grows beyond this is given up.
const LONGEST_LINE: usize = 1 << 20;

/// Gives the kernel's function at an address, and the offset in it.
pub(super) type KernelFunctions<'a> = &'a dyn Fn(u64) -> Option<(String, u64)>;

/// A format string of the kernel's `printf`, and its arguments.
pub(super) struct Template {
    text: String,
    arguments: Vec<Expression>,
    /// The size of a `long` on the recorded machine.
    long_bits: u32,
}

impl Template {
    /// `None` if the line needs more than the record holds, such as a function of the kernel.
    pub(super) fn parse(format: &TracepointFormat, order: ByteOrder) -> Option<Self> {
        let line = format.text.split_once("print fmt:")?.1;
        let (text, arguments) = Parser::new(line, format, order).format_and_arguments()?;
        let mut fields = format.fields.iter();
        let long = fields.find(|it| matches!(&*it.type_name, "long" | "unsigned long"));
        let long_bits = if long.is_some_and(|field| field.size == 4) { 32 } else { 64 };
        (!text.is_empty()).then_some(Self { text, arguments, long_bits })
    }

    /// `None` if `raw` does not fit the format.
    pub(super) fn print(&self, raw: &[u8], functions: KernelFunctions) -> Option<String> {
        let mut values = self.arguments.iter().map(|argument| argument.evaluate(raw));
        let (mut out, mut rest) = (String::new(), self.text.as_str());
        while let Some((plain, after)) = rest.split_once('%') {
            if out.len() > LONGEST_LINE {
                return None;
            }
            out.push_str(plain);
            rest = after;
            if let Some(after) = rest.strip_prefix('%') {
                out.push('%');
                rest = after;
            } else {
                self.convert(&mut rest, &mut || values.next()?, functions, &mut out)?;
            }
        }
        Some(out + rest)
    }

    /// Takes one conversion, without its `%`, from `rest`.
    fn convert(
        &self,
        rest: &mut &str,
        next: &mut dyn FnMut() -> Option<Value>,
        functions: KernelFunctions,
        out: &mut String,
    ) -> Option<()> {
        let flags = take(rest, |c| "-+ #0".contains(c));
        let mut size = |rest: &mut &str| match take(rest, |c| c.is_ascii_digit() || c == '*') {
            "*" => usize::try_from(next()?.number()?).ok(),
            digits => digits.parse().ok(),
        };
        let width = size(rest).unwrap_or(0).min(WIDEST);
        let precision = (take(rest, |c| c == '.') == ".").then(|| size(rest).unwrap_or(0));
        let bits = match take(rest, |c| "hlLzZtj".contains(c)) {
            "" => 32,
            "h" => 16,
            "hh" => 8,
            "l" | "z" | "Z" | "t" => self.long_bits,
            _ => 64,
        };
        let mut letters = rest.chars();
        let (letter, value) = (letters.next()?, next()?);
        *rest = letters.as_str();
        let unused = 64 - bits;
        let unsigned = || Some(value.number()?.cast_unsigned() << unused >> unused);
        let (prefix, body) = match letter {
            'd' | 'i' => {
                let number = value.number()? << unused >> unused;
                (if number < 0 { "-" } else { "" }, number.unsigned_abs().to_string())
            }
            'u' => ("", unsigned()?.to_string()),
            'x' | 'X' => {
                let (number, prefix) = (unsigned()?, if flags.contains('#') { "0x" } else { "" });
                let body =
                    if letter == 'x' { format!("{number:x}") } else { format!("{number:X}") };
                (if number == 0 { "" } else { prefix }, body)
            }
            'o' => (if flags.contains('#') { "0" } else { "" }, format!("{:o}", unsigned()?)),
            'c' => ("", char::from(value.number()? as u8).into()),
            's' => ("", value.text().chars().take(precision.unwrap_or(usize::MAX)).collect()),
            'p' => ("", pointer(take(rest, |c| c.is_ascii_alphanumeric()), &value, functions)?),
            _ => return None,
        };
        let is_number = !matches!(letter, 'c' | 's' | 'p');
        let padded = flags.contains('0') && !flags.contains('-');
        let digits = precision.or(padded.then(|| width.saturating_sub(prefix.len())));
        let digits = digits.filter(|_| is_number).unwrap_or(0).min(WIDEST);
        let text = format!("{prefix}{body:0>digits$}");
        let is_left = flags.contains('-');
        if is_left { write!(out, "{text:width$}") } else { write!(out, "{text:>width$}") }.ok()
    }
}

/// A pointer, or what the kernel's `extension` to `%p` makes of the bytes there.
fn pointer(extension: &str, value: &Value, functions: KernelFunctions) -> Option<String> {
    if let ("s" | "f" | "S" | "F", &Value::Number(address)) = (extension, value)
        && let Some((name, offset)) = functions(address.cast_unsigned())
    {
        let has_offset = matches!(extension, "S" | "F");
        return Some(if has_offset { format!("{name}+{offset:#x}") } else { name });
    }
    Some(match (extension, value) {
        ("I4", Value::Bytes(bytes)) => Ipv4Addr::from(*bytes.first_chunk::<4>()?).to_string(),
        ("I6" | "I6c", Value::Bytes(bytes)) => {
            Ipv6Addr::from(*bytes.first_chunk::<16>()?).to_string()
        }
        (_, Value::Number(0)) => "(nil)".into(),
        (_, Value::Number(address)) => format!("{address:#x}"),
        _ => value.text(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn print(line: &str) -> Option<String> {
        let text = format!(
            "name: test\nID: 1\nformat:\n\
             \tfield:int code;\toffset:0;\tsize:4;\tsigned:1;\n\
             \tfield:char comm[4];\toffset:4;\tsize:4;\tsigned:0;\n\
             \tfield:unsigned short pair[2];\toffset:8;\tsize:4;\tsigned:0;\n\n\
             print fmt: {line}\n"
        );
        let raw = [(-3i32).to_ne_bytes(), *b"sh\0\0", [7, 7, 9, 9]].concat();
        Template::parse(&TracepointFormat::parse("test", &text)?, ByteOrder::NATIVE)?
            .print(&raw, &|address| Some(("start".into(), address)))
    }

    #[test]
    fn conversions_follow_printf() {
        let line = r#""%d %u %#06x|%-4s|%3s 100%% %pS", REC->code, REC->code, REC->pair[1], REC->comm, "a" "b", 18"#;
        assert_eq!(print(line).unwrap(), "-3 4294967293 0x0909|sh  | ab 100% start+0x12");
    }

    #[test]
    fn operators_casts_and_tables_are_evaluated() {
        let line = r#""%d %d %s %s %s", 1 + 2 * 3 << 1, (u8)(REC->code), REC->code < 0 ? "low" : "high",
            __print_flags(REC->pair[0] & 0xf, "|", { 1, "A" }, { (gfp_t)1UL << 1, "B" }),
            __print_symbolic(-REC->code, { UNKNOWN, "no" }, { 3, "three" })"#;
        assert_eq!(print(line).unwrap(), "14 253 low A|B|0x4 three");
    }

    #[test]
    fn a_line_that_cannot_be_evaluated_gives_nothing() {
        let deep = format!("\"%d\", {}1{}", "(".repeat(9999), ")".repeat(9999));
        let wide = format!("\"{}\"{}", "%256d".repeat(5000), ",1".repeat(5000));
        let long = format!("\"%d\", 1{}", "+REC->code".repeat(99999));
        for line in [
            r#""%d", f(1)"#,
            r#""%d %d", 1"#,
            r#""%d", 1 / 0"#,
            r#""%d", REC->pair[2]"#,
            &deep,
            &long,
            &wide,
        ] {
            assert_eq!(print(line), None, "{line:.40}");
        }
    }
}
