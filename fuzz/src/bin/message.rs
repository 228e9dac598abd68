//! Queue messages: each is read, or refused with a reason fit for a log line.
#![no_main]

#[path = "../../../nth-sqs/src/message/mod.rs"]
mod message;

use jiff::Timestamp;
use message::parse;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let body = String::from_utf8_lossy(input);
    for sent in [Timestamp::UNIX_EPOCH, Timestamp::MAX] {
        if let Err(reason) = parse(&body, sent) {
            nth_fuzz::assert_fit_for_a_log(&reason);
        }
    }
});
