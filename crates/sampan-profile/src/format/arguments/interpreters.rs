//! Finds the script on an interpreter's command line.
//!
//! An option that is not listed here may take the next word as its value, or may hold code, as `-c` and `-e` do. The
//! search ends at such an option, with no script.

/// How an interpreter's options are spelled. Each list is separated by spaces.
struct Syntax {
    /// Without a version, so that `python` stands for `python3.12`.
    names: &'static str,
    /// Options of one letter that take no value, and may share a dash.
    letters: &'static str,
    /// Other words that take no value. A `*` at the end stands for any text.
    flags: &'static str,
    /// Options whose value is the next word, unless it follows the letter or an `=`.
    valued: &'static str,
    /// Options whose value names what is run.
    runs: &'static str,
    /// If any other `--option=value` is a setting, those that are not, since they hold code or take the script's place.
    not_settings: Option<&'static str>,
    /// Whether a bare word is a subcommand, and no script.
    has_subcommands: bool,
}

const PLAIN: Syntax = Syntax {
    names: "",
    letters: "",
    flags: "",
    valued: "",
    runs: "",
    not_settings: None,
    has_subcommands: false,
};

const INTERPRETERS: &[Syntax] = &[
    Syntax {
        names: "python pypy",
        letters: "bBdEiIOPqRsSuvx",
        valued: "-W -X --check-hash-based-pycs",
        runs: "-m",
        ..PLAIN
    },
    Syntax {
        names: "node nodejs",
        flags: "--no-* --perf-* --max-old-space-size=* --max-semi-space-size=* --stack-size=* --expose-gc --prof \
                --interpreted-frames-native-stack --inspect --inspect=* --inspect-brk --inspect-brk=* --jitless \
                --enable-source-maps --allow-natives-syntax --trace-warnings --trace-gc --watch",
        valued: "-r --require --import --loader --experimental-loader --env-file --title -C --conditions",
        not_settings: Some("--eval=* --print=* --run=*"),
        ..PLAIN
    },
    Syntax { names: "deno bun", flags: "run -A --allow-*", has_subcommands: true, ..PLAIN },
    Syntax {
        names: "sh bash dash ash ksh mksh zsh",
        letters: "abefhlmnptuvxBCEHPT",
        flags: "--login --noprofile --norc --posix",
        valued: "-o -O -eo -euo -euxo --rcfile --init-file",
        ..PLAIN
    },
    Syntax { names: "perl", letters: "anpstTUwWX", flags: "-M* -m*", valued: "-I", ..PLAIN },
    Syntax {
        names: "ruby",
        letters: "adlnpsvw",
        flags: "-W* --jit --yjit --yjit-* --disable-* --enable-*",
        valued: "-I -r -C",
        ..PLAIN
    },
    Syntax { names: "php", letters: "nq", valued: "-c -d", runs: "-f --file", ..PLAIN },
    Syntax { names: "lua luajit", letters: "EW", flags: "-O*", valued: "-l -j", ..PLAIN },
    Syntax { names: "Rscript julia tclsh", flags: "--vanilla --project --project=* -O*", ..PLAIN },
    Syntax { names: "dotnet mono", flags: "exec", has_subcommands: true, ..PLAIN },
    Syntax {
        names: "java",
        flags: "-D* -X* -ea* -da* -esa -dsa -server -client -verbose* -agentlib:* -agentpath:* -javaagent:* \
                --enable-preview",
        valued: "-cp -classpath --class-path -p --module-path --add-modules --add-opens --add-exports --add-reads",
        runs: "-jar -m --module",
        ..PLAIN
    },
];

fn syntax(program: &str) -> Option<&'static Syntax> {
    let name = &program[..program.find(|c: char| c.is_ascii_digit()).unwrap_or(program.len())];
    // `python3.13t` is a version, but `sha256sum` and `node2text` are other programs.
    let is_version = program[name.len()..].chars().filter(|c| c.is_alphabetic()).count() <= 1;
    INTERPRETERS.iter().find(|syntax| is_version && listed(syntax.names, name))
}

fn listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|item| match item.strip_suffix('*') {
        Some(start) => word.starts_with(start),
        None => word == item,
    })
}

pub(super) fn is_interpreter(name: &str) -> bool {
    syntax(name).is_some()
}

/// What the program with this file name runs, such as `app.py` or `-m http.server`.
///
/// Unless `is_exact`, the words were split at spaces, so a word after an option's value may be more of that value.
pub(super) fn script(program: &str, words: &[&str], is_exact: bool) -> Option<String> {
    let syntax = syntax(program)?;
    let mut words = words.iter().copied();
    while let Some(word) = words.next() {
        if listed(syntax.runs, word) {
            return Some(format!("{word} {}", words.next().filter(|name| is_name(name))?));
        }
        if let Some((option, name)) = word.split_once('=').filter(|it| listed(syntax.runs, it.0)) {
            return is_name(name).then(|| format!("{option} {name}"));
        }
        let letters = word.strip_prefix('-').filter(|letters| !letters.is_empty());
        let is_flag = letters.is_some_and(|all| all.chars().all(|it| syntax.letters.contains(it)));
        if is_flag || listed(syntax.flags, word) {
            if !is_exact && word.contains(['=', ':']) {
                return None;
            }
        } else if word == "--" || !word.starts_with(['-', '+', '@']) {
            // After `php --`, the code comes from standard input.
            let after_dashes = || words.next().filter(|_| syntax.names != "php");
            let script = Some(word).filter(|&word| word != "--").or_else(after_dashes)?;
            let may_be_bare = is_exact && !syntax.has_subcommands;
            let is_file = script.rsplit('/').next().is_some_and(|name| name.contains('.'));
            return (is_name(script) && (may_be_bare || is_file)).then(|| script.into());
        } else if !is_exact {
            return None;
        } else if listed(syntax.valued, word) {
            words.next();
        } else if !holds_its_value(syntax, word) {
            return None;
        }
    }
    None
}

fn holds_its_value(syntax: &Syntax, word: &str) -> bool {
    let option = if word.starts_with("--") { word.split('=').next() } else { word.get(..2) };
    let is_long = word.starts_with("--") && word.contains('=');
    option.is_some_and(|option| listed(syntax.valued, option))
        || is_long && syntax.not_settings.is_some_and(|others| !listed(others, word))
}

/// A URL may hold a password, and a word with `=` is a setting.
fn is_name(word: &str) -> bool {
    !word.is_empty() && !word.starts_with('-') && !word.contains("://") && !word.contains('=')
}
