use openraft::testing::{StoreBuilder, Suite};

use super::*;
use crate::log::log_store::LogStore;
use crate::log::raft_types::{StorageError, Types};
use crate::log::state_machine::StateMachine;

struct OnSimDisk;

impl StoreBuilder<Types, LogStore, StateMachine> for OnSimDisk {
    async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError> {
        let disk = Rc::new(SimDisk::new(1));
        let store = LogStore::open(disk.clone(), "/log".into()).await?;
        Ok((
            (),
            store,
            StateMachine::open(disk, "/snapshot".into()).await?,
        ))
    }
}

#[test]
fn the_stores_pass_openrafts_own_suite() {
    Suite::test_all(OnSimDisk).unwrap();
}
