//! `nth-queue-processor`, on an emulated queue.

mod faults;
mod pool;
mod scene;
