//! The JSON that one release sends to another or stores for it, from the types themselves.

use std::collections::BTreeSet;

use doppel_cluster::Record;
use doppel_net::admin::{self, AdminError, AdminRequest, CallVisitor};
use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::filled::{TEXTS, filled};
use crate::rig::snapshot::{Lines, assert_kept, walk};

/// Each field with its type, each variant, and the fields that each object must have. So a new field
/// without a default breaks a line.
fn describe<T: Serialize + DeserializeOwned>(label: &str, rounds: usize) -> Lines {
    let (mut rng, mut lines) = (Rng::with_seed(1), Lines::new());
    let samples = (0..rounds).map(|_| serde_json::to_string(&filled::<T>(&mut rng)).unwrap());
    let decodes = |value: &Value| serde_json::from_str::<T>(&value.to_string()).is_ok();
    let mut met = Lines::new();
    for sample in BTreeSet::from_iter(samples) {
        let (whole, before) = (serde_json::from_str(&sample).unwrap(), met.len());
        walk("", &whole, &mut |path, value| {
            met.insert(format!("{path} {}", value.as_str().unwrap_or_default()));
        });
        // Most are only new combinations of variants.
        if met.len() == before {
            continue;
        }
        assert!(decodes(&whole), "{label}: {sample}");
        describe_part(&format!("{label} "), "", &whole, &decodes, &mut lines);
    }
    lines
}

fn describe_part(
    path: &str,
    pointer: &str,
    whole: &Value,
    decodes: &dyn Fn(&Value) -> bool,
    lines: &mut Lines,
) {
    let fact = match whole.pointer(pointer).unwrap() {
        Value::Null => return,
        Value::Bool(_) => "is a boolean".to_owned(),
        Value::Number(_) => "is a number".to_owned(),
        Value::String(text) if TEXTS.contains(&text.as_str()) => "is a string".to_owned(),
        Value::String(variant) => format!("may be {variant}"),
        Value::Array(items) => {
            for index in 0..items.len() {
                let path = format!("{path}[{index}]");
                describe_part(&path, &format!("{pointer}/{index}"), whole, decodes, lines);
            }
            return;
        }
        Value::Object(fields) => {
            for key in fields.keys() {
                let path = format!("{path}.{}", key.replace(TEXTS[0], "*"));
                describe_part(&path, &format!("{pointer}/{key}"), whole, decodes, lines);
            }
            let needed = fields.keys().map(String::as_str).filter(|&key| {
                let mut without = whole.clone();
                let object = without.pointer_mut(pointer).unwrap();
                object.as_object_mut().unwrap().remove(key);
                !decodes(&without)
            });
            format!("needs {{{}}}", Vec::from_iter(needed).join(", "))
        }
    };
    lines.insert(format!("{} {fact}", path.trim_end()));
}

#[test]
fn every_admin_call_and_field_is_still_there() {
    struct Calls(Lines);

    impl CallVisitor for Calls {
        fn visit<R: AdminRequest>(&mut self) {
            let call = format!("{} {}", R::KEY, admin::call_name(R::KEY).unwrap());
            self.0
                .extend(describe::<R>(&format!("{call} request"), 100));
            (self.0).extend(describe::<R::Response>(&format!("{call} answer"), 100));
        }
    }

    let mut calls = Calls(describe::<AdminError>("error", 1));
    admin::visit_calls(&mut calls);
    assert_kept("admin", &calls.0);
}

/// No stored sample has every kind of record.
#[test]
fn every_metadata_record_and_field_is_still_there() {
    assert_kept("metadata", &describe::<Record>("record", 10_000));
}
