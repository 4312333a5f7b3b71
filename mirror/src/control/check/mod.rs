//! UNBUILT
#![allow(unused, clippy::all)]

use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::*;
use doppel_net::admin::{self, AdminError, TopicsChanged};
use doppel_net::{Cluster, TopicMetadata};
use doppel_runtime::*;

use super::{ControlHost, MirrorControl};

#[allow(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait CheckHost {}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn check(
        self: &Rc<Self>,
        _request: admin::CheckMirror,
    ) -> Result<admin::Checked, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }
}
