//! The value of `sasl.jaas.config`: `MODULE FLAG KEY=VALUE ... ;`

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// It has no `Debug`, since its options hold secrets.
pub struct Jaas {
    /// The login module's class.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Equals,
    End,
}

impl Jaas {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        use Token::{End, Equals, Word};
        let tokens = tokens(text)?;
        let [Word(module), Word(flag), rest @ ..] = &tokens[..] else {
            return Err("it must begin with a login module and the word required");
        };
        if !FLAGS.iter().any(|it| it.eq_ignore_ascii_case(flag)) {
            return Err("the word required must follow the login module");
        }
        let (mut options, mut rest) = (BTreeMap::new(), rest);
        loop {
            match rest {
                [End] => break,
                [Word(key), Equals, Word(value), after @ ..] => {
                    options.insert(key.clone(), value.clone());
                    rest = after;
                }
                [] => {
                    return Err(
                        "it must end with a semicolon; if it goes on in the next line, end this one with a backslash",
                    );
                }
                [End, ..] => {
                    return Err("it must have one login module, and nothing after the semicolon");
                }
                _ => return Err("each option must be KEY=\"VALUE\", in straight quotes"),
            }
        }
        let module = module.clone();
        Ok(Self { module, options })
    }

    /// The class without its package, which forks of Kafka change.
    pub fn module_name(&self) -> &str {
        self.module.rsplit('.').next().unwrap_or_default()
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, &'static str> {
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        match first {
            _ if first.is_whitespace() => {}
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Word(quoted(&mut chars, first)?)),
            '“' | '”' | '‘' | '’' => {
                return Err("it has a typographic quote; use straight ones");
            }
            '/' if chars.next_if_eq(&'/').is_some() => _ = chars.find(|&it| it == '\n'),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.any(|it| it == '*') && chars.next_if_eq(&'/').is_none() {}
            }
            _ => {
                let goes_on = |it: &char| !it.is_whitespace() && !"=;\"'".contains(*it);
                let rest = std::iter::from_fn(|| chars.next_if(goes_on));
                tokens.push(Token::Word(std::iter::once(first).chain(rest).collect()));
            }
        }
    }
    Ok(tokens)
}

/// With the escapes of Java's `StreamTokenizer`, which Kafka reads it with.
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Result<String, &'static str> {
    const UNCLOSED: &str = "a quote is not closed";
    let mut text = String::new();
    loop {
        text.push(match chars.next().ok_or(UNCLOSED)? {
            found if found == quote => return Ok(text),
            '\\' => match chars.next().ok_or(UNCLOSED)? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let more = std::iter::from_fn(|| chars.next_if(|it| it.is_digit(8)));
                    let digits = more.take(if first <= '3' { 2 } else { 1 });
                    let code =
                        digits.fold(first as u8 - b'0', |sum, it| sum * 8 + (it as u8 - b'0'));
                    code.into()
                }
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_quoted_escaped_or_bare_between_comments() {
        let text = r#"a.b.PlainLoginModule REQUIRED /* who **/ username = 'al"ice' // now
            password="p;=\"\\\101\tw" useKeyTab=true user_a.b="";"#;
        let jaas = Jaas::parse(text).unwrap();
        assert_eq!(jaas.module_name(), "PlainLoginModule");
        let options = Vec::from_iter(jaas.options.iter().map(|(k, v)| format!("{k}:{v}")));
        let expected = [
            "password:p;=\"\\A\tw",
            "useKeyTab:true",
            "user_a.b:",
            "username:al\"ice",
        ];
        assert_eq!(options, expected);
    }

    #[test]
    fn each_slip_is_named() {
        for (text, problem) in [
            ("", "begin with"),
            ("M username=\"a\";", "required must follow"),
            ("M required a=\"b\"", "semicolon"),
            ("M required a=\"b;", "not closed"),
            ("M required a=“b”;", "typographic"),
            ("M required a;", "KEY="),
            ("M required; N required;", "one login module"),
        ] {
            let found = Jaas::parse(text).err().unwrap();
            assert!(found.contains(problem), "{text}: {found}");
        }
    }
}
