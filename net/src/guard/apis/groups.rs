//! Consumer groups and their offsets.

use crate::guard::Guarded;
use crate::guard::shape::*;
