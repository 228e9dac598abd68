//! `nth-queue-processor`, on an emulated queue.

mod pool;
mod scene;
