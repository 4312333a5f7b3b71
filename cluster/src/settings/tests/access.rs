use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_security::scram::{Credential, Hash};

use super::*;

const SEED: &str = "sasl.scram.seed.users";

#[test]
fn access_control_that_would_not_hold_is_an_error() {
    for (text, remedy) in [
        (
            "authorizer.class.name=com.example.Ranger",
            "StandardAuthorizer",
        ),
        (
            "allow.everyone.if.no.acl.found=false",
            "authorizer.class.name=",
        ),
        ("super.users=admin", "User:a;User:b"),
        ("super.users=User:a, User:b", "semicolons"),
    ] {
        let error = load(text, &[]).unwrap_err();
        assert!(
            error.contains("line 1") && error.contains(remedy),
            "{error}"
        );
    }
    let (node, warnings) = load("authorizer.class.name=\nsuper.users=User:a", &[]).unwrap();
    assert!(node.authorizer.is_none() && warnings[0].contains("super.users"));
}

#[test]
fn a_seed_takes_what_kafka_storage_takes_and_is_never_shown() {
    let salted = BASE64_STANDARD.encode(Hash::Sha512.salted_password("hunter2", b"salt", 8192));
    let node = node(&format!(
        "{SEED}=SCRAM-SHA-256=[name=a,password=hunter2 #;]x] ; SCRAM-SHA-256=[name=\"b\", password=\"hunter2,];é\"];\
         SCRAM-SHA-512=[name=a,iterations=8192,salt=\"c2FsdA==\",saltedpassword={salted}];"
    ));
    for (name, hash, password, iterations) in [
        ("a", Hash::Sha256, "hunter2 #;]x", 4096),
        ("b", Hash::Sha256, "hunter2,];é", 4096),
        ("a", Hash::Sha512, "hunter2", 8192),
    ] {
        let held = &node.seed_users[name][&hash];
        let salted = hash.salted_password(password, &held.salt, iterations);
        assert_eq!(
            *held,
            Credential::from_salted_password(hash, &salted, held.salt.clone(), iterations)
        );
    }
    assert!(!format!("{node:?} {:?}", node.describe()).contains("hunter2"));
}

#[test]
fn a_bad_seed_is_an_error_that_quotes_none_of_it() {
    for (seed, cause) in [
        ("hunter2", "write SCRAM"),
        ("hunter2=[name=a]", "mechanism"),
        ("SCRAM-SHA-256=[name=a,password=hunter2", "write SCRAM"),
        (
            "SCRAM-SHA-256=[name=a,password=x,hunter2=y]",
            "double quotes",
        ),
        ("SCRAM-SHA-256=[password=hunter2]", "no name"),
        ("SCRAM-SHA-256=[name=a,password=]", "empty"),
        (
            "SCRAM-SHA-256=[name=a,password=x,iterations=hunter2]",
            "4096",
        ),
        ("SCRAM-SHA-256=[name=a,saltedpassword=hunter2=]", "salt"),
        (
            "SCRAM-SHA-256=[name=a,password=hunter2] SCRAM-SHA-512=[name=b,password=c]",
            "join",
        ),
        (
            "SCRAM-SHA-256=[name=a,password=x];SCRAM-SHA-256=[name=a,password=hunter2]",
            "entry 2",
        ),
    ] {
        let error = load(&format!("{SEED}={seed}"), &[]).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
