//! The product's `local`, with the model's atomics and mappings.

#[path = "../../../src/local/direct/mod.rs"]
mod direct;
#[path = "../../../src/local/ends.rs"]
mod ends;
#[path = "../../../src/local/frame_header.rs"]
mod frame_header;
#[path = "../../../src/local/prefetch.rs"]
mod prefetch;
#[path = "../../../src/local/ring.rs"]
mod ring;
#[path = "../../../src/local/stores.rs"]
mod stores;

mod atomic;
mod copies;
mod frames;
mod mapping;
mod setup;

use self::copies::*;
use self::frames::*;

pub const MODELS: &[(&str, fn())] = &[
    ("a_sleeper_gets_a_stream_across_the_wrap", || sleeper_gets_each_frame(true)),
    ("a_sleeper_gets_each_frame_across_the_wrap", || sleeper_gets_each_frame(false)),
    ("a_writer_of_a_stream_waits_for_room", || writer_waits_for_room(true)),
    ("a_writer_waits_for_room", || writer_waits_for_room(false)),
    ("notes_tell_of_each_copy_once", notes_tell_of_each_copy_once),
    ("no_copy_outlasts_its_key", no_copy_outlasts_its_key),
    ("no_copy_outlasts_its_queue_pair", no_copy_outlasts_its_queue_pair),
    ("no_copy_runs_during_a_pause", no_copy_runs_during_a_pause),
    ("listings_are_never_mixed", listings_are_never_mixed),
];
