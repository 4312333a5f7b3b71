use std::sync::Arc;
use std::time::Duration;

use doppel_runtime::limits::LOGIN_TOKENS;
use futures::executor::block_on;

use super::*;
use crate::Secret;
use crate::scram::Credential;

const USER: &str = "a=b,ü";
const HOUR: Duration = Duration::from_secs(3600);

fn server() -> SaslServer {
    let plain = Acceptor::Plain([(USER.to_owned(), Secret::new("right"))].into());
    let all = Hash::ALL
        .map(|hash| Acceptor::Scram(hash, None))
        .into_iter()
        .chain([plain]);
    SaslServer(all.map(|it| (Arc::new(it), Some(HOUR))).collect())
}

fn logins(user: &str, password: &str) -> Vec<Login> {
    let (user, password) = (user.to_owned(), Secret::new(password));
    let scram = Hash::ALL.map(|hash| Login::Scram {
        hash,
        user: user.clone(),
        password: password.clone(),
    });
    scram
        .into_iter()
        .chain([Login::Plain { user, password }])
        .collect()
}

/// `tamper` sees each token of both sides, in order.
fn log_in(login: Login, mut tamper: impl FnMut(&mut Vec<u8>)) -> Result<Session, String> {
    let users =
        |name: &str, hash| (name == USER).then(|| Credential::from_password(hash, "right", 4096));
    let mut exchange = server().begin(login.mechanism().name()).unwrap();
    let (mut client, mut answer, mut session) = (Arc::new(login).begin("host"), Vec::new(), None);
    loop {
        let (next, turn) = block_on(client.next(answer))?;
        let Turn::Send(mut token) = turn else {
            return Ok(session.expect("the server is done before the client"));
        };
        tamper(&mut token);
        (answer, session) = match exchange.step(&token, &users).map_err(|it| it.told)? {
            Step::Challenge(token) => (token, None),
            Step::Done(token, session) => (token, Some(session)),
        };
        tamper(&mut answer);
        client = next;
    }
}

#[test]
fn the_right_password_gives_a_session_and_a_wrong_one_says_nothing_of_the_user() {
    for login in logins(USER, "right") {
        let session = log_in(login, |_| {}).unwrap();
        assert_eq!(
            (session.principal.name(), session.lifetime),
            (USER, Some(HOUR))
        );
    }
    for (user, password) in [
        (USER, "wrong"),
        (USER, ""),
        ("nobody", "right"),
        ("nobody", ""),
    ] {
        for login in logins(user, password) {
            let told = log_in(login, |_| {}).unwrap_err();
            assert_eq!(told, "Authentication failed: Invalid username or password");
        }
    }
    assert!(server().begin("GSSAPI").is_none());
}

#[test]
fn a_change_to_any_scram_token_fails_the_login() {
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..200 {
        let mut turn = 0;
        let tamper = |token: &mut Vec<u8>| {
            if turn == round % 4 {
                let at = random.usize(..token.len());
                match random.bool() {
                    true => token[at] ^= random.u8(1..),
                    false => token.truncate(at),
                }
            }
            turn += 1;
        };
        let outcome = log_in(logins(USER, "right").remove(0), tamper);
        assert!(outcome.is_err(), "round {round}");
    }
}

#[test]
fn nobody_can_act_as_another_user() {
    let rename = |token: &mut Vec<u8>| _ = token.splice(..0, *b"admin");
    let told = log_in(logins(USER, "right").remove(2), rename).unwrap_err();
    assert!(told.contains("another user"), "{told}");
    let rename = |token: &mut Vec<u8>| _ = token.splice(2..2, *b"a=admin");
    let told = log_in(logins(USER, "right").remove(0), rename).unwrap_err();
    assert!(told.contains("another user"), "{told}");
}

/// No mechanism needs that many by its own rules, so PLAIN's one step is repeated.
#[test]
fn a_login_ends_after_so_many_tokens_on_either_side() {
    let (mut server, token) = (server().begin("PLAIN").unwrap(), format!("\0{USER}\0right"));
    let mut step = || server.step(token.as_bytes(), &|_, _| None).map(drop);
    (0..LOGIN_TOKENS).for_each(|_| assert!(step().is_ok()));
    assert!(step().unwrap_err().told.contains("more than 16 tokens"));

    let plain = Arc::new(logins(USER, "right").pop().unwrap());
    let answer = |client: LoginExchange| block_on(client.next(Vec::new())).map(|it| it.0);
    let begun = answer(plain.begin("host")).unwrap();
    let client = (0..LOGIN_TOKENS).fold(begun, |client, _| answer(client).unwrap());
    assert!(
        answer(client)
            .err()
            .unwrap()
            .contains("more than 16 tokens")
    );
}
