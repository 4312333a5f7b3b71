use futures::executor::block_on;
use futures::future::join;
use futures::{AsyncReadExt, AsyncWriteExt};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, SigningKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_util::compat::TokioAsyncReadCompatExt;
use x509_parser::asn1_rs::{Any, FromDer, Header, Length, Tag, ToDer};

use super::*;
use crate::CertificateRules;
use crate::stores::{Certificate, Identity};

struct Made {
    params: CertificateParams,
    key: KeyPair,
    certificate: Certificate,
}

fn make(name: &str, issuer: Option<&Made>, adjust: impl FnOnce(&mut CertificateParams)) -> Made {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    adjust(&mut params);
    let issuer = issuer.map_or(Issuer::from_params(&params, &key), |it| {
        Issuer::from_params(&it.params, &it.key)
    });
    let certificate = params.signed_by(&key, &issuer).unwrap().der().clone();
    Made {
        params,
        key,
        certificate,
    }
}

fn authority() -> Made {
    make("ca", None, |it| {
        it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)
    })
}

fn expire(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

/// The same without its version, which leaves version 1, and signed again.
fn version_1(mut made: Made, signer: &Made) -> Made {
    let parts = |der: &[u8]| {
        let mut rest = Any::from_der(der).unwrap().1.data;
        let next = || {
            Any::from_der(rest)
                .ok()
                .map(|(after, _)| rest.split_off(..rest.len() - after.len()).unwrap().to_vec())
        };
        Vec::from_iter(std::iter::from_fn(next))
    };
    let join = |tag, parts: &[Vec<u8>]| {
        let header = Header::new_simple(tag).with_constructed(tag == Tag::Sequence);
        [
            header
                .with_length(Length::Definite(parts.concat().len()))
                .to_der_vec()
                .unwrap(),
            parts.concat(),
        ]
        .concat()
    };
    let whole = parts(&made.certificate);
    let signed = join(Tag::Sequence, &parts(&whole[0])[1..7]);
    let signature = join(
        Tag::BitString,
        &[vec![0], signer.key.sign(&signed).unwrap()],
    );
    made.certificate = join(Tag::Sequence, &[signed, whole[1].clone(), signature]).into();
    made
}

fn settings(trusted: &Made, shown: &Made, key: &KeyPair, versions: Versions) -> TlsSettings {
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    TlsSettings {
        trusted: Some(vec![trusted.certificate.clone()]),
        identity: Some(Identity {
            chain: vec![shown.certificate.clone()],
            key,
        }),
        versions,
        cipher_suites: Vec::new(),
    }
}

/// What the client makes of the server, and the server of the client.
fn meet(
    client: &TlsSettings,
    server: &TlsSettings,
    host: &str,
) -> (Result<(), TlsError>, Result<String, TlsError>) {
    let (near, far) = tokio::io::duplex(1 << 16);
    let server = TlsServer::new(
        server,
        ClientAuth::Required,
        CertificateRules::parse("DEFAULT").ok(),
    )
    .unwrap();
    let accepted = async {
        let (mut stream, principal) = server.accept(far.compat()).await?;
        stream.write_all(b"hello").await?;
        stream.flush().await?;
        Ok(principal.name().to_owned())
    };
    let connected = async {
        let mut stream = TlsClient::new(client, true)
            .unwrap()
            .connect(host, near.compat())
            .await?;
        let mut text = String::new();
        _ = stream.read_to_string(&mut text).await;
        assert!(text.is_empty() || text == "hello");
        Ok(())
    };
    block_on(join(connected, accepted))
}

#[test]
fn both_ends_believe_the_same_certificates_in_both_versions() {
    let (ca, impostor, own) = (authority(), authority(), make("host", None, |_| {}));
    let (issued, expired) = (
        |by| make("host", Some(by), |_| {}),
        |by| make("host", by, expire),
    );
    let (fine, stale_pin) = (issued(&ca), expired(None));
    let cases = [
        (&ca, &fine, None),
        (&ca, &version_1(issued(&ca), &ca), None),
        (&own, &own, None),
        (&ca, &issued(&impostor), Some("unknown CA")),
        (&ca, &version_1(issued(&ca), &impostor), Some("unknown CA")),
        (&ca, &impostor, Some("unknown CA")),
        (&ca, &own, Some("unknown CA")),
        // A certificate that is trusted by itself can issue none.
        (&own, &make("other", Some(&own), |_| {}), Some("unknown CA")),
        (
            &own,
            &version_1(make("other", Some(&own), |_| {}), &own),
            Some("unknown CA"),
        ),
        (
            &ca,
            &expired(Some(&ca)),
            Some("expired on Jan  1 00:00:00 2001"),
        ),
        (&ca, &version_1(expired(Some(&ca)), &ca), Some("expired")),
        (&stale_pin, &stale_pin, Some("expired")),
    ];
    for (number, (trusted, shown, problem)) in cases.into_iter().enumerate() {
        for versions in [Versions::Only12, Versions::Only13] {
            let (judge, judged) = (
                settings(trusted, &fine, &fine.key, versions),
                settings(&ca, shown, &shown.key, versions),
            );
            let as_client = meet(&judge, &judged, "host").0;
            let as_server = meet(&judged, &judge, "host")
                .1
                .map(|name| assert_eq!(name, "CN=host"));
            for outcome in [as_client, as_server] {
                let error = outcome.err().map(|it| it.to_string());
                let is_right = error
                    .as_ref()
                    .zip(problem)
                    .map_or(error.is_none() && problem.is_none(), |(it, part)| {
                        it.contains(part)
                    });
                assert!(is_right, "case {number}, {versions:?}: {error:?}");
            }
        }
    }
}

#[test]
fn the_common_name_counts_only_for_a_host_name_and_without_dns_names() {
    let ca = authority();
    for (name, others, host, fits) in [
        ("host", &[][..], "HOST", true),
        ("host", &[], "other", false),
        ("host", &["127.0.0.1"], "host", true),
        ("host", &["127.0.0.1"], "127.0.0.1", true),
        ("host", &["other"], "host", false),
        ("host", &["other"], "other", true),
        ("127.0.0.1", &[], "127.0.0.1", false),
        ("*.a.org", &[], "b.a.org", true),
        ("*.a.org", &[], "c.b.a.org", false),
        ("*.org", &[], "a.org", false),
    ] {
        let names =
            CertificateParams::new(Vec::from_iter(others.iter().map(|&it| it.to_owned()))).unwrap();
        let made = make(name, Some(&ca), |it| {
            it.subject_alt_names = names.subject_alt_names
        });
        let both = settings(&ca, &made, &made.key, Versions::Both);
        match meet(&both, &both, host).0 {
            Err(TlsError::WrongHost(_)) if !fits => {}
            outcome => assert!(
                fits && outcome.is_ok(),
                "{name} {others:?} for {host}: {outcome:?}"
            ),
        }
    }
}

#[test]
fn a_certificate_is_of_no_use_without_its_key() {
    use std::sync::Arc;
    let (ca, thiefs) = (authority(), KeyPair::generate().unwrap());
    let stolen = make("host", Some(&ca), |_| {});
    for version in rustls::ALL_VERSIONS {
        let provider = TlsSettings::default().provider();
        let key = provider
            .key_provider
            .load_private_key(PrivatePkcs8KeyDer::from(thiefs.serialize_der()).into());
        let shown = rustls::sign::CertifiedKey::new(vec![stolen.certificate.clone()], key.unwrap());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap();
        let config = config
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(shown)));
        let (near, far) = tokio::io::duplex(1 << 16);
        let acceptor = futures_rustls::TlsAcceptor::from(Arc::new(config));
        let client =
            TlsClient::new(&settings(&ca, &stolen, &stolen.key, Versions::Both), true).unwrap();
        let (outcome, _) = block_on(join(
            client.connect("host", near.compat()),
            acceptor.accept(far.compat()),
        ));
        assert_eq!(outcome.err(), Some(TlsError::UnknownCa));
    }
}
