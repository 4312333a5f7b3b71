//! RE2's syntax, in which clients subscribe, rewritten for the `regex` crate.
//!
//! The two differ in corners: quoting, braces and brackets that stand for themselves, and what is
//! an error. Topic names are ASCII, so the result is about bytes. That keeps the programs small, and
//! spares a shard the seconds that it takes to fold the case of a line of Unicode classes.

use doppel_runtime::limits::{GROUP_REGEX_BYTES, PATTERN_PROGRAM_BYTES};
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, HirKind};

const MOST_REPEATS: u64 = 1000;

/// An expression that must match a whole name.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > GROUP_REGEX_BYTES {
        return Err(format!("it is over the limit of {GROUP_REGEX_BYTES} bytes"));
    }
    let rewritten = Source(pattern).rewrite()?;
    let mut builder = RegexBuilder::new(&format!(r"\A(?:{rewritten})\z"));
    let built = builder
        .unicode(false)
        .size_limit(PATTERN_PROGRAM_BYTES)
        .build();
    // The lines before the last quote the rewritten text, which the user has never seen.
    built.map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default();
        cause.trim_start_matches("error: ").to_owned()
    })
}

/// What is left to read.
struct Source<'a>(&'a str);

type Parsed<T> = Result<T, &'static str>;

/// What is not ASCII becomes a byte that no name has.
fn literal(letter: char) -> String {
    format!(r"\x{:02x}", u32::from(letter).min(0x80))
}

/// The items of a class for the ASCII part of one such as `L` or `Greek`.
fn unicode_class(name: &str) -> Parsed<String> {
    let parsed = regex_syntax::parse(&format!(r"\p{{{name}}}"));
    let mut items = literal(char::MAX);
    match parsed.map_err(|_| "it names an unknown class")?.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            for range in class.iter().take_while(|it| it.start().is_ascii()) {
                items += &format!("{}-{}", literal(range.start()), literal(range.end()));
            }
        }
        HirKind::Literal(only) => items += &literal(only.0[0].into()),
        _ => {}
    }
    Ok(items)
}

impl<'a> Source<'a> {
    fn rewrite(mut self) -> Parsed<String> {
        let (mut out, mut depth, mut has_repeated) = (String::new(), 0u32, false);
        while !self.0.is_empty() {
            if let Some(repetition) = self.repetition()? {
                if std::mem::replace(&mut has_repeated, true) {
                    return Err("a repetition is repeated");
                }
                out += &repetition;
                continue;
            }
            has_repeated = false;
            out += &match self.next()? {
                '(' => {
                    let opening = self.group()?;
                    depth += u32::from(opening.ends_with(':'));
                    opening
                }
                ')' => {
                    depth = depth.checked_sub(1).ok_or("a ) has no (")?;
                    ")".to_owned()
                }
                '[' => self.class()?,
                '.' => "[[:ascii:]]".to_owned(),
                same @ ('^' | '$' | '|') => same.to_string(),
                '\\' => self.escape()?,
                letter => literal(letter),
            };
        }
        (depth == 0).then_some(out).ok_or("a ( has no )")
    }

    fn next(&mut self) -> Parsed<char> {
        let letter = self.0.chars().next().ok_or("it ends too soon")?;
        self.0 = &self.0[letter.len_utf8()..];
        Ok(letter)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.0
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn take_while(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self
            .0
            .split_at(self.0.bytes().take(most).take_while(test).count());
        taken
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let taken;
        (taken, self.0) = self.0.split_once(end)?;
        Some(taken)
    }

    /// A brace that opens no count stands for itself.
    fn repetition(&mut self) -> Parsed<Option<String>> {
        let mut ahead = Source(self.0);
        match ahead.next()? {
            '*' | '+' | '?' => {}
            '{' => {
                let least = ahead.take_while(usize::MAX, u8::is_ascii_digit);
                let most = match ahead.eat(",") {
                    true => ahead.take_while(usize::MAX, u8::is_ascii_digit),
                    false => "",
                };
                let is_padded = |count: &str| count.len() > 1 && count.starts_with('0');
                if least.is_empty() || is_padded(least) || is_padded(most) || !ahead.eat("}") {
                    return Ok(None);
                }
                let fits = |count: &str| count.parse().is_ok_and(|it: u64| it <= MOST_REPEATS);
                if !fits(least) || !(most.is_empty() || fits(most)) {
                    return Err("a repetition counts to more than 1000");
                }
            }
            _ => return Ok(None),
        }
        ahead.eat("?");
        let repetition = self.0[..self.0.len() - ahead.0.len()].to_owned();
        self.0 = ahead.0;
        Ok(Some(repetition))
    }

    /// What follows a `(`. It ends in a colon, unless it only sets flags.
    fn group(&mut self) -> Parsed<String> {
        if self.eat("?P<") || self.eat("?<") {
            let name = self.take_while(usize::MAX, |it| it.is_ascii_alphanumeric() || *it == b'_');
            if name.is_empty() || !self.eat(">") {
                return Err("a group has a bad name, or looks behind");
            }
        } else if self.eat("?") {
            let flags = self.take_while(usize::MAX, |it| b"imsU-".contains(it));
            return match self.next()? {
                ')' if flags.is_empty() => Ok(String::new()),
                end @ (':' | ')') => Ok(format!("(?{flags}{end}")),
                _ => Err("a group has an unknown flag, or looks ahead"),
            };
        }
        Ok("(?:".to_owned())
    }

    /// What follows a `[`.
    fn class(&mut self) -> Parsed<String> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        let mut items = String::new();
        while items.is_empty() || !self.eat("]") {
            if let Some(class) = self.inner_class()? {
                items += &class;
                continue;
            }
            let first = self.class_letter()?;
            items += &literal(first);
            if !self.0.starts_with("-]") && self.eat("-") {
                let last = Some(self.class_letter()?).filter(|&last| first <= last);
                items += &format!("-{}", literal(last.ok_or("a range runs backwards")?));
            }
        }
        Ok(format!("{opening}{items}]"))
    }

    fn class_letter(&mut self) -> Parsed<char> {
        match self.next()? {
            '\\' => self.escaped_letter(),
            letter => Ok(letter),
        }
    }

    /// One such as `\d` or `[:digit:]`, inside another.
    fn inner_class(&mut self) -> Parsed<Option<String>> {
        let mut ahead = Source(self.0);
        let class = match ahead.next()? {
            '[' if ahead.eat(":") => ahead.until(":]").map(posix_class).transpose()?,
            '\\' => ahead.escaped_class()?,
            _ => None,
        };
        Ok(class.inspect(|_| self.0 = ahead.0))
    }

    /// What follows a backslash outside a class.
    fn escape(&mut self) -> Parsed<String> {
        if self.eat("Q") {
            let quoted = self.until(r"\E");
            let quoted = quoted.unwrap_or_else(|| std::mem::take(&mut self.0));
            return Ok(quoted.chars().map(literal).collect());
        }
        if let Some(anchor) = ["A", "z", "b", "B"].into_iter().find(|it| self.eat(it)) {
            return Ok(format!(r"(?:\{anchor})"));
        }
        match self.escaped_class()? {
            Some(class) => Ok(class),
            None => self.escaped_letter().map(literal),
        }
    }

    fn escaped_class(&mut self) -> Parsed<Option<String>> {
        let mut ahead = Source(self.0);
        let letter = ahead.next()?;
        let not = if letter.is_ascii_uppercase() { "^" } else { "" };
        let class = match letter.to_ascii_lowercase() {
            'd' => format!("[{not}0-9]"),
            's' => format!("[{not}[:space:]]"),
            'w' => format!("[{not}[:word:]]"),
            'p' => {
                let name = match ahead.eat("{") {
                    true => ahead.until("}").ok_or("a { has no }")?,
                    false => ahead.take_while(1, u8::is_ascii_alphabetic),
                };
                let (is_negated, name) = name
                    .strip_prefix('^')
                    .map_or((false, name), |it| (true, it));
                let not = if is_negated == not.is_empty() {
                    "^"
                } else {
                    ""
                };
                format!("[{not}{}]", unicode_class(name)?)
            }
            _ => return Ok(None),
        };
        self.0 = ahead.0;
        Ok(Some(class))
    }

    fn escaped_letter(&mut self) -> Parsed<char> {
        const BAD: &str = "it has an escape that RE2 does not know";
        let number = |digits: &str, radix| {
            let number = u32::from_str_radix(digits, radix).ok();
            number.and_then(char::from_u32).ok_or(BAD)
        };
        match self.take_while(3, |it| (b'0'..b'8').contains(it)) {
            "" => {}
            // It would be a back-reference.
            digit if digit.len() == 1 && digit != "0" => return Err(BAD),
            digits => return number(digits, 8),
        }
        match self.next()? {
            'x' if self.eat("{") => number(self.until("}").ok_or(BAD)?, 16),
            'x' => match self.take_while(2, u8::is_ascii_hexdigit) {
                digits if digits.len() == 2 => number(digits, 16),
                _ => Err(BAD),
            },
            'a' => Ok('\x07'),
            'f' => Ok('\x0c'),
            'n' => Ok('\n'),
            'r' => Ok('\r'),
            't' => Ok('\t'),
            'v' => Ok('\x0b'),
            letter if letter.is_ascii_alphanumeric() => Err(BAD),
            letter => Ok(letter),
        }
    }
}

fn posix_class(name: &str) -> Parsed<String> {
    let known =
        "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
    let bare = name.strip_prefix('^').unwrap_or(name);
    match known.split(' ').any(|it| it == bare) {
        true => Ok(format!("[:{name}:]")),
        false => Err("it names an unknown class"),
    }
}
