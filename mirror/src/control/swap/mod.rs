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
pub trait SwapHost {}

#[derive(Default)]
pub(super) struct Swaps {}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn promote(
        self: &Rc<Self>,
        _request: admin::PromoteMirror,
    ) -> Result<admin::Promoted, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }

    pub async fn reverse(
        self: &Rc<Self>,
        _request: admin::ReverseMirror,
    ) -> Result<admin::Reversed, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }

    pub async fn hand_over(
        self: &Rc<Self>,
        _request: admin::HandOver,
    ) -> Result<admin::HandedOver, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }
}
