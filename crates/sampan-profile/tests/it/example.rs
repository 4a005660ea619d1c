//! Builds small profiles from text, and reads reports back.

use sampan_data::{BuildId, Cpu, Pid, StackQuality, Tid};
use sampan_profile::{
    Format, FrameName, ModuleKind, NewSample, Profile, ProfileBuilder, StackId, Unit, WriteOptions,
};

pub const MILLISECOND: u64 = 1_000_000;

/// Names that would be markup, a formula or a terminal's command if they were written as they are.
pub const ODD_NAMES: [&[u8]; 8] = [
    b"</script><script>alert(1)</script>",
    b"a]]>b<!--",
    b"\"q\" 'r' & s, t",
    b"\x1b[31mred\x07\x7f",
    b"=1+1",
    b"two\nlines\r",
    b"not\xffutf8\0",
    "c1\u{9b}\u{202e}\u{ffff}".as_bytes(),
];

pub struct Example {
    pub builder: ProfileBuilder,
    places: Vec<Vec<u8>>,
    time: u64,
}

impl Example {
    pub fn new() -> Self {
        Self {
            builder: ProfileBuilder::with_sample_table(),
            places: Vec::new(),
            time: 5000 * MILLISECOND,
        }
    }

    /// A profile with this many samples of each stack.
    pub fn of(stacks: &[(&str, u64)]) -> Self {
        let mut example = Self::new();
        for &(stack, count) in stacks {
            (0..count).for_each(|_| example.add(stack, |_, _| {}));
        }
        example
    }

    /// Adds the next millisecond of `cpu-clock` in the thread `app`, as `change` alters it.
    ///
    /// Frames are separated by `;`. Those that start with `sys_` are the kernel's, and `outer+inner` is one address
    /// with an inlined function.
    pub fn add(
        &mut self,
        stack: impl AsRef<[u8]>,
        change: impl FnOnce(&mut NewSample, &mut ProfileBuilder),
    ) {
        let mut id = StackId::EMPTY;
        for place in stack.as_ref().split(|&byte| byte == b';') {
            let module = match place.starts_with(b"sys_") {
                true => self.builder.module("[kernel.kallsyms]", None, ModuleKind::Kernel),
                false => self.builder.module(
                    "/bin/app",
                    Some(BuildId::new(&[0xab, 0xcd])),
                    ModuleKind::User,
                ),
            };
            if !self.places.iter().any(|known| known == place) {
                self.places.push(place.to_vec());
            }
            let offset =
                0x1000 + self.places.iter().position(|known| known == place).unwrap() as u64;
            let (location, _) = self.builder.location(module, offset);
            let names = place.rsplit(|&byte| byte == b'+' && !place.starts_with(b"="));
            let frames = names.map(|function| FrameName {
                definition: None,
                function,
                file: Some(b"app.c"),
                line: Some(function.len() as u32),
            });
            self.builder.name_location(location, Some(offset), frames);
            id = self.builder.push(id, location);
        }
        let event = self.builder.event("cpu-clock", Unit::Nanoseconds);
        let thread = self.builder.thread(Pid::new(7), Tid::new(7), "app", "/bin/app --fast");
        let mut sample = NewSample::new(event, thread, id, MILLISECOND);
        (sample.time, sample.cpu, sample.quality) =
            (self.time, Some(Cpu::new(0)), StackQuality::Complete);
        change(&mut sample, &mut self.builder);
        self.builder.add(sample);
        self.time += MILLISECOND;
    }

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }
}

/// Ten samples, with recursion, an inlined function and the kernel.
pub fn typical() -> Example {
    Example::of(&[
        ("main;parse;parse;lex", 2),
        ("main;parse", 1),
        ("main;run+step", 4),
        ("main;run;sys_write", 3),
    ])
}

/// Each of [`ODD_NAMES`] as a function, thread, process, label, module, event, command and warning.
pub fn odd() -> Profile {
    let mut example = Example::new();
    let all = ODD_NAMES.concat();
    let text = String::from_utf8_lossy(&all);
    let event = example.builder.event(&text, Unit::Count);
    for name in ODD_NAMES {
        example.add(name, |sample, builder| {
            sample.event = event;
            sample.thread = builder.thread(Pid::new(1), Tid::new(1), name, name);
            sample.label = Some(builder.label(name));
        });
        example.add("main", |sample, builder| {
            let module = builder.module(name, None, ModuleKind::User);
            let (location, _) = builder.location(module, 0);
            (sample.event, sample.stack) = (event, builder.push(sample.stack, location));
        });
    }
    example.builder.facts_mut().command = Some(text.to_string());
    example.builder.facts_mut().properties.push((text.to_string(), text.to_string()));
    example.builder.warn(sampan_data::Warning::new(Default::default(), text));
    example.finish()
}

pub fn bytes(profile: &Profile, format: Format, options: &WriteOptions) -> Vec<u8> {
    let mut out = Vec::new();
    profile.write(format, options, &mut out).unwrap();
    out
}

pub fn report_with(profile: &Profile, format: Format, options: &WriteOptions) -> String {
    String::from_utf8(bytes(profile, format, options)).unwrap()
}

pub fn report(profile: &Profile, format: Format) -> String {
    report_with(profile, format, &WriteOptions::new())
}

/// Folded stacks, weighed by samples.
pub fn folded(profile: &Profile) -> String {
    report_with(
        profile,
        Format::Folded,
        &WriteOptions::new().weight(sampan_profile::Weight::Samples),
    )
}
