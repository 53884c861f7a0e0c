//! The `tokio` feature.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use softrdma::*;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use crate::old_bugs::assert_full_depth_comes_back;
use crate::support::*;

in_every_setting! {
    tasks_connect_and_share_a_channel,
    waits_that_are_cancelled_leak_no_slot,
    a_cancelled_receive_loses_no_message,
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await.unwrap() })
}

/// Polls once, and cancels.
async fn once<T>(work: impl Future<Output = T>) -> Poll<T> {
    let mut work = pin!(work);
    poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await
}

fn tasks_connect_and_share_a_channel(world: &World) {
    const TASKS: usize = 5;
    const EACH: usize = 30;
    let (listener, terms) = (world.listen(), ConnectOptions::new());
    let near = Arc::new(Channel::reliable(&world.near, &small().descriptors(2)).unwrap());
    let far = QueuePair::reliable(&world.far, &small()).unwrap();
    let source = world.far.expose(numbered(&world.far, 77), Access::READ).unwrap();
    let task = |near: Arc<Channel>, remote, first: usize| async move {
        near.wait_connected_async().await?;
        for number in first..first + EACH {
            near.send_async(numbered(near.device(), number)).await?;
            let read = Work::read(near.device().allocate(8)?, remote);
            let read = near.reserve_async().await?.submit(read)?.finish_async().await?;
            assert_eq!(number_in(&read[0]), 77);
        }
        near.flush_async().await
    };
    block_on(async {
        near.start_connect(listener.address(), &terms).unwrap();
        let tasks = (0..TASKS).map(|n| task(Arc::clone(&near), source.remote(), n * EACH));
        let tasks = JoinSet::from_iter(tasks);
        far.start_accept(listener.request_async().await.unwrap(), &terms).unwrap();
        let mut numbers = Vec::new();
        for _ in 0..TASKS * EACH {
            far.post_receive(0, world.far.allocate(8).unwrap()).unwrap();
            numbers.push(number_in(&far.wait_async().await.unwrap().buffers[0]));
        }
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter(0..TASKS * EACH));
        tasks.join_all().await.into_iter().for_each(Result::unwrap);
    });
}

fn waits_that_are_cancelled_leak_no_slot(world: &World) {
    let (near, far) = world.stalled(&small());
    block_on(async {
        // The first in line is cancelled just when its permit has come free.
        let permits = Vec::from_iter((0..DEPTH).map(|_| near.try_reserve().unwrap().unwrap()));
        let (mut first, mut second) = (Box::pin(near.reserve_async()), pin!(near.reserve_async()));
        assert!(once(&mut first).await.is_pending() && once(&mut second).await.is_pending());
        drop((permits, first));
        drop(second.await.unwrap());

        for number in 0..DEPTH {
            near.send_async(numbered(&world.near, number)).await.unwrap();
        }
        for _ in 0..2000 {
            assert!(once(near.send_async(numbered(&world.near, 99))).await.is_pending());
            tokio::task::yield_now().await;
        }
    });
    assert_full_depth_comes_back(&near, &far);
}

fn a_cancelled_receive_loses_no_message(world: &World) {
    let (near, far) = world.channels(&small());
    block_on(async {
        for number in 0..3 * DEPTH {
            let mut cancelled = Box::pin(far.receive_async());
            assert!(once(&mut cancelled).await.is_pending());
            let transfer = near.submit(Work::send(numbered(&world.near, number)), TIMEOUT).unwrap();
            transfer.wait_async().await.unwrap();
            drop(cancelled);
            assert_eq!(number_in(&far.receive_async().await.unwrap().data), number);
        }
        let (end, ()) = tokio::join!(far.receive_async(), async { near.close() });
        assert_fails(end, ErrorKind::Disconnected, "disconnected");
    });
}
