//! A disk that fills up or fails to sync, while the service runs on.

use std::sync::Arc;

use filetide::model::Time;
use filetide::model::clock::Clock;
use filetide::wire::HealthStatus;

use super::disk::Platter;
use super::node::Node;
use super::store::Model;
use super::world::{Flavour, World};

/// Answers whether the pages that the system had cached were dropped.
async fn nothing_unwritten_is_acknowledged_and_it_carries_on(
    fault: fn(&mut Platter) -> &mut bool,
    cause: &str,
) -> bool {
    let mut world = World::new(Flavour::Sequenced, fastrand::Rng::with_seed(1), Time(0));
    world.loss = 0.0;
    (0..20_000).for_each(|index| world.put(&format!("in/{:0200x}", index * 7919 % 20_000)));
    let (disk, location, removed, stale_objects, faulty) = Default::default();
    let model = Arc::new(Model {
        world: world.into(),
        disk,
        location,
        sabotage: None,
        unordered: false,
        faulty,
        removed,
        stale_objects,
    });
    let location = Node::start(&model, &Clock::manual(Time(0))).await.unwrap().location;
    model.deliver(&location, 100).await.unwrap();

    *fault(&mut model.disk.0.lock()) = true;
    while model.deliver(&location, 1000).await.is_ok() {
        assert!(!model.world.lock().queue.is_empty(), "the fault never showed");
    }
    model.deliver(&location, usize::MAX).await.unwrap_err();
    let health = location.health();
    assert!(health.status == HealthStatus::Failing && health.cause.as_ref().unwrap().contains(cause), "{health:?}");

    *fault(&mut model.disk.0.lock()) = false;
    model.deliver(&location, usize::MAX).await.unwrap();
    let state = location.state().unwrap();
    assert_eq!((location.health().status, state.files, state.head), (HealthStatus::Ok, 20_000, 20_000));
    model.disk.0.lock().pages_were_forgotten
}

#[tokio::test]
async fn a_full_disk() {
    nothing_unwritten_is_acknowledged_and_it_carries_on(|platter| &mut platter.full, "No space left").await;
}

#[tokio::test]
async fn failed_syncs() {
    let fault: fn(&mut Platter) -> &mut bool = |platter| &mut platter.fails_syncs;
    let was_read_back = nothing_unwritten_is_acknowledged_and_it_carries_on(fault, "Input/output error").await;
    assert!(was_read_back);
}
